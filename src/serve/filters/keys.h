/* From a client's key to a filter's address. */
#ifndef SEEN_SERVE_FILTERS_KEYS_H
#define SEEN_SERVE_FILTERS_KEYS_H

#include "filters/job.h"

enum {
    MAX_KEY = 1024,
    NAME_SIZE = 3 * MAX_KEY + 1
};

bool store_is_folder(const char *store);
bool store_is_java(const char *store);

/* Percent-escapes `key`, so that no two keys share a name and none leaves the folder. */
seen_status key_name(const char *store, seen_item key, char name[NAME_SIZE], outcome *failure);

/* The caller frees it. NULL if memory ran out. */
char *key_address(const char *store, const char *name);

#endif
