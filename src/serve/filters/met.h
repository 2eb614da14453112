/* The filters that this user's servers have met in a store, remembered on the local disk. A store
 * that comes back empty cannot say what it once held, so without this a restarted server would take
 * a lost filter for a new key.
 *
 * Each store has a folder, and each filter a file there that holds its key. Both are named by a
 * hash. Files are only made and removed, so any number of servers and threads may share them. */
#ifndef SEEN_SERVE_FILTERS_MET_H
#define SEEN_SERVE_FILTERS_MET_H

#include <limits.h>

#include "protocol/buffer.h"
#include "serve.h"

typedef struct met_filters {
    const serve_config *config;
    int folder; /* -1 if nothing is remembered */
    char path[PATH_MAX];
} met_filters;

/* Finds or makes the store's folder. On false it has logged the cause. */
bool met_open(met_filters *self, const serve_config *config);
void met_close(met_filters *self);

/* Appends the keys, as names_append does. */
void met_list(const met_filters *self, buffer *keys);

bool met_contains(const met_filters *self, seen_item key);

/* Each returns once the change is on the disk, and logs a failure. */
void met_add(const met_filters *self, seen_item key);
void met_remove(const met_filters *self, seen_item key);

#endif
