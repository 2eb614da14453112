/* Waiting for a store that is unavailable. A store that has never answered may be a mistyped
 * address, so it is waited for only if --retry-for was given. */
#ifndef SEEN_CLI_BASE_OUTAGE_H
#define SEEN_CLI_BASE_OUTAGE_H

#include "base/settings.h"

/* Start it zeroed. */
typedef struct outage {
    bool reached; /* the store has answered once, so its address is right */
    bool ongoing;
    uint64_t began_ms;
} outage;

/* Call with the status of each library call, straight after it. Returns true, after a pause, if
 * that call should be made again. Says when a wait begins, and when an outage ends. */
bool outage_should_retry(outage *self, const settings *given, seen_status status);

/* The same without the pause, for a caller that has other work to do. */
bool outage_can_wait(outage *self, const settings *given, seen_status status);

/* Says that the store is back, if it was away. */
void outage_end(outage *self);

#endif
