/* What one handle's calls have done. A small call may take 100 ns, so it costs one atomic addition,
 * and is timed only while such calls are few. */
#ifndef SEEN_API_TALLY_H
#define SEEN_API_TALLY_H

#include <stdatomic.h>

#include "seen.h"
#include "util/events.h"

enum {
    SN_VERBS = SEEN_VERB_DONE + 1,
    SN_ANSWERS = SEEN_YOURS + 1,
    SN_LATENCIES = sizeof((seen_counters){0}).latency / sizeof(uint64_t)
};

/* Start it zeroed. */
typedef struct sn_tally {
    _Atomic uint64_t singles[SN_VERBS][SN_ANSWERS]; /* each is a call and its one answer */
    _Atomic uint64_t answers[SN_VERBS][SN_ANSWERS];
    _Atomic uint64_t other_calls;
    _Atomic uint64_t failed_calls;
    _Atomic uint64_t tasks_taken;
    _Atomic uint64_t latency[SN_LATENCIES];
    _Atomic uint64_t total_ns;
    _Atomic uint64_t events[SN_EVENT_KINDS];
} sn_tally;

typedef struct sn_timing {
    uint64_t began_ns;
    uint32_t weight; /* the calls that this one stands for; 0 if it is not timed */
} sn_timing;

sn_timing sn_call_begin(size_t count);

/* Returns `status`. */
seen_status sn_call_end(sn_tally *tally, sn_timing timing, seen_status status, seen_verb verb,
                        const seen_answer *answers, size_t count);

void sn_tally_add_to(const sn_tally *tally, seen_counters *sum);

#endif
