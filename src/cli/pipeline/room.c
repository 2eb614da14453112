/* This file paces the offers to a full queue, and tells the user what the command waits for.
 *
 * While the workers are slower than the input, the queue is full again after every few lines. So a
 * wait is announced only once a minute has passed since the last wait ended. That covers the first
 * wait, a queue that fills up anew, and workers that have stopped. */
#include "pipeline/room.h"

#include <string.h>

#include "base/clock.h"
#include "base/signals.h"

enum {
    SHORTEST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500,
    QUIET_MS = 60000
};

/* Only the library's message tells the bound from a store that is full. No worker can reach a queue
 * in :memory:, so there the wait would never end. */
static bool can_get_room(const cli_filter *target, seen_status status) {
    return status == SEEN_ERR_FULL &&
           strstr(seen_last_error(), "is full, at its bound of") != NULL &&
           !cli_filter_place_is(target, SEEN_PLACE_MEMORY);
}

bool room_is_made_by_dropping(const cli_filter *target) {
    seen_terms stored = {.size = sizeof stored};
    return target->filter != NULL && seen_get_queue_policy(target->filter, &stored) == SEEN_OK &&
           stored.order == SEEN_HOTTEST;
}

uint64_t room_bound(const cli_filter *target) {
    return cli_filter_started_this_job(target) && !room_is_made_by_dropping(target)
               ? SEEN_NO_BOUND
               : target->settings->max_waiting;
}

static void announce(const cli_filter *target) {
    seen_terms stored = {.size = sizeof stored};
    (void)seen_get_queue_policy(target->filter, &stored);
    uint64_t given = target->settings->max_waiting;
    say("the queue of %s is full, at its bound of %s; waiting for a worker such as 'seen run "
        "--queue' to make room; %s",
        redacted(target->address).text,
        format_entries(given != 0 ? given : stored.max_waiting).text,
        given != 0 ? "to lift the bound, start again with --max-waiting none"
                   : "'seen queue set ADDRESS --max-waiting none' lifts the bound at once");
}

bool room_should_retry(room_wait *wait, cli_filter *target, seen_status status) {
    if (status == SEEN_OK) {
        room_end_wait(wait);
    }
    if (!can_get_room(target, status)) {
        return false;
    }
    outage_end(&target->outage);
    if (!wait->is_waiting) {
        wait->is_waiting = true;
        wait->began_ms = clock_ms();
        wait->pause_ms = SHORTEST_PAUSE_MS;
    }
    if (!wait->is_announced && clock_ms() >= wait->quiet_until_ms) {
        announce(target);
        wait->is_announced = true;
    }
    clock_pause(wait->pause_ms);
    wait->pause_ms = MIN(2 * wait->pause_ms, LONGEST_PAUSE_MS);
    return signals_received() == 0;
}

void room_end_wait(room_wait *wait) {
    if (wait->is_announced) {
        say("the queue has room after %.1f s; going on as fast as it takes the lines",
            (double)(clock_ms() - wait->began_ms) / 1000);
    }
    if (wait->is_waiting) {
        *wait = (room_wait){.quiet_until_ms = clock_ms() + QUIET_MS};
    }
}
