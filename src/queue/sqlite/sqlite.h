/* The backend that keeps a queue in SQLite: beside its filter's file, or in memory. */
#ifndef SEEN_QUEUE_SQLITE_SQLITE_H
#define SEEN_QUEUE_SQLITE_SQLITE_H

#include "queue/backend.h"

seen_status sn_sqlite_backend_new(const sn_stored *stored, sn_backend **backend);

#endif
