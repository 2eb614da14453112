/* Counts events that happen deep inside a library call, such as retries, for seen_get_counters().
 *
 * A call runs on its caller's thread from top to bottom. So the lower layers count into a variable
 * of the thread, and the API layer adds those counts to the handle's when the call ends. The layers
 * in between need not pass anything along. */
#ifndef SEEN_UTIL_EVENTS_H
#define SEEN_UTIL_EVENTS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum sn_event {
    SN_PLAIN_REQUEST, /* this and the next three are requests to Redis, by the path that
                       * they took */
    SN_BULK_REQUEST,
    SN_MODULE_REQUEST,
    SN_LOG_REQUEST,
    SN_RETRY,
    SN_REDIRECT,
    SN_FALLBACK_HIT, /* an item that only the fallback knew */
    SN_EVENT_KINDS
} sn_event;

typedef struct sn_events {
    bool any; /* some count is not 0, which saves most calls from looking at them all */
    uint64_t counts[SN_EVENT_KINDS];
} sn_events;

extern _Thread_local sn_events sn_thread_events;

static inline void sn_count_event(sn_event event, uint64_t count) {
    sn_thread_events.any = true;
    sn_thread_events.counts[event] += count;
}

#endif
