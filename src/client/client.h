/* A Redis client for any topology. It takes lists of jobs, pipelines them to all their servers at
 * once, and follows redirects and failovers. Threads may share one. It knows nothing of filters. */
#ifndef SEEN_CLIENT_CLIENT_H
#define SEEN_CLIENT_CLIENT_H

#include "address/address.h"
#include "client/reply.h"
#include "client/slot.h"
#include "client/socket.h"
#include "client/writer.h"

enum {
    SN_MAX_NODES = 1024
};

typedef struct sn_client sn_client;
typedef struct sn_job sn_job;

typedef struct sn_job_ops {
    /* Writes one or more commands. It is called again for each retry. */
    void (*encode)(sn_job *job, sn_writer *writer);
    /* Gets one reply for each command, unless one was a redirect or a passing error. It may be
     * called again, so only what it left in a job that is `done` counts. SEEN_ERR_UNAVAILABLE
     * retries the job on a new connection; any other failure ends the run. */
    seen_status (*decode)(sn_job *job, const sn_reply *replies);
} sn_job_ops;

/* Commands on one key, which run in order on one connection. Zero what is not set. */
struct sn_job {
    const sn_job_ops *ops;
    uint16_t slot;
    bool to_node; /* `slot` is a node's number instead */
    /* It has several keys, so it cannot follow a slot that is moving, and is `refused` instead. So
     * it is too when its connection fails, which may be the server's answer to its size. */
    bool spans_keys;
    bool durable;        /* not done until the client's `wait_replicas` have it; it must write */
    uint8_t replicas;    /* to keep pace with, where `replicated` is large */
    uint32_t weight;     /* bytes of request and reply, where they are many */
    uint32_t replicated; /* bytes that it sends to replicas, likewise */

    bool done;
    bool refused;  /* it needs another way; `decode` may set this too */
    bool doubt;    /* an attempt whose replies were lost may have run */
    uint8_t stage; /* `decode` raises it to be encoded again on the same connection */

    /* The client's own. */
    uint16_t ask; /* one more than the node that an ASK named */
    uint32_t commands;
    uint32_t askings;
    uint64_t effective_at; /* it may have run once its link has sent this many bytes */
    sn_job *next;
};

typedef struct sn_jobs {
    sn_job *first;
    sn_job *last;
} sn_jobs;

static inline void sn_jobs_push(sn_jobs *jobs, sn_job *job) {
    job->next = NULL;
    *(jobs->first == NULL ? &jobs->first : &jobs->last->next) = job;
    jobs->last = job;
}

/* Does no I/O. `address` must outlive the client. */
seen_status sn_client_new(const sn_address *address, uint32_t timeout_ms, uint32_t wait_replicas,
                          sn_client **client);
void sn_client_free(sn_client *client);

/* Runs the jobs, which keep their order on each server. It gives up, with SEEN_ERR_UNAVAILABLE,
 * when none has finished for the time-out. Even on failure it collects the replies under way. */
seen_status sn_client_run(sn_client *client, sn_jobs jobs);
/* The same for work that can be done without: a short wait, and no retry but for redirects. */
seen_status sn_client_try(sn_client *client, sn_jobs jobs);

/* The servers that hold slots, found out first if need be. */
seen_status sn_client_masters(sn_client *client, uint16_t nodes[SN_MAX_NODES], size_t *count);
/* Where an ACL hides the slots, finds each one's master by asking for a key that starts with
 * `prefix`. */
seen_status sn_client_learn_every_slot(sn_client *client, const char *prefix);
uint16_t sn_client_node_of(const sn_client *client, uint16_t slot);
sn_endpoint_name sn_client_node_name(sn_client *client, uint16_t node);
bool sn_client_is_cluster(const sn_client *client);
/* Changes with each new connection and each slot that moves: while it stands, a key is where it
 * was. */
uint64_t sn_client_epoch(const sn_client *client);

/* ---- Single commands ---- */

/* A job of one command, whose reply it keeps, even an error. */
typedef struct sn_call {
    sn_job job;
    sn_writer request; /* the caller writes the command here */
    sn_reply *reply;
} sn_call;

void sn_call_init(sn_call *call, uint16_t slot);
void sn_call_init_on_node(sn_call *call, uint16_t node);
void sn_call_free(sn_call *call);

/* Runs one command, as for sn_write, where `job` says. The caller frees the reply. */
seen_status sn_client_call(sn_client *client, sn_job job, sn_reply **reply, const char *format,
                           ...);

#endif
