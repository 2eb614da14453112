/* Who has each slot: one server, a Sentinel's master, or the masters of a Cluster. */
#ifndef SEEN_CLIENT_TOPOLOGY_H
#define SEEN_CLIENT_TOPOLOGY_H

#include "client/pool.h"

/* Asks who has the slots, if that is due. It fails only if they have never been known. */
seen_status sn_topology_update(sn_client *client, uint64_t deadline);
/* Reads a MOVED or ASK that came from `origin`. */
seen_status sn_topology_redirect(sn_client *client, const sn_endpoint *origin,
                                 const sn_reply *error, uint16_t *node);
/* How long one server may take to connect: a silent one must leave time to find the next. */
uint64_t sn_connect_deadline(const sn_client *client, uint64_t deadline);

#endif
