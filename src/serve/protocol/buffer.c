/* This file implements growing arrays, and stacks of names in them. */
#include "protocol/buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MIN_CAPACITY = 256
};

void *buffer_reserve(buffer *self, size_t more) {
    if (self->data == NULL || more > self->capacity - self->size) {
        size_t needed = self->size + more;
        bool overflows = needed < more;
        size_t capacity = MAX(needed, self->data != NULL ? 2 * self->capacity : MIN_CAPACITY);
        void *data = overflows ? NULL : realloc(self->data, capacity);
        if (data == NULL) {
            self->failed = true;
            return NULL;
        }
        self->data = data;
        self->capacity = capacity;
    }
    return (char *)self->data + self->size;
}

void buffer_append(buffer *self, const void *data, size_t size) {
    void *room = buffer_extend(self, size);
    if (room != NULL && size > 0) {
        memcpy(room, data, size);
    }
}

void buffer_swap(buffer *a, buffer *b) {
    buffer old_a = *a;
    *a = *b;
    *b = old_a;
}

void buffer_free(buffer *self) {
    free(self->data);
    *self = (buffer){0};
}

/* A name is stored as its bytes and then its size, so that it can be read from the end. */
int names_push(void *stack, const seen_item *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size = names[i].size;
        char *room = buffer_extend(stack, size + sizeof size);
        if (room == NULL) {
            return 1;
        }
        memcpy(room, names[i].data, size);
        memcpy(room + size, &size, sizeof size);
    }
    return 0;
}

seen_item names_pop(buffer *stack) {
    const char *bytes = stack->data;
    size_t size;
    memcpy(&size, bytes + stack->size - sizeof size, sizeof size);
    stack->size -= size + sizeof size;
    return (seen_item){bytes + stack->size, size};
}
