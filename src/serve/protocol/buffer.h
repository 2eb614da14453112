/* A growing array of bytes, or of any one type. Zeroed, it is empty. */
#ifndef SEEN_SERVE_PROTOCOL_BUFFER_H
#define SEEN_SERVE_PROTOCOL_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct buffer {
    void *data;
    size_t size; /* in bytes */
    size_t capacity;
    bool failed; /* memory once ran out, so something is missing */
} buffer;

/* Makes room for `more` bytes, and returns where they go, or NULL. */
void *buffer_reserve(buffer *self, size_t more);

/* The same, and counts them in. */
void *buffer_extend(buffer *self, size_t more);

void buffer_append(buffer *self, const void *data, size_t size);
void buffer_swap(buffer *a, buffer *b);
void buffer_free(buffer *self);

#endif
