/* A Redis client for one server, a Cluster, a Sentinel's master or a proxy. It knows nothing of
 * filters. Threads may share a client.
 *
 * The unit of work is an exchange: a few commands on the keys of one slot, with a function that
 * writes them and a function that reads their replies. The caller lists its exchanges, and
 * sn_client_run takes them through these steps:
 *
 *   1. It looks up the master of each exchange's slot. The client numbers the servers that it
 *      knows, and calls them nodes. Outside a Cluster, one node holds every slot.
 *   2. It borrows one connection to each of those nodes, and pipelines the exchanges on all the
 *      connections at once: `encode` writes the commands, and `decode` gets the replies.
 *   3. It sends an exchange again, with a fresh call of `encode`, in these cases:
 *        - MOVED: the slot has a new master, which the client remembers.
 *        - ASK: the slot is migrating, so only the next attempt goes to the node that is named.
 *        - A transient error, such as LOADING or CLUSTERDOWN: the server did not run the command,
 *          and may accept it after a pause.
 *        - The connection failed or timed out, or too few replicas acknowledged the write.
 *   4. It returns when no exchange is left to send, or when none has finished for a whole time-out.
 *
 * An exchange on several keys is not sent again after ASK or a failed connection. It is `refused`,
 * and its caller must do the work in another way.
 *
 * So a command may run twice. An exchange is "in doubt" once an attempt may have run without its
 * result being accepted, as when a connection fails after the commands were sent. The client only
 * reports that, and the exchange decides what follows. For example, an add that is in doubt cannot
 * tell its own earlier bits from another worker's, and so answers SEEN_UNKNOWN and not SEEN_OLD.
 *
 * The files of this folder, from the top down:
 *
 *   call.c, masters.c   single commands and the list of masters, both built on sn_client_run
 *   run.c               the rounds of a run, with their pauses and their deadline
 *   pipeline.c          the exchanges on one connection, and what each kind of reply means
 *   topology.c          which node holds each slot
 *   pool.c              the nodes, their idle connections and their health
 *   connection.c, tls.c one socket with its buffers
 *   command.c, reply.c  the Redis protocol, with no I/O
 *   epoch.c             how callers learn that a server may have changed */
#ifndef SEEN_CLIENT_CLIENT_H
#define SEEN_CLIENT_CLIENT_H

#include "address/address.h"
#include "client/command.h"
#include "client/epoch.h"
#include "client/reply.h"

enum {
    SN_MAX_PROBE_PREFIX = 1024, /* bytes in the `prefix` of sn_client_every_master */
    SN_MAX_NODES = 1024
};

#define SN_ALL_REPLICAS ((uint32_t)SEEN_ALL_REPLICAS)

/* Does no I/O. `address` must outlive the client. */
seen_status sn_client_new(const sn_address *address, const seen_options *options,
                          sn_client **client);
void sn_client_free(sn_client *client);

/* ---- Exchanges ---- */

typedef struct sn_exchange sn_exchange;

typedef struct sn_exchange_ops {
    /* Writes one or more commands. It is called again for each attempt and for each stage. */
    void (*encode)(sn_exchange *exchange, sn_writer *writer);
    /* Gets one reply for each command. It is not called if any reply is a redirect or a transient
     * error. It may be called for several attempts, so trust its results only once the exchange is
     * `done`. Returning SEEN_ERR_UNAVAILABLE retries the exchange on a new connection. Any other
     * failure ends the run. */
    seen_status (*decode)(sn_exchange *exchange, const sn_reply *replies);
} sn_exchange_ops;

/* Commands on the keys of one slot, which run in order on one connection. A caller makes this the
 * first member of a struct of its own, and leaves zero in the fields that it does not need. */
struct sn_exchange {
    /* The caller sets these. */
    const sn_exchange_ops *ops;
    union {
        uint16_t slot;
        uint16_t node; /* if `to_node` */
    };
    bool to_node; /* the commands have no key, and are meant for one particular node */
    /* The exchange is one command or one transaction on several keys. Redis rejects those while the
     * slot migrates, so after ASK or TRYAGAIN the exchange is `refused` and not retried. The same
     * happens if its connection fails, since the server may have closed it for the exchange's
     * size. */
    bool spans_keys;
    /* The exchange is a script on several keys, which follows ASK. While its keys lie on two
     * masters it gets TRYAGAIN, and is then `refused` and not retried. */
    bool skips_split_slot;
    /* The exchange writes, and is not done until the client's `wait_replicas` have the write. */
    bool durable;
    /* The first command only reads, so its success alone does not put the exchange in doubt. */
    bool reads_first;
    /* The commands after the first are safe to repeat, so they do not put the exchange in doubt. */
    bool only_first_counts;
    /* The caller sends such exchanges back to back, and can settle a doubt. If the next one follows
     * at once, the client saves a system call, and does not check that the connection is open. */
    bool is_frequent;
    /* A large exchange sets the next three, so that it floods neither the server nor replicas. */
    uint8_t replicas;    /* how many replicas must keep up with it */
    uint32_t weight;     /* the bytes of its commands and their replies */
    uint32_t replicated; /* the bytes that it makes the master send to each replica */

