/* Reads and writes a queue in Redis as rows, as a copy does. */
#ifndef SEEN_QUEUE_REDIS_LIST_H
#define SEEN_QUEUE_REDIS_LIST_H

#include "queue/redis/partitions.h"

seen_status sn_list_rows(sn_shelf *shelf, sn_row_kind kind, bool all, sn_row_fn each_row,
                         void *context);

seen_status sn_put_rows(sn_shelf *shelf, const sn_row *rows, size_t count);

#endif
