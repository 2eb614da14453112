/* What run.c and pipeline.c share. A run is one call of sn_client_run or sn_client_try. A pipeline
 * is the exchanges that one round of that run sends to one node, over one connection. */
#ifndef SEEN_CLIENT_PIPELINE_H
#define SEEN_CLIENT_PIPELINE_H

#include "client/pool.h"
#include "util/error.h"

typedef struct sn_run {
    sn_client *client;
    uint32_t timeout_ms;
    uint64_t deadline; /* moves on whenever an exchange is done */
    bool is_required;  /* the work is not optional, so it is sent to failing nodes too */
    bool is_first_round;
    bool had_transient_error; /* since the latest round's connections were opened */
    uint32_t weight_limit;    /* for the unanswered exchanges on one connection */
    bool has_skipped;         /* some exchanges were dropped, because `skipped_node` is unhealthy */
    uint16_t skipped_node;
    sn_exchanges pending; /* for the next round */
    sn_failure retryable; /* this round's first failure that a further round may get past */
    sn_failure fatal;     /* a failure that ends the run; once it is set, no exchange is encoded */
} sn_run;

/* Where the run keeps a failure with this status. */
static inline sn_failure *sn_run_failure_for(sn_run *run, seen_status status) {
    return status == SEEN_ERR_UNAVAILABLE ? &run->retryable : &run->fatal;
}

typedef struct sn_pipeline {
    sn_run *run;
    sn_connection *connection; /* NULL once it has failed */
    uint64_t deadline;         /* for the next reply */
    uint16_t node;
    bool must_close; /* the connection is not fit to go back to the pool */

    /* An exchange goes through these lists in order. */
    sn_exchanges queued;      /* not encoded yet */
    sn_exchanges sent;        /* encoded, and awaiting their replies */
    sn_exchanges unconfirmed; /* durable and answered, but not yet known to be on the replicas */
    uint64_t sent_weight;     /* the sum of the weights in `sent` */

    bool needs_wait;            /* a durable exchange has been encoded since the last WAIT */
    bool is_waiting;            /* a WAIT follows the exchanges in `sent` */
    uint8_t paced_replicas;     /* the largest `replicas` of any exchange so far */
    uint32_t required_replicas; /* how many replicas the WAIT must count, to confirm exchanges */
} sn_pipeline;

/* Removes and returns the first exchange, or returns NULL if there is none. */
static inline sn_exchange *sn_exchanges_pop(sn_exchanges *exchanges) {
    sn_exchange *exchange = exchanges->first;
    if (exchange != NULL) {
        exchanges->first = exchange->next;
    }
    return exchange;
}

static inline bool sn_pipeline_awaits_reply(const sn_pipeline *pipeline) {
    return pipeline->connection != NULL && (pipeline->sent.first != NULL || pipeline->is_waiting);
}

/* Each does what it can without blocking, and calls sn_pipeline_fail if the connection fails. */
void sn_pipeline_send(sn_pipeline *pipeline);
void sn_pipeline_receive(sn_pipeline *pipeline);

/* Closes the connection, for the reason in the thread's last error, and hands the unfinished
 * exchanges back to the run. */
void sn_pipeline_fail(sn_pipeline *pipeline, seen_status status);

/* Ends the pipeline's round: the connection goes back to the pool, or is closed. */
void sn_pipeline_finish(sn_pipeline *pipeline);

#endif
