/* Counts and times the public calls; see counters.h. */
#include "api/counters.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    ALWAYS_TIMED = 256,  /* a call on at least this many items is not small */
    BUSY_GAP_NS = 10000, /* a thread is busy if its small calls come closer together than this */
    SAMPLE_PERIOD = 251  /* a prime, so that no cycle of calls keeps step with the sampling */
};

/* Chooses which of a thread's small calls are timed: all of them, or one in SAMPLE_PERIOD. */
static _Thread_local struct {
    uint32_t period;   /* one in this many is timed; 0 at first, which counts as 1 */
    uint32_t untimed;  /* how many more to let pass before the next is timed */
    uint32_t calls;    /* how many there have been since `since_ns` */
    uint64_t since_ns; /* when `period` was last chosen */
} sampler;

static void add(_Atomic uint64_t *counter, uint64_t amount) {
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static uint64_t get(const _Atomic uint64_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

/* ---- Counting a call ---- */

/* Starts timing a small call, and chooses the period anew once there have been enough calls. The
 * choice depends on earlier calls alone, so slow and quick calls are equally likely to be timed. */
static sn_timing time_small_call(void) {
    sn_timing timing = {sn_steady_ns(), sampler.period > 0 ? sampler.period : 1};
    sampler.calls += timing.weight;
    sampler.period = timing.weight;
    if (sampler.calls >= SAMPLE_PERIOD) {
        bool busy = timing.began_ns - sampler.since_ns < (uint64_t)sampler.calls * BUSY_GAP_NS;
        sampler.period = busy ? SAMPLE_PERIOD : 1;
        sampler.since_ns = timing.began_ns;
        sampler.calls = 0;
    }
    sampler.untimed = sampler.period - 1;
    return timing;
}

sn_timing sn_call_begin(size_t count) {
    if (sn_thread_events.any) { /* they are left over from a call that is not counted */
        sn_thread_events = (sn_events){0};
    }
    if (count >= ALWAYS_TIMED) {
        return (sn_timing){sn_steady_ns(), 1};
    }
    if (sampler.untimed == 0) {
        return time_small_call();
    }
    sampler.untimed--;
    return (sn_timing){0};
}

/* Adds up how often each answer was given. For speed, up to 255 answers at a time are summed in one
 * word, which has a byte for each kind of answer. */
static void count_answers(_Atomic uint64_t *by_answer, const seen_answer *answers, size_t count) {
    uint64_t sums[SN_ANSWERS] = {0};
    for (size_t done = 0; done < count;) {
        uint64_t packed = 0;
        for (size_t end = sn_min(count, done + UINT8_MAX); done < end; done++) {
            packed += (uint64_t)1 << (8 * answers[done] & 63);
        }
        for (size_t kind = 0; kind < SN_ANSWERS; kind++) {
            sums[kind] += packed >> 8 * kind & UINT8_MAX;
        }
    }
    for (size_t kind = 0; kind < SN_ANSWERS; kind++) {
        if (sums[kind] > 0) {
            add(&by_answer[kind], sums[kind]);
        }
    }
}

static void count_time(sn_counters *counters, sn_timing timing) {
    uint64_t ns = sn_steady_ns() - timing.began_ns;
    size_t step = 0;
    while (step + 1 < SN_LATENCIES && ns > (uint64_t)1000 << step) {
        step++;
    }
    add(&counters->latency[step], timing.weight);
    add(&counters->total_ns, ns * timing.weight);
}

/* Moves the events that this thread has met during the call into the handle's counters. */
static void count_events(sn_counters *counters) {
    for (size_t kind = 0; kind < SN_EVENT_KINDS; kind++) {
        if (sn_thread_events.counts[kind] > 0) {
            add(&counters->events[kind], sn_thread_events.counts[kind]);
        }
    }
    sn_thread_events = (sn_events){0};
}

seen_status sn_call_end(sn_counters *counters, sn_timing timing, seen_status status, seen_verb verb,
                        const seen_answer *answers, size_t count) {
    if (count == 1) {
        add(&counters->single_calls[verb][answers[0]], 1);
    } else {
        add(&counters->batch_calls, 1);
        count_answers(counters->batch_answers[verb], answers, count);
    }
    if (status != SEEN_OK) {
        add(&counters->failed_calls, 1);
    }
    if (timing.weight > 0) {
        count_time(counters, timing);
    }
    if (sn_thread_events.any) {
        count_events(counters);
    }
    return status;
}

/* ---- Reading the counters ---- */

void sn_counters_add_to(const sn_counters *counters, seen_counters *sum) {
    if (counters->set != NULL) {
        seen_info info = {0};
        (void)counters->set->ops->describe(counters->set, SEEN_DETAIL_CACHED, &info, NULL, NULL);
        sum->rollbacks += info.rollbacks;
    }
    if (counters->queue != NULL) {
        sum->queue_rollbacks += counters->queue->rollbacks;
        sum->offers_repeated += counters->queue->offers_repeated;
        sum->offers_lost += counters->queue->offers_lost;
        sum->given_up_for_deaths += counters->queue->given_up_for_deaths;
    }
    for (size_t verb = 0; verb < SN_VERBS; verb++) {
        for (size_t kind = 0; kind < SN_ANSWERS; kind++) {
            uint64_t singles = get(&counters->single_calls[verb][kind]);
            sum->calls += singles;
            sum->answers[verb][kind] += singles + get(&counters->batch_answers[verb][kind]);
        }
    }
    for (size_t step = 0; step < SN_LATENCIES; step++) {
        sum->latency[step] += get(&counters->latency[step]);
    }
    sum->calls += get(&counters->batch_calls);
    sum->failed_calls += get(&counters->failed_calls);
    sum->tasks_taken += get(&counters->tasks_taken);
    sum->total_ns += get(&counters->total_ns);
    sum->plain_requests += get(&counters->events[SN_PLAIN_REQUEST]);
    sum->bulk_requests += get(&counters->events[SN_BULK_REQUEST]);
    sum->module_requests += get(&counters->events[SN_MODULE_REQUEST]);
    sum->log_requests += get(&counters->events[SN_LOG_REQUEST]);
    sum->retries += get(&counters->events[SN_RETRY]);
    sum->redirects += get(&counters->events[SN_REDIRECT]);
    sum->fallback_hits += get(&counters->events[SN_FALLBACK_HIT]);
}

/* ---- The counters of a place ---- */

seen_status sn_counters_register(sn_place_counters *place, sn_counters *counters, sn_set *set,
                                 seen_item name) {
    if (name.data != NULL) {
        char *copy = malloc(name.size);
        if (copy == NULL) {
            return sn_out_of_memory();
        }
        counters->name = (seen_item){memcpy(copy, name.data, name.size), name.size};
    }
    counters->set = set;
    pthread_mutex_lock(&place->mutex);
    LIST_INSERT_HEAD(&place->open, counters, link);
    pthread_mutex_unlock(&place->mutex);
    return SEEN_OK;
}

void sn_counters_unregister(sn_place_counters *place, sn_counters *counters) {
    if (counters->set != NULL) {
        pthread_mutex_lock(&place->mutex);
        LIST_REMOVE(counters, link);
        sn_counters_add_to(counters, &place->closed);
        pthread_mutex_unlock(&place->mutex);
    }
}

void sn_place_counters_sum(sn_place_counters *place, seen_counters *sum, seen_counters_fn each,
                           void *context) {
    pthread_mutex_lock(&place->mutex);
    *sum = place->closed;
    for (sn_counters *counters = LIST_FIRST(&place->open); counters != NULL;
         counters = LIST_NEXT(counters, link)) {
        sn_counters_add_to(counters, sum);
        if (each != NULL) {
            seen_counters own = {.size = sizeof own};
            sn_counters_add_to(counters, &own);
            each(context, counters->name, &own);
        }
    }
    pthread_mutex_unlock(&place->mutex);
}