    /* These tell the outcome. */
    bool done;
    /* The exchange cannot work in this form, and the caller must do the job another way. That does
     * not fail the run. `decode` may set this too. */
    bool refused;
    bool connection_failed; /* it was refused because its connection failed */
    bool in_doubt;          /* it is in doubt, as defined above; the client never clears this */
    /* For commands that depend on earlier replies, as after WATCH: if `decode` changes the stage,
     * `encode` is called again for the same connection. Each retry starts again at stage 0. */
    uint8_t stage;
    sn_connection_use connection; /* of the latest attempt; it is set before `encode` is called */

    /* Only the client uses these. */
    bool follows_ask; /* the next attempt goes to `ask_node`, with ASKING before each command */
    uint16_t ask_node;
    uint32_t commands;      /* how many `encode` wrote */
    uint32_t askings;       /* how many ASKING commands were put among them */
    uint64_t may_run_after; /* it may have run once its connection's `total_sent` reaches this */
    sn_exchange *next;
};

/* A list of exchanges, which is empty when zeroed. An exchange is in one list at a time. */
typedef struct sn_exchanges {
    sn_exchange *first;
    sn_exchange *last;
} sn_exchanges;

static inline void sn_exchanges_push(sn_exchanges *exchanges, sn_exchange *exchange) {
    exchange->next = NULL;
    if (exchanges->first == NULL) {
        exchanges->first = exchange;
    } else {
        exchanges->last->next = exchange;
    }
    exchanges->last = exchange;
}

/* A list of just this exchange. */
static inline sn_exchanges sn_one_exchange(sn_exchange *exchange) {
    exchange->next = NULL;
    return (sn_exchanges){exchange, exchange};
}

/* ---- Running exchanges ---- */

/* Runs the exchanges, which keep their order on each server. On SEEN_OK each is `done` or
 * `refused`. The status is SEEN_ERR_UNAVAILABLE if none has finished for the client's time-out.
 * Even a run that fails first collects the replies that are on their way, so some of its exchanges
 * may be done. The run takes the list apart. */
seen_status sn_client_run(sn_client *client, sn_exchanges exchanges);

/* Like sn_client_run, for optional work. It has a short time-out, follows redirects but does not
 * retry after a failure, and skips the masters that are failing. */
seen_status sn_client_try(sn_client *client, sn_exchanges exchanges);

/* While this is set, sn_client_run on the calling thread skips a Cluster's failing masters too, and
 * returns SEEN_ERR_UNAVAILABLE without waiting for them. It is for work that can be put off. */
void sn_client_set_optional(bool optional);

/* Runs one command, formatted as by sn_write. `exchange` says where and how, and gets the
 * `connection` that was used. The caller frees the reply, which may be an error. */
seen_status sn_client_call(sn_client *client, sn_exchange *exchange, sn_reply **reply,
                           const char *format, ...);

/* An exchange of one command that keeps a copy of its reply, even of an error. Unlike
 * sn_client_call, it can run in a list with other exchanges. */
typedef struct sn_call {
    sn_exchange exchange;
    sn_writer request; /* the caller writes the command here */
    sn_reply *reply;   /* NULL until a reply has come */
} sn_call;

void sn_call_init(sn_call *call, uint16_t slot);
void sn_call_free(sn_call *call);

/* ---- What the client knows of its servers ---- */

/* Lists the nodes that hold slots, as far as the client knows. Only the first use does I/O. */
seen_status sn_client_masters(sn_client *client, uint16_t nodes[SN_MAX_NODES], size_t *count);

/* Like sn_client_masters, but sure to miss no master. If the servers do not name them all, it finds
 * them by reading keys that start with `prefix`. */
seen_status sn_client_every_master(sn_client *client, const char *prefix,
                                   uint16_t nodes[SN_MAX_NODES], size_t *count);

/* Has the next run ask the Sentinels, if the address names any, who the master is now. */
void sn_client_doubt_masters(sn_client *client);

/* The node that was last known to be the slot's master. */
uint16_t sn_client_node_of(const sn_client *client, uint16_t slot);

/* Whether the slot's master has failed, and has not answered since. This may check briefly whether
 * the master is back. */
bool sn_client_is_failing(sn_client *client, uint16_t slot);

/* How many replicas the node has. Only a client that waits for replicas is sure to know. */
uint32_t sn_client_replicas(const sn_client *client, uint16_t node);

bool sn_client_is_cluster(const sn_client *client);

/* For messages: "host:port", or the path of a Unix socket. */
typedef struct sn_endpoint_name {
    char text[272];
} sn_endpoint_name;

sn_endpoint_name sn_client_node_name(sn_client *client, uint16_t node);

#endif
