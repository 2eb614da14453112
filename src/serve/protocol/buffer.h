/* A buffer is a growing array of bytes, or of any one type. A zeroed buffer is empty.
 *
 * If memory runs out, the buffer sets `failed` and stays as it was. So a caller may append many
 * times, and check for failure once at the end. */
#ifndef SEEN_SERVE_PROTOCOL_BUFFER_H
#define SEEN_SERVE_PROTOCOL_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

#include "seen.h"

typedef struct buffer {
    void *data;
    size_t size; /* in bytes */
    size_t capacity;
    bool failed;
} buffer;

/* Makes room for `more` bytes at the end, without changing the size. Returns the address of that
 * room, or NULL if memory ran out. */
void *buffer_reserve(buffer *self, size_t more);

/* Does what buffer_reserve does, and adds `more` to the size. It runs for each item's reply and for
 * each win, so it is inline, and makes no call while the buffer has room. */
static inline void *buffer_extend(buffer *self, size_t more) {
    bool has_room = self->data != NULL && more <= self->capacity - self->size;
    void *room = has_room ? (char *)self->data + self->size : buffer_reserve(self, more);
    if (room != NULL) {
        self->size += more;
    }
    return room;
}

void buffer_append(buffer *self, const void *data, size_t size);
void buffer_swap(buffer *a, buffer *b);
void buffer_free(buffer *self);

/* ---- A buffer as a stack of filters' names ---- */

/* Pushes a copy of each name onto the buffer `stack`. This is a seen_page_fn, so it returns nonzero
 * to cancel a listing if memory runs out. */
int names_push(void *stack, const seen_item *names, size_t count);

/* Pops the last name. Its bytes stay valid until the buffer is pushed onto or freed. */
seen_item names_pop(buffer *stack);

#endif
