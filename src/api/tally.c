#include "api/tally.h"

#include "core/bytes.h"
#include "util/system.h"

enum {
    ALWAYS_TIMED = 256, /* items */
    BUSY_GAP_NS = 10000,
    SAMPLE_PERIOD = 251 /* a prime, so that no cycle of calls keeps step with it */
};

static _Thread_local struct {
    uint32_t untimed; /* small calls still to let pass */
    uint32_t period;
    uint32_t calls;
    uint64_t since_ns; /* when those began */
} sampler;

static void add(_Atomic uint64_t *counter, uint64_t amount) {
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static uint64_t get(const _Atomic uint64_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

/* The choice rests on earlier calls alone, so slow and quick ones have the same chance. */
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
    if (sn_thread_events.any) { /* of a call that is not counted */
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

/* A byte of one word for each kind of answer. */
static void count_answers(_Atomic uint64_t *counters, const seen_answer *answers, size_t count) {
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
            add(&counters[kind], sums[kind]);
        }
    }
}

static void count_time(sn_tally *tally, sn_timing timing) {
    uint64_t ns = sn_steady_ns() - timing.began_ns;
    size_t step = 0;
    while (step + 1 < SN_LATENCIES && ns > (uint64_t)1000 << step) {
        step++;
    }
    add(&tally->latency[step], timing.weight);
    add(&tally->total_ns, ns * timing.weight);
}

static void count_events(sn_tally *tally) {
    for (size_t kind = 0; kind < SN_EVENT_KINDS; kind++) {
        if (sn_thread_events.counts[kind] > 0) {
            add(&tally->events[kind], sn_thread_events.counts[kind]);
        }
    }
    sn_thread_events = (sn_events){0};
}

seen_status sn_call_end(sn_tally *tally, sn_timing timing, seen_status status, seen_verb verb,
                        const seen_answer *answers, size_t count) {
    if (count == 1) {
        add(&tally->singles[verb][answers[0]], 1);
    } else {
        add(&tally->other_calls, 1);
        count_answers(tally->answers[verb], answers, count);
    }
    if (status != SEEN_OK) {
        add(&tally->failed_calls, 1);
    }
    if (timing.weight > 0) {
        count_time(tally, timing);
    }
    if (sn_thread_events.any) {
        count_events(tally);
    }
    return status;
}

void sn_tally_add_to(const sn_tally *tally, seen_counters *sum) {
    for (size_t verb = 0; verb < SN_VERBS; verb++) {
        for (size_t kind = 0; kind < SN_ANSWERS; kind++) {
            uint64_t singles = get(&tally->singles[verb][kind]);
            sum->calls += singles;
            sum->answers[verb][kind] += singles + get(&tally->answers[verb][kind]);
        }
    }
    for (size_t step = 0; step < SN_LATENCIES; step++) {
        sum->latency[step] += get(&tally->latency[step]);
    }
    sum->calls += get(&tally->other_calls);
    sum->failed_calls += get(&tally->failed_calls);
    sum->tasks_taken += get(&tally->tasks_taken);
    sum->total_ns += get(&tally->total_ns);
    sum->plain_requests += get(&tally->events[SN_PLAIN_REQUEST]);
    sum->bulk_requests += get(&tally->events[SN_BULK_REQUEST]);
    sum->module_requests += get(&tally->events[SN_MODULE_REQUEST]);
    sum->log_requests += get(&tally->events[SN_LOG_REQUEST]);
    sum->retries += get(&tally->events[SN_RETRY]);
    sum->redirects += get(&tally->events[SN_REDIRECT]);
    sum->fallback_hits += get(&tally->events[SN_FALLBACK_HIT]);
}
