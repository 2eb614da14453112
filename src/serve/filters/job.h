/* What a client asks of one filter, and what came of it. */
#ifndef SEEN_SERVE_FILTERS_JOB_H
#define SEEN_SERVE_FILTERS_JOB_H

#include <sys/queue.h>

#include "protocol/buffer.h"
#include "seen.h"

enum {
    MAX_OWNER = 256,
    ERROR_SIZE = 640
};

typedef enum verb {
    VERB_ADD,
    VERB_CHECK,
    VERB_CLAIM,
    VERB_RELEASE,
    VERB_RESERVE,
    VERB_INSPECT,
    VERB_FIND,
    VERB_DROP
} verb;

typedef struct order {
    verb verb;
    seen_item key;

    /* For a missing filter. Where these are zero, the command line decides. */
    bool no_create;
    bool fixed;
    uint64_t capacity;
    double error_rate;

    /* For leases. */
    seen_item owner;
    uint64_t duration_ms;
} order;

typedef struct outcome {
    seen_status status;
    char error[ERROR_SIZE]; /* the reply for a failure, with its code */
    seen_info info;         /* from VERB_INSPECT, with the capacity of all layers */
} outcome;

/* From its submission until `done`, a job and the bytes that it points to must be left alone. */
typedef struct job {
    order order;
    buffer items;   /* of seen_item */
    buffer answers; /* one for each */
    outcome outcome;
    void (*done)(void *context);
    void *context;

    uint64_t queued_at;
    TAILQ_ENTRY(job) link;
} job;

typedef TAILQ_HEAD(job_list, job) job_list;

/* Whether one call of the library can carry out both. */
bool orders_merge(const order *a, const order *b);

/* Records the failure, and returns `status`. */
seen_status outcome_fail(outcome *self, seen_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
