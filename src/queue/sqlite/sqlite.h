/* The backend for the queue of a filter in a file or in memory. */
#ifndef SEEN_QUEUE_SQLITE_SQLITE_H
#define SEEN_QUEUE_SQLITE_SQLITE_H

#include "queue/backend.h"

seen_status sn_sqlite_backend_new(const sn_location *location, uint64_t id, sn_backend **backend);

#endif
