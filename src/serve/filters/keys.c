#include "filters/keys.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_FILE_NAME = 220 /* leaves room, in 255 bytes, for the suffixes of a temporary file */
};

bool store_is_folder(const char *store) {
    return store[0] == '/';
}

bool store_is_java(const char *store) {
    return !store_is_folder(store) &&
           (strstr(store, "?layout=java") != NULL || strstr(store, "&layout=java") != NULL);
}

/* A dot at the start would hide the file. */
static bool is_safe(unsigned char byte, bool first) {
    return isalnum(byte) || byte == '_' || byte == '-' || byte == ':' || (byte == '.' && !first);
}

seen_status key_name(const char *store, seen_item key, char name[NAME_SIZE], outcome *failure) {
    if (key.size == 0 || key.size > MAX_KEY) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT, "ERR a key must have 1 to %d bytes",
                            MAX_KEY);
    }
    const unsigned char *bytes = key.data;
    char *end = name;
    for (size_t i = 0; i < key.size; i++) {
        if (is_safe(bytes[i], i == 0)) {
            *end++ = (char)bytes[i];
        } else {
            end += snprintf(end, sizeof "%00", "%%%02X", bytes[i]);
        }
    }
    *end = '\0';
    if (store_is_folder(store) && end - name > MAX_FILE_NAME) {
        return outcome_fail(failure, SEEN_ERR_ARGUMENT,
                            "ERR the key is too long for a file's name: at most %d bytes, escaped",
                            MAX_FILE_NAME);
    }
    return SEEN_OK;
}

char *key_address(const char *store, const char *name) {
    char *address = NULL;
    int size = asprintf(&address, store_is_folder(store) ? "%s/%s.seen" : "%s#%s", store, name);
    return size < 0 ? NULL : address;
}
