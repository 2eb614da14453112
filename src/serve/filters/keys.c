/* This file holds the rules for keys. seen_open_in enforces the same bounds, but clients may match
 * on the text of an error reply, so the server words these errors itself. */
#include "filters/keys.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_FILE_NAME = 220, /* in bytes, once escaped */
    MAX_REDIS_NAME = 200
};

static bool needs_no_escape(unsigned char byte, bool is_first) {
    return isalnum(byte) || byte == '_' || byte == '-' || byte == ':' || (byte == '.' && !is_first);
}

printable_key key_to_print(seen_item key) {
    printable_key printable = {""};
    const unsigned char *bytes = key.data;
    char *end = printable.text;
    for (size_t i = 0; i < key.size; i++) {
        if (needs_no_escape(bytes[i], i == 0)) {
            *end++ = (char)bytes[i];
        } else {
            end += snprintf(end, sizeof "%00", "%%%02X", bytes[i]);
        }
    }
    return printable;
}

static seen_status check_redis_name(seen_item key, outcome *failure) {
    if (memchr(key.data, '\0', key.size) != NULL) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the filter's name in the address has a NUL byte");
    }
    if (key.size > MAX_REDIS_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the filter's name is longer than %d bytes", MAX_REDIS_NAME);
    }
    return SEEN_OK;
}

seen_status key_check(const serve_config *config, seen_item key, outcome *failure) {
    if (key.size == 0 || key.size > MAX_KEY) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT, "ERR a key must have 1 to %d bytes",
                            MAX_KEY);
    }
    if ((config->place_info.flags & SEEN_PLACE_REDIS) != 0) {
        return check_redis_name(key, failure);
    }
    /* Escaping at most triples a key's size, so a short key need not be escaped to be measured. */
    if (3 * key.size > MAX_FILE_NAME && strlen(key_to_print(key).text) > MAX_FILE_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the key is too long for a file's name: at most %d bytes, escaped",
                            MAX_FILE_NAME);
    }
    return SEEN_OK;
}
