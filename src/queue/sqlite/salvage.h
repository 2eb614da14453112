/* Reads the entries that can still be read from a damaged database. */
#ifndef SEEN_QUEUE_SQLITE_SALVAGE_H
#define SEEN_QUEUE_SQLITE_SALVAGE_H

#include "queue/backend.h"

/* Puts each sound entry that it can reach in the file at `path` into `backend`, and adds their
 * number to `*count`. No other connection may be writing that file. */
seen_status sn_salvage(const char *path, sn_backend *backend, uint64_t *count);

#endif
