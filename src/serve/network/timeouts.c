/* This file holds the clients' time limits.
 *
 * A client library that times out by itself drops its connection, and cannot tell its caller what
 * happened. So the server answers first: after `max_wait_ms`, which is shorter than any library's
 * default timeout, a request gets an error that says to send it again. */
#include "network/timeouts.h"

#include <sys/param.h>

enum {
    /* A large operation, and any operation that waits behind it, gets longer than `max_wait_ms`. */
    ITEMS_PER_EXTRA_MS = 100,
    /* go-redis has one deadline, of 3 s or more, for all the replies to a pipeline. */
    PIPELINE_EXTRA_MS = 1000,
    TRANSACTION_EXTRA_MS = 250,
    GIVEN_UP_TICKS = 3,

    FIRST_COMMAND_MS = 10000,
    STALL_MS = 60000,
    STALL_WHILE_STOPPING_MS = 5000,
    LINGER_MS = 500
};

/* ---- A client that waits for the store ---- */

/* Returns the time by which the whole pipeline needs its replies, or UINT64_MAX if the client's
 * library has no such limit. */
static uint64_t pipeline_deadline(const client *self) {
    if (self->session.library != LIBRARY_GO_REDIS) {
        return UINT64_MAX;
    }
    return self->pipeline.sent_at + self->all->config->max_wait_ms + PIPELINE_EXTRA_MS;
}

void set_operation_deadline(client *self) {
    size_t items = submission_pending_items(self->submission);
    uint64_t wait_ms = self->all->config->max_wait_ms + items / ITEMS_PER_EXTRA_MS;
    self->deadline = MIN(client_now(self) + wait_ms, pipeline_deadline(self));
}

bool has_pipeline_timed_out(const client *self) {
    return self->pipeline.has_timed_out || client_now(self) >= pipeline_deadline(self);
}

bool is_transaction_held_too_long(const client *self) {
    const transaction *running = &self->session.transaction;
    uint64_t max_hold_ms = self->all->config->max_wait_ms + TRANSACTION_EXTRA_MS;
    return running->state == TRANSACTION_HELD &&
           client_now(self) - running->began_at >= max_hold_ms;
}

/* When a transaction can be held no longer, this is its last chance to fail as a whole. So its
 * present operation then times out early if it looks stuck, having used half of its time. */
bool has_operation_timed_out(const client *self) {
    uint64_t early_ms = is_transaction_held_too_long(self) ? self->all->config->max_wait_ms / 2 : 0;
    return client_now(self) + early_ms >= self->deadline;
}

/* A client that simply has no more to send closes its sending half at once. A client that closes it
 * several ticks later has given up. Ticks are counted instead of time, because a busy server may
 * read a prompt close long after the client sent it. */
bool has_client_given_up(const client *self) {
    return self->silent_ticks >= GIVEN_UP_TICKS;
}

/* ---- A client that the server waits for ---- */

bool is_first_command_overdue(const client *self) {
    return !self->session.has_run_command &&
           client_now(self) - self->connected_at >= FIRST_COMMAND_MS;
}

/* Returns whether the server holds memory or a socket only because the client has yet to finish a
 * request or a large transaction, to read its replies, or to close. */
static bool is_waiting_for_client(const client *self) {
    return self->is_lingering || self->session.received.bytes.size > 0 || self->sending.size > 0 ||
           self->session.transaction.queued.bytes.size > SMALL_SHARE;
}

bool has_connection_timed_out(client *self) {
    uint64_t quiet_ms = client_now(self) - self->active_at;
    if (self->is_lingering && !delivery_is_pending(&self->delivery, &self->session)) {
        return self->input == INPUT_ENDED || quiet_ms >= LINGER_MS;
    }
    if (!self->session.is_authenticated && !self->session.has_run_command) {
        return is_first_command_overdue(self);
    }
    /* A client that is merely idle may stay for ever. */
    return is_waiting_for_client(self) &&
           quiet_ms >= (self->all->is_stopping ? STALL_WHILE_STOPPING_MS : STALL_MS);
}
