#include "filters/keys.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    /* The bounds of seen_open_in. Clients may match on the replies, so they are worded here. */
    MAX_FILE_NAME = 220,
    MAX_REDIS_NAME = 200
};

static bool is_plain(unsigned char byte, bool first) {
    return isalnum(byte) || byte == '_' || byte == '-' || byte == ':' || (byte == '.' && !first);
}

key_name name_of_key(seen_item key) {
    key_name name = {""};
    const unsigned char *bytes = key.data;
    char *end = name.text;
    for (size_t i = 0; i < key.size; i++) {
        end += snprintf(end, sizeof "%00", is_plain(bytes[i], i == 0) ? "%c" : "%%%02X", bytes[i]);
    }
    return name;
}

static seen_status check_redis_name(seen_item key, outcome *failure) {
    if (memchr(key.data, '\0', key.size) != NULL) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the filter's name in the address has a NUL byte");
    }
    return key.size <= MAX_REDIS_NAME
               ? SEEN_OK
               : outcome_fail(failure, SEEN_ERR_ARGUMENT,
                              "ERR the filter's name is longer than %d bytes", MAX_REDIS_NAME);
}

seen_status check_key(const serve_config *config, seen_item key, outcome *failure) {
    if (key.size == 0 || key.size > MAX_KEY) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT, "ERR a key must have 1 to %d bytes",
                            MAX_KEY);
    }
    if ((config->place_info.flags & SEEN_PLACE_REDIS) != 0) {
        return check_redis_name(key, failure);
    }
    if (3 * key.size > MAX_FILE_NAME && strlen(name_of_key(key).text) > MAX_FILE_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the key is too long for a file's name: at most %d bytes, escaped",
                            MAX_FILE_NAME);
    }
    return SEEN_OK;
}
