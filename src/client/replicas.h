/* How many replicas a master has, for a client that waits for them. Not knowing fails only one that
 * waits for all. */
#ifndef SEEN_CLIENT_REPLICAS_H
#define SEEN_CLIENT_REPLICAS_H

#include "client/pool.h"

seen_status sn_count_replicas_of_server(sn_client *client, sn_link *link, uint64_t deadline);

/* `named` is the sentinel's host and port for `master`. */
seen_status sn_count_replicas_by_sentinel(sn_client *client, sn_link *link, uint64_t deadline,
                                          const sn_reply *named, uint16_t master);

#endif
