/* This file makes the calls of `seen offer` that are not about its lines, as offers.h describes. */
#include "pipeline/offers.h"

#include <poll.h>

#include "base/signals.h"

enum {
    IDLE_CHECK_MS = 1000
};

bool offers_await_input(caller *self, int fd) {
    struct pollfd input = {.fd = fd, .events = POLLIN};
    while (signals_received() == 0 && poll(&input, 1, IDLE_CHECK_MS) == 0) {
        if (!caller_check_offers_once(self)) {
            return false;
        }
    }
    return true;
}

/* The count is only for the summary, so it does not wait for a store that is away. */
uint64_t offers_count_dropped(caller *self) {
    if (self->target.filter == NULL || self->target.outage.ongoing) {
        return 0;
    }
    seen_queue_info info = {.size = sizeof info};
    signals_enter_call(self->abandon, self->context, CALL_GRACE_MS);
    seen_status status = seen_inspect_queue(self->target.filter, &info, NULL, NULL);
    signals_leave_call();
    return status == SEEN_OK ? info.dropped : 0;
}
