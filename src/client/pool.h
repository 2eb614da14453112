/* The client's own state, for the files of this folder: the servers that it knows (its nodes),
 * their idle connections, their health, and the map from slots to nodes.
 *
 * The first nodes are the seed nodes: the servers or the sentinels that the address names. Further
 * nodes are added as the servers name them. */
#ifndef SEEN_CLIENT_POOL_H
#define SEEN_CLIENT_POOL_H

#include <pthread.h>
#include <stdatomic.h>

#include "client/client.h"
#include "client/connection.h"

typedef struct sn_node {
    sn_endpoint endpoint;
    sn_connection *idle; /* a list, with the oldest connection first */
    sn_health_probe probe;
    bool was_connected; /* so a further connection may reach another process */
    uint64_t named_at;  /* when a server last named it, as a master or in a redirect */
} sn_node;

typedef enum sn_health {
    SN_UP,
    SN_FAILING, /* it failed to connect or to answer, and gets no optional work */
    SN_DOWN     /* it used up a whole time-out under SEEN_FAIL_FAST, and gets work only just after a
                   health probe has succeeded */
} sn_health;

/* What the servers have shown themselves to be. */
typedef enum sn_topology_kind {
    SN_AS_ADDRESSED,  /* no server has said yet, or the address names sentinels or a proxy */
    SN_STANDALONE,    /* one server that is not in a Cluster, so there is nothing to refresh */
    SN_MAYBE_CLUSTER, /* the server refuses CLUSTER SLOTS, and has sent no redirect so far */
    SN_PARTLY_KNOWN_CLUSTER, /* only redirects reveal the masters of some slots */
    SN_KNOWN_CLUSTER         /* CLUSTER SLOTS named a master for every slot */
} sn_topology_kind;

/* topology.c keeps this up to date. A stale master costs only a redirect, so there is no lock. */
typedef struct sn_topology {
    _Atomic uint16_t masters[SN_SLOTS];     /* the node that holds each slot */
    _Atomic uint8_t replicas[SN_MAX_NODES]; /* how many replicas each master has */
    _Atomic sn_topology_kind kind;
    atomic_bool is_discovered; /* `masters` has been filled in at least once */

    /* These decide when the next refresh comes, and which node it asks. */
    atomic_bool may_be_stale;        /* something has failed since the last refresh */
    atomic_bool last_refresh_failed; /* no node gave an answer */
    _Atomic uint64_t refreshed_at;
    _Atomic uint32_t turn; /* where the last refresh stopped in the list of nodes to ask */
} sn_topology;

struct sn_client {
    const sn_address *address;
    uint32_t timeout_ms;
    uint32_t wait_replicas;
    bool fail_fast;
    sn_tls *tls; /* NULL without TLS */

    pthread_mutex_t mutex; /* guards `nodes` and `node_count`; it is never held across I/O */
    sn_node *nodes;
    size_t node_count;

    _Atomic uint8_t health[SN_MAX_NODES];    /* an sn_health for each node */
    _Atomic uint64_t probe_at[SN_MAX_NODES]; /* when next to probe a node that is not up */

    sn_topology topology;

    _Atomic sn_epoch epoch;
    /* The last epoch during which a connection was closed, or a slot got another master. */
    _Atomic sn_epoch last_disrupted_in;
};

/* ---- Nodes ---- */

/* Gives the number of the node at `endpoint`, which is added if it is new. */
seen_status sn_node_find(sn_client *client, const sn_endpoint *endpoint, uint16_t *node);

/* Sets the flag of each node that holds a slot, and clears the other flags. */
void sn_flag_masters(const sn_client *client, bool is_master[SN_MAX_NODES]);

/* Closes the idle connections to the nodes that hold no slot any more, except the seed nodes. */
void sn_disconnect_former_masters(sn_client *client);

/* Unless `status` is SEEN_OK, puts the server's name before the last error. Returns `status`. */
seen_status sn_name_server_in_error(const sn_endpoint *endpoint, seen_status status);

/* ---- Connections ---- */

/* Gives an idle connection to the node, or else opens one and logs in. A failure's message names
 * the server. The caller must return or discard the connection. */
seen_status sn_node_borrow(sn_client *client, uint16_t node, uint64_t deadline,
                           sn_connection **connection);
/* This is only for a connection that awaits no reply. */
void sn_node_return(sn_client *client, uint16_t node, sn_connection *connection);
void sn_node_discard(sn_client *client, sn_connection *connection);

/* ---- Health ---- */

/* The time-out for optional work. */
uint32_t sn_short_timeout(const sn_client *client);

/* Call this when the node has finished an exchange on a key. */
static inline void sn_node_mark_up(sn_client *client, uint16_t node) {
    if (atomic_load_explicit(&client->health[node], memory_order_relaxed) != SN_UP) {
        client->health[node] = SN_UP;
    }
}

/* Call this when the node refused a connection or was silent. It has effect only in a Cluster,
 * where the other masters can go on working. */
void sn_node_mark_failing(sn_client *client, uint16_t node);

/* Call this when a run has given up on the node. It has effect only with SEEN_FAIL_FAST. */
void sn_node_mark_down(sn_client *client, uint16_t node);

/* Whether to send work to the node, by its health. If the health forbids it but a probe is due,
 * this probes whether the node is back, which may take a moment. */
bool sn_node_is_worth_trying(sn_client *client, uint16_t node, bool work_is_required);

/* Makes the node's next health probe due now. */
void sn_node_make_probe_due(sn_client *client, uint16_t node);

#endif
