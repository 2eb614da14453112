/* Inside the client: one run of jobs. It goes in rounds, and in each a channel carries the jobs for
 * one server. Jobs that are redirected or fail in passing wait for the next round. */
#ifndef SEEN_CLIENT_RUN_H
#define SEEN_CLIENT_RUN_H

#include "client/nodes.h"
#include "util/error.h"

typedef struct sn_run {
    sn_client *client;
    uint32_t timeout_ms;
    uint64_t deadline; /* moves on whenever a job is done */
    bool first_round;
    sn_jobs retries;
    sn_failure fatal;   /* once set, nothing more is sent */
    sn_failure setback; /* why this round left jobs to retry, other than redirects */
} sn_run;

typedef struct sn_channel {
    sn_run *run;
    sn_link *link; /* NULL once it has failed */
    uint64_t deadline;
    sn_jobs queued;
    sn_jobs sent;
    sn_jobs unconfirmed; /* answered, but not yet known to be on replicas */
    uint64_t weight;     /* of the sent jobs */
    uint16_t node;
    bool spoiled;   /* the link must not be used after this round */
    bool owes_wait; /* a durable job was sent since the last WAIT */
    uint8_t replicas;
    bool waiting; /* a WAIT follows the sent jobs */
} sn_channel;

static inline sn_job *sn_jobs_pop(sn_jobs *jobs) {
    sn_job *job = jobs->first;
    if (job != NULL) {
        jobs->first = job->next;
    }
    return job;
}

/* Encodes and sends what it can. */
void sn_channel_send(sn_channel *channel);
/* Receives and decodes what it can. */
void sn_channel_receive(sn_channel *channel);
bool sn_channel_busy(const sn_channel *channel);
/* Gives up the link, for the reason in the last error. */
void sn_channel_fail(sn_channel *channel, seen_status status);
void sn_channel_finish(sn_channel *channel);

#endif
