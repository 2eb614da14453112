/* This file makes the calls of `seen offer` that are not about its lines, as offers.h describes. */
#include "pipeline/offers.h"

#include <poll.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    IDLE_CHECK_MS = 1000
};

/* The count is only for a message, so this does not wait for a store that is away. */
static uint64_t read_drops(caller *self, drop_watch *drops) {
    if (self->target.filter == NULL || self->target.outage.ongoing) {
        return 0;
    }
    seen_queue_info info = {.size = sizeof info};
    signals_enter_call(self->abandon, self->context, CALL_GRACE_MS);
    seen_status status = seen_inspect_queue(self->target.filter, &info, NULL, NULL);
    signals_leave_call();
    drops->next_look_ms = clock_ms() + IDLE_CHECK_MS;
    if (status != SEEN_OK) {
        return 0;
    }
    if (!drops->has_total || info.dropped < drops->first_total) { /* a clear zeroes the total */
        drops->first_total = drops->has_total ? 0 : info.dropped;
        drops->has_total = true;
    }
    return info.dropped - drops->first_total;
}

drop_watch offers_watch_drops(caller *self, bool has_summary) {
    drop_watch drops = {.owes_notice = !has_summary && !self->target.settings->quiet};
    if (has_summary || drops.owes_notice || cli_filter_started_this_job(&self->target)) {
        (void)read_drops(self, &drops);
    }
    return drops;
}

uint64_t offers_count_dropped(caller *self, drop_watch *drops) {
    uint64_t dropped = room_is_made_by_dropping(&self->target) ? read_drops(self, drops) : 0;
    if (dropped > 0 && drops->owes_notice) {
        say("the queue of %s is full, and drops its coldest entries: %s so far; 'seen queue' keeps "
            "the count",
            redacted(self->target.address).text, format_count(dropped).text);
        drops->owes_notice = false;
    }
    return dropped;
}

bool offers_await_input(caller *self, drop_watch *drops, int fd) {
    struct pollfd input = {.fd = fd, .events = POLLIN};
    do {
        if (drops->owes_notice && clock_ms() >= drops->next_look_ms) {
            (void)offers_count_dropped(self, drops);
        }
        if (signals_received() != 0 || poll(&input, 1, IDLE_CHECK_MS) != 0) {
            return true;
        }
    } while (caller_check_offers_once(self));
    return false;
}
