/* This file starts a session, and measures and frees its memory. */
#include "commands/session.h"

#include <stdlib.h>

/* Expands to an initializer with the address of each of a session's buffers, and then NULL. It is a
 * macro so that it serves a const session too. */
#define BUFFERS_OF(self)                                                                           \
    {                                                                                              \
        &(self)->name, &(self)->received.bytes, &(self)->request.storage, &(self)->out.bytes,      \
            &(self)->transaction.queued.bytes, &(self)->transaction.running.bytes,                 \
            &(self)->operation.batch.items, &(self)->operation.batch.payloads,                     \
            &(self)->operation.batch.tokens, &(self)->operation.batch.answers,                     \
            &(self)->operation.names, &(self)->pending_replies, &(self)->keys_left,                \
            &(self)->new_wins.wins, NULL                                                           \
    }

void session_start(session *self, const serve_config *config, uv_loop_t *loop, statistics *counts,
                   kept_wins *kept) {
    *self = (session){.config = config,
                      .loop = loop,
                      .statistics = counts,
                      .kept = kept,
                      .id = ++counts->connections,
                      .is_authenticated = config->password == NULL};
    TAILQ_INIT(&self->wins);
}

void session_set_operation(session *self, arguments asked, result_handler *on_result) {
    self->operation.arguments = asked;
    self->on_result = on_result;
}

void session_remove_wins(session *self, win_list *list) {
    TAILQ_REMOVE(&self->wins, list, link);
    self->wins_memory -= list->memory;
}

size_t session_memory(const session *self) {
    const buffer *all[] = BUFFERS_OF(self);
    size_t total = self->wins_memory;
    for (const buffer **each = all; *each != NULL; each++) {
        total += (*each)->capacity;
    }
    return total;
}

void session_trim(session *self) {
    if (!transaction_has_commands_left(&self->transaction)) {
        self->transaction.running.bytes.size = self->transaction.running.used = 0;
    }
    self->request.storage.size = 0;
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        if ((*each)->size == 0 && !(*each)->failed) { /* freeing would forget a failure */
            buffer_free(*each);
        }
    }
}

void session_free(session *self) {
    free(self->operation.taken.tasks);
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        buffer_free(*each);
    }
}
