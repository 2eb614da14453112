/* This file decides which clients may connect and stay, and does the periodic work for each. */
#include "network/clients.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_COMMAND_MS = 10000,
    STALL_MS = 60000,
    STALL_WHILE_STOPPING_MS = 5000,
    LINGER_MS = 500,
    TRIM_AFTER_IDLE_MS = 1000
};

void clients_start(clients *self, const serve_config *config, scheduler *filters,
                   statistics *counts) {
    *self = (clients){.config = config, .scheduler = filters, .statistics = counts};
    TAILQ_INIT(&self->list);
}

/* ---- How long the server waits for a client ---- */

/* Returns whether the client has been connected for long without running any command. */
static bool is_first_command_overdue(const client *self) {
    return !self->session.has_run_command &&
           client_now(self) - self->connected_at >= FIRST_COMMAND_MS;
}

/* Returns whether the server holds memory or a socket only because the client has yet to finish a
 * request or a large transaction, to read its replies, or to close. */
static bool is_waiting_for_client(const client *self) {
    return self->is_lingering || self->session.received.bytes.size > 0 || self->sending.size > 0 ||
           self->session.transaction.queued.bytes.size > SMALL_SHARE;
}

/* Returns whether a client that waits for no operation should now be closed. */
static bool has_connection_timed_out(client *self) {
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

/* ---- Accepting ---- */

/* Closes the oldest connection that is lingering, has not logged in, or is overdue with its first
 * command, so that such connections cannot lock real clients out. Returns whether it closed any. */
static bool evict_one(clients *self) {
    client *each = NULL;
    TAILQ_FOREACH(each, &self->list, link) {
        if (each->is_lingering || !each->session.is_authenticated ||
            is_first_command_overdue(each)) {
            connection_close(each);
            return true;
        }
    }
    return false;
}

void clients_accept(clients *self, uv_stream_t *listener) {
    client *added = calloc(1, sizeof *added);
    if (added == NULL) { /* libuv reports no further connection until this one is accepted */
        self->config->log("out of memory: no more clients can connect");
        return;
    }
    bool has_room = self->statistics->clients < self->config->max_clients || evict_one(self);
    if (!connection_accept(added, self, listener)) {
        connection_close(added);
    } else if (!has_room) {
        static char refusal[] = "-ERR max number of clients reached\r\n";
        uv_try_write(&added->socket.stream, &(uv_buf_t){.base = refusal, .len = strlen(refusal)},
                     1);
        connection_close(added);
    } else {
        connection_advance(added);
    }
}

/* ---- Periodic work ---- */

static void tick_client(client *self) {
    uint64_t now = client_now(self);
    size_t wins_memory_before = self->session.wins_memory;
    delivery_free_read_wins(&self->delivery, &self->session, now, memory_is_tight(self->all));
    bool has_freed_wins = self->session.wins_memory < wins_memory_before;
    if (has_freed_wins) {
        memory_update(self);
    }
    if (self->submission != NULL) {
        connection_tick_waiting(self);
    } else if (self->need == NEED_OUTPUT && has_freed_wins) {
        connection_advance(self); /* the memory of its wins may be what held its requests up */
    } else if (has_connection_timed_out(self)) {
        connection_close(self);
    } else if (self->need == NEED_INPUT && now - self->active_at >= TRIM_AFTER_IDLE_MS) {
        memory_trim(self);
    }
}

void clients_tick(clients *self) {
    for (client *each = TAILQ_FIRST(&self->list), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        tick_client(each);
    }
}

void clients_stop(clients *self) {
    self->is_stopping = true;
    for (client *each = TAILQ_FIRST(&self->list), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        each->session.is_ending = true;
        each->active_at = client_now(each);
        if (!each->is_lingering) {
            connection_advance(each);
        }
    }
}
