/* Inside the client: the servers that it knows, their idle connections, and who has each slot. */
#ifndef SEEN_CLIENT_POOL_H
#define SEEN_CLIENT_POOL_H

#include <pthread.h>
#include <stdatomic.h>

#include "client/client.h"
#include "client/link.h"

typedef enum sn_health {
    SN_UP,
    SN_FAILING, /* work that can be done without is not sent to it */
    SN_DOWN     /* no work is sent to it */
} sn_health;

/* A connection that watches for the return of a server; see health.c. */
typedef struct sn_health_probe {
    bool is_open;
    bool is_sent;
    int fd;
    uint64_t expires_at;
} sn_health_probe;

typedef struct sn_node {
    sn_endpoint endpoint;
    sn_link *idle;
    sn_health_probe probe;
    bool was_connected; /* so a further connection may reach another process */
    uint64_t named_at;  /* by a server, as the holder of a slot or the target of a redirect */
} sn_node;

struct sn_client {
    const sn_address *address;
    uint32_t timeout_ms;
    uint32_t wait_replicas;
    bool fail_fast;
    sn_tls *tls;

    pthread_mutex_t mutex; /* for the nodes; never held across I/O */
    sn_node *nodes;        /* the address's own come first */
    size_t node_count;

    /* A stale owner costs only a redirect, so these need no lock. */
    _Atomic uint16_t owners[SN_SLOTS];
    _Atomic uint8_t replicas[SN_MAX_NODES];
    _Atomic uint8_t health[SN_MAX_NODES];
    _Atomic uint64_t check_at[SN_MAX_NODES]; /* when to see if a node that is not up is back */
    _Atomic sn_epoch epoch;
    /* The last epoch during which a connection was closed, or a slot got another master. */
    _Atomic sn_epoch last_disrupted_in;
    atomic_bool discovered;
    atomic_bool unanswered; /* no one told the topology when it was last asked for */
    atomic_bool cluster;
    atomic_bool standalone;     /* one server for good: there is nothing more to find out */
    atomic_bool hidden;         /* some slots' masters were not named, so only redirects tell */
    atomic_bool suspect;        /* something failed or moved, so ask again */
    _Atomic uint64_t asked_at;  /* when the topology was last asked for */
    _Atomic uint32_t informant; /* whose turn it is to be asked */
};

/* Which nodes hold a slot. */
void sn_find_owners(const sn_client *client, bool owns[SN_MAX_NODES]);
seen_status sn_node_find(sn_client *client, const sn_endpoint *endpoint, uint16_t *node);
/* A connection that is ready for commands. Failures name the server. */
seen_status sn_node_borrow(sn_client *client, uint16_t node, uint64_t deadline, sn_link **link);
/* Only for a link that awaits no reply; discard any other. */
void sn_node_return(sn_client *client, uint16_t node, sn_link *link);
void sn_node_discard(sn_client *client, sn_link *link);
void sn_health_probe_close(sn_health_probe *probe);
/* Closes the idle connections to servers that hold no slot any more. */
void sn_nodes_prune(sn_client *client);
/* Puts the server's name before the last error. */
seen_status sn_blame(const sn_endpoint *endpoint, seen_status status);

#endif
