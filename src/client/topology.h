/* Keeps the client's map from slots to nodes up to date. topology.c explains how. */
#ifndef SEEN_CLIENT_TOPOLOGY_H
#define SEEN_CLIENT_TOPOLOGY_H

#include "client/pool.h"

/* Asks the servers which node holds each slot, if that is due. Only the first discovery can fail.
 * When a later refresh fails, the client goes on with the map that it has. */
seen_status sn_topology_update(sn_client *client, uint64_t deadline);

/* Reads a MOVED or an ASK that came from `origin`, and gives the node that it names. MOVED also
 * makes that node the slot's master. */
seen_status sn_topology_redirect(sn_client *client, const sn_endpoint *origin,
                                 const sn_reply *error, uint16_t *node);

/* The deadline for connecting to one node. If there may be other nodes to turn to, it is earlier
 * than `deadline`, so that a silent node leaves time for them. */
uint64_t sn_connect_deadline(const sn_client *client, uint64_t deadline);

#endif
