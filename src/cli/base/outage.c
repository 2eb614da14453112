#include "base/outage.h"

#include "base/clock.h"
#include "base/signals.h"
#include "base/units.h"

enum {
    PAUSE_MS = 100 /* the library backs off within each call */
};

void outage_end(outage *self) {
    if (self->ongoing) {
        say("the store is back after %.1f s", (double)(clock_ms() - self->began_ms) / 1000);
        self->ongoing = false;
    }
}

bool outage_can_wait(outage *self, const settings *given, seen_status status) {
    if (status == SEEN_OK) {
        self->reached = true;
        outage_end(self);
    }
    if (status != SEEN_ERR_UNAVAILABLE || signals_stop() != 0) {
        return false;
    }
    uint64_t limit_ms = self->reached || given->retry_at_start ? given->retry_for_ms : 0;
    if (!self->ongoing) {
        self->ongoing = true;
        self->began_ms = clock_ms();
        if (limit_ms > 0) {
            say("%s; waiting up to %s for it", seen_last_error(), format_duration(limit_ms).text);
        }
    }
    return clock_ms() - self->began_ms < limit_ms;
}

bool outage_should_retry(outage *self, const settings *given, seen_status status) {
    if (!outage_can_wait(self, given, status)) {
        return false;
    }
    clock_pause(PAUSE_MS);
    return signals_stop() == 0;
}
