/* Builds the turns of turn.h from fcntl locks on the filter's file, which the kernel drops when
 * their holder dies.
 *
 * A writer that waits holds a shared lock on one byte, its ticket, whose offset is the time when it
 * came. It is first in line once no lock is left on an earlier ticket. The writer whose turn it is
 * holds an exclusive lock from HOLDER_BYTE. The length of that lock differs from turn to turn, so
 * those who wait can tell a line that moves from a holder that is stuck.
 *
 * Writers poll, because a blocking wait could be given a deadline only by a signal. */
#include "queue/sqlite/turn.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    HOLDER_BYTE = 2, /* store/file/mapping.c locks the bytes before it */
    HOLDER_BYTES = 1 << 20,
    FIRST_TICKET = HOLDER_BYTE + HOLDER_BYTES,
    FIRST_PAUSE_US = 20,
    MAX_PAUSE_US = 500,
    /* To hand the turn over costs as much as ten small transactions. So a writer that has waited
     * may go on for this long, whenever it finds the turn free. */
    SLICE_NS = 4000000,
    /* A writer that leaves its turn unused for so many of another's polls is taken to be stopped,
     * and loses its place in the line. */
    STALLED_POLLS = 50
};

static void close_file(void *context) {
    sn_turn *turn = context;
    (void)close(turn->fd);
    turn->is_open = false;
}

bool sn_turn_open(sn_turn *turn, const char *filter_path) {
    if (!turn->is_open) {
        turn->fd = open(filter_path, O_RDWR | O_CLOEXEC);
        turn->is_open = turn->fd >= 0;
        if (turn->is_open) {
            sn_fork_hook_add(&turn->fork_hook, close_file, turn);
        }
    }
    return turn->is_open;
}

void sn_turn_close(sn_turn *turn) {
    if (turn->is_open) {
        sn_fork_hook_remove(&turn->fork_hook);
        close_file(turn);
    }
}

/* Locks or unlocks a range without waiting. Returns false if another's lock is in the way. Any
 * other failure passes for success, since it costs only fairness. */
static bool set_lock(const sn_turn *turn, short type, uint64_t start, uint64_t size) {
    struct flock range = {.l_type = type, .l_start = (off_t)start, .l_len = (off_t)size};
    return fcntl(turn->fd, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* Returns the end of another writer's lock on the bytes from `start` up to `end`, or else 0. */
static uint64_t find_lock(const sn_turn *turn, uint64_t start, uint64_t end) {
    struct flock range = {
        .l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)(end - start)};
    bool found =
        start < end && fcntl(turn->fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
    return found ? (uint64_t)(range.l_start + range.l_len) : 0;
}

static bool try_to_hold(const sn_turn *turn) {
    return set_lock(turn, F_WRLCK, HOLDER_BYTE, 1 + sn_steady_ns() % HOLDER_BYTES);
}

static bool wait_in_line(sn_turn *turn, uint64_t ticket, uint32_t timeout_ms) {
    uint64_t last_holder = 0;
    uint64_t held_since = 0;
    unsigned unused_polls = 0;
    for (uint64_t pause_us = FIRST_PAUSE_US;; pause_us = sn_min(2 * pause_us, MAX_PAUSE_US)) {
        uint64_t ahead = find_lock(turn, sn_max(FIRST_TICKET, turn->stalled_ticket + 1), ticket);
        if (ahead == 0 && try_to_hold(turn)) {
            return true;
        }
        uint64_t holder = find_lock(turn, HOLDER_BYTE, HOLDER_BYTE + 1);
        unused_polls = holder == 0 ? unused_polls + 1 : 0;
        if (unused_polls >= STALLED_POLLS && ahead != 0) {
            turn->stalled_ticket = sn_min(ahead, ticket) - 1;
        }
        if (holder == 0 || holder != last_holder) {
            last_holder = holder;
            held_since = sn_steady_ms();
        } else if (sn_steady_ms() >= held_since + timeout_ms) {
            return false;
        }
        sn_sleep_us(pause_us);
    }
}

bool sn_turn_take(sn_turn *turn, uint32_t timeout_ms) {
    uint64_t now = sn_steady_ns();
    if (!turn->is_open || (now < turn->slice_end_ns && try_to_hold(turn))) {
        return true;
    }
    uint64_t ticket = FIRST_TICKET + now;
    (void)set_lock(turn, F_RDLCK, ticket, 1);
    bool is_held = wait_in_line(turn, ticket, timeout_ms);
    (void)set_lock(turn, F_UNLCK, ticket, 1);
    turn->slice_end_ns = is_held ? sn_steady_ns() + SLICE_NS : 0;
    return is_held;
}

void sn_turn_give(sn_turn *turn) {
    if (turn->is_open) {
        (void)set_lock(turn, F_UNLCK, HOLDER_BYTE, HOLDER_BYTES);
    }
}
