/* The counters behind seen_get_counters: what each handle's calls have done, and their sum over a
 * place. A small call may take only 100 ns, so counting it costs one atomic addition, and when such
 * calls come fast only a sample of them is timed. */
#ifndef SEEN_API_COUNTERS_H
#define SEEN_API_COUNTERS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "queue/backend.h"
#include "set/set.h"
#include "util/events.h"

enum {
    SN_VERBS = SEEN_VERB_FORGET + 1,
    SN_ANSWERS = SEEN_YOURS + 1,
    SN_LATENCIES = sizeof((seen_counters){0}).latency / sizeof(uint64_t)
};

/* The counters of one handle. They start zeroed. */
typedef struct sn_counters {
    /* Calls on exactly one item, by their answer. One addition counts the call and the answer. */
    _Atomic uint64_t single_calls[SN_VERBS][SN_ANSWERS];
    _Atomic uint64_t batch_calls; /* all other calls */
    _Atomic uint64_t batch_answers[SN_VERBS][SN_ANSWERS];
    _Atomic uint64_t failed_calls;
    _Atomic uint64_t tasks_taken;
    _Atomic uint64_t latency[SN_LATENCIES]; /* bucket i has the calls of up to 2^i microseconds */
    _Atomic uint64_t total_ns;
    _Atomic uint64_t events[SN_EVENT_KINDS];

    /* These are set while the counters are registered with a place. */
    sn_set *set;             /* it knows the count of rollbacks */
    const sn_backend *queue; /* it knows those of the queue; NULL if the filter can have none */
    seen_item name;
    LIST_ENTRY(sn_counters) link;
} sn_counters;

/* ---- Counting a call ---- */

typedef struct sn_timing {
    uint64_t began_ns;
    uint32_t weight; /* how many calls this call's time stands for; 0 if it is not timed */
} sn_timing;

/* Call this before a call on `count` items does its work. */
sn_timing sn_call_begin(size_t count);

/* Counts the call, its answers, and the events that its thread has met. Returns `status`. */
seen_status sn_call_end(sn_counters *counters, sn_timing timing, seen_status status, seen_verb verb,
                        const seen_answer *answers, size_t count);

/* ---- Reading the counters ---- */

void sn_counters_add_to(const sn_counters *counters, seen_counters *sum);

/* The counters of all handles that have been opened in one place. */
typedef struct sn_place_counters {
    pthread_mutex_t mutex;
    LIST_HEAD(, sn_counters) open;
    seen_counters closed; /* the sum over the handles that have been closed */
} sn_place_counters;

/* Adds a handle's counters to the place's, under a copy of `name`. The handle frees that copy. */
seen_status sn_counters_register(sn_place_counters *place, sn_counters *counters, sn_set *set,
                                 seen_item name);

/* Moves the handle's counts into the place's `closed`, if they were registered. */
void sn_counters_unregister(sn_place_counters *place, sn_counters *counters);

/* Gives the place's sum. If `each` is not NULL, it gets the counters of each open handle. */
void sn_place_counters_sum(sn_place_counters *place, seen_counters *sum, seen_counters_fn each,
                           void *context);

#endif
