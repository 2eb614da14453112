/* What happens deep inside a call, for its counters. A call runs on its caller's thread from top to
 * bottom, so each thread keeps a tally, and the layers between need know nothing of it. */
#ifndef SEEN_UTIL_EVENTS_H
#define SEEN_UTIL_EVENTS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum sn_event {
    SN_PLAIN_REQUEST,
    SN_BULK_REQUEST,
    SN_MODULE_REQUEST,
    SN_LOG_REQUEST,
    SN_RETRY,
    SN_REDIRECT,
    SN_FALLBACK_HIT,
    SN_EVENT_KINDS
} sn_event;

typedef struct sn_events {
    bool any;
    uint64_t counts[SN_EVENT_KINDS];
} sn_events;

extern _Thread_local sn_events sn_thread_events;

static inline void sn_note(sn_event event, uint64_t count) {
    sn_thread_events.any = true;
    sn_thread_events.counts[event] += count;
}

#endif
