/* A filter is *known* from the time that a server opens it until a client deletes it. A known
 * filter that is missing has been lost, and the server must not create an empty filter in its
 * place.
 *
 * A store that comes back empty cannot say what it once held, so the known filters are recorded on
 * the server's own disk, where they outlast a restart. Each store has a folder there, and each
 * known filter has a file in that folder which holds its key. The names of both are hashes. Files
 * are only created and removed, so all the servers and threads of one user may share the folder. */
#ifndef SEEN_SERVE_FILTERS_KNOWN_H
#define SEEN_SERVE_FILTERS_KNOWN_H

#include <limits.h>

#include "protocol/buffer.h"
#include "serve.h"

typedef struct known_filters {
    const serve_config *config;
    int folder; /* a descriptor, or -1 if nothing is recorded */
    char path[PATH_MAX];
} known_filters;

/* Finds or creates the folder for the server's store. Returns false, having logged the cause, if
 * the server must not start. */
bool known_open(known_filters *self, const serve_config *config);
void known_close(known_filters *self);

/* Pushes the key of each known filter onto a stack of names. */
void known_list(const known_filters *self, buffer *keys);

bool known_contains(const known_filters *self, seen_item key);

/* Each returns once the change is on the disk. A failure is only logged. */
void known_add(const known_filters *self, seen_item key);
void known_remove(const known_filters *self, seen_item key);

#endif
