/* Inside the client: servers that have stopped answering, and how it learns that they are back
 * without holding up the work for the others. */
#ifndef SEEN_CLIENT_HEALTH_H
#define SEEN_CLIENT_HEALTH_H

#include "client/pool.h"

/* The wait for work that can be done without. */
uint32_t sn_brief_timeout(const sn_client *client);

/* The node could not be connected to, or was silent. In a Cluster, that makes it SN_FAILING. */
void sn_node_faltered(sn_client *client, uint16_t node);

/* A call has waited the whole time-out for the node. With fail_fast, that makes it SN_DOWN. */
void sn_node_timed_out(sn_client *client, uint16_t node);

static inline void sn_node_served(sn_client *client, uint16_t node) {
    if (atomic_load_explicit(&client->health[node], memory_order_relaxed) != SN_UP) {
        client->health[node] = SN_UP;
    }
}

/* Whether to send work to the node. Work that is `needed` is withheld only from a node that is
 * SN_DOWN. Now and then this checks whether the node is back. */
bool sn_node_is_worth_trying(sn_client *client, uint16_t node, bool needed);

#endif
