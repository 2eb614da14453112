/* This file decides which clients may connect, and does the periodic work for each client. */
#include "network/clients.h"

#include <stdlib.h>
#include <string.h>

#include "commands/transaction.h"
#include "network/connection.h"
#include "network/memory.h"
#include "network/timeouts.h"

enum {
    TRIM_AFTER_IDLE_MS = 1000
};

void clients_start(clients *self, const serve_config *config, scheduler *filters,
                   statistics *counts) {
    *self = (clients){.config = config, .scheduler = filters, .statistics = counts};
    TAILQ_INIT(&self->list);
}

/* ---- Accepting ---- */

/* Closes the oldest connection that is doing no work for a proven client, so that such connections
 * cannot lock real clients out. Returns false if there is no such connection. */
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

/* Looks after a client that waits for an operation. */
static void tick_waiting_client(client *self) {
    self->silent_ticks++;
    /* Creating a filter or loading its mirror can take long on a healthy store, and no item has
     * been sent to the store yet, so that time does not count. */
    if (submission_is_preparing(self->submission)) {
        set_operation_deadline(self);
    }
    if (has_operation_timed_out(self)) {
        connection_stop_waiting(self);
        connection_advance(self);
    } else if (is_transaction_held_too_long(self)) {
        transaction_stop_holding(&self->session.transaction);
        connection_advance(self);
    }
}

static void tick_client(client *self) {
    uint64_t now = client_now(self);
    size_t wins_memory_before = self->session.wins_memory;
    delivery_free_read_wins(&self->delivery, &self->session, now, memory_is_tight(self->all));
    bool has_freed_wins = self->session.wins_memory < wins_memory_before;
    if (has_freed_wins) {
        memory_update(self);
    }
    if (self->submission != NULL) {
        tick_waiting_client(self);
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
