/* Offers, changes and takes the entries of a queue in SQLite. */
#ifndef SEEN_QUEUE_SQLITE_RULES_H
#define SEEN_QUEUE_SQLITE_RULES_H

#include "queue/backend.h"

/* These are entries of the backend's table. */
seen_status sn_sqlite_apply_changes(sn_backend *backend, const sn_changes *request);
seen_status sn_sqlite_take(sn_backend *backend, sn_take *take);

#endif
