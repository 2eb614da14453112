/* A Redis client for any topology. It takes lists of exchanges, pipelines them to all their servers
 * at once, and follows redirects and failovers. Threads may share one. It knows nothing of filters.
 */
#ifndef SEEN_CLIENT_CLIENT_H
#define SEEN_CLIENT_CLIENT_H

#include "address/address.h"
#include "client/epoch.h"
#include "client/reply.h"
#include "client/slot.h"
#include "client/socket.h"
#include "client/writer.h"

enum {
    SN_MAX_PROBE_PREFIX = 1024,
    SN_MAX_NODES = 1024
};

#define SN_ALL_REPLICAS ((uint32_t)SEEN_ALL_REPLICAS)

typedef struct sn_exchange sn_exchange;

typedef struct sn_exchange_ops {
    /* Writes one or more commands. It is called again for each retry. */
    void (*encode)(sn_exchange *exchange, sn_writer *writer);
    /* Gets one reply for each command, unless one was a redirect or a passing error. It may be
     * called again, so only what it left in an exchange that is `done` counts. SEEN_ERR_UNAVAILABLE
     * retries the exchange on a new connection; any other failure ends the run. */
    seen_status (*decode)(sn_exchange *exchange, const sn_reply *replies);
} sn_exchange_ops;

/* Commands on the keys of one slot, which run in order on one connection. Zero what is not set. */
struct sn_exchange {
    const sn_exchange_ops *ops;
    uint16_t slot;
    bool to_node; /* `slot` is a node's number instead */
    /* It has several keys, so it cannot follow a slot that is moving, and is `refused` instead. So
     * it is too when its connection fails, which may be the server's answer to its size. */
    bool spans_keys;
    bool durable;        /* not done until the client's `wait_replicas` have it; it must write */
    bool reads_first;    /* its first command changes nothing, so that one alone leaves no doubt */
    uint8_t replicas;    /* to keep pace with, where `replicated` is large */
    uint32_t weight;     /* bytes of request and reply, where they are many */
    uint32_t replicated; /* bytes that it sends to replicas, likewise */

    bool done;
    bool refused;  /* it needs another way; `decode` may set this too */
    bool cut;      /* it was refused because its connection failed */
    bool doubt;    /* an attempt whose replies were lost may have run */
    uint8_t stage; /* `decode` raises it to be encoded again on the same connection */
    sn_connection_use connection; /* set before `encode` */

    /* The client's own. */
    uint16_t ask; /* one more than the node that an ASK named */
    uint32_t commands;
    uint32_t askings;
    uint64_t effective_at; /* it may have run once its link has sent this many bytes */
    sn_exchange *next;
};

typedef struct sn_exchanges {
    sn_exchange *first;
    sn_exchange *last;
} sn_exchanges;

static inline void sn_exchanges_push(sn_exchanges *exchanges, sn_exchange *exchange) {
    exchange->next = NULL;
    *(exchanges->first == NULL ? &exchanges->first : &exchanges->last->next) = exchange;
    exchanges->last = exchange;
}

/* Does no I/O. `address` must outlive the client. */
seen_status sn_client_new(const sn_address *address, const seen_options *options,
                          sn_client **client);
void sn_client_free(sn_client *client);

/* Runs the exchanges, which keep their order on each server. It gives up, with
 * SEEN_ERR_UNAVAILABLE, when none has finished for the time-out. Even on failure it collects the
 * replies under way. */
seen_status sn_client_run(sn_client *client, sn_exchanges exchanges);
/* The same for work that can be done without: a short wait, and no retry but for redirects. */
seen_status sn_client_try(sn_client *client, sn_exchanges exchanges);
/* While this is set, the thread's runs leave out the masters of a Cluster that are failing, and do
 * not wait for them. It is for work that can be put off until they are back. */
void sn_client_set_optional(bool optional);
/* Whether the slot's master has failed, and has not answered since. */
bool sn_client_is_failing(sn_client *client, uint16_t slot);

/* The servers that hold slots, found out first if need be. */
seen_status sn_client_masters(sn_client *client, uint16_t nodes[SN_MAX_NODES], size_t *count);
/* The same, but sure to miss none. Where the slots are not all known, it finds their masters by
 * reading keys that start with `prefix`. */
seen_status sn_client_every_master(sn_client *client, const char *prefix,
                                   uint16_t nodes[SN_MAX_NODES], size_t *count);
uint16_t sn_client_node_of(const sn_client *client, uint16_t slot);
sn_endpoint_name sn_client_node_name(sn_client *client, uint16_t node);
/* Known only to a client that waits for replicas. */
uint32_t sn_client_replicas(const sn_client *client, uint16_t node);
bool sn_client_is_cluster(const sn_client *client);

/* ---- Single commands ---- */

/* An exchange of one command, whose reply it keeps, even an error. */
typedef struct sn_call {
    sn_exchange exchange;
    sn_writer request; /* the caller writes the command here */
    sn_reply *reply;
} sn_call;

void sn_call_init(sn_call *call, uint16_t slot);
void sn_call_free(sn_call *call);

/* Runs one command, as for sn_write, where `exchange` says, and updates that. The caller frees the
 * reply. */
seen_status sn_client_call(sn_client *client, sn_exchange *exchange, sn_reply **reply,
                           const char *format, ...);

#endif
