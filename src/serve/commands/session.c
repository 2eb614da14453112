#include "commands/session.h"

#include <stdlib.h>

#define BUFFERS_OF(self)                                                                           \
    {                                                                                              \
        &(self)->received.bytes, &(self)->out.bytes, &(self)->request.storage,                     \
            &(self)->task.items, &(self)->task.answers, &(self)->task.details, &(self)->parts,     \
            &(self)->keys, &(self)->task.names, &(self)->name, &(self)->transaction.queued.bytes,  \
            &(self)->transaction.running.bytes, &(self)->new_wins, NULL                            \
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
    if (!is_executing(self)) {
        self->transaction.running.bytes.size = self->transaction.running.used = 0;
    }
    self->request.storage.size = 0;
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        if ((*each)->size == 0 && !(*each)->failed) {
            buffer_free(*each);
        }
    }
}

void session_free(session *self) {
    free(self->task.taken.attempts);
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        buffer_free(*each);
    }
}
