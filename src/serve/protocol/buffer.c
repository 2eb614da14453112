#include "protocol/buffer.h"

#include <stdlib.h>
#include <string.h>

enum {
    SMALLEST = 256
};

void *buffer_reserve(buffer *self, size_t more) {
    if (self->data == NULL || more > self->capacity - self->size) {
        size_t needed = self->size + more;
        size_t doubled = self->data != NULL ? 2 * self->capacity : SMALLEST;
        size_t capacity = needed > doubled ? needed : doubled;
        void *data = needed >= more ? realloc(self->data, capacity) : NULL;
        if (data == NULL) {
            self->failed = true;
            return NULL;
        }
        self->data = data;
        self->capacity = capacity;
    }
    return (char *)self->data + self->size;
}

void *buffer_extend(buffer *self, size_t more) {
    void *room = buffer_reserve(self, more);
    if (room != NULL) {
        self->size += more;
    }
    return room;
}

void buffer_append(buffer *self, const void *data, size_t size) {
    void *room = buffer_extend(self, size);
    if (room != NULL && size > 0) {
        memcpy(room, data, size);
    }
}

void buffer_swap(buffer *a, buffer *b) {
    buffer kept = *a;
    *a = *b;
    *b = kept;
}

void buffer_free(buffer *self) {
    free(self->data);
    *self = (buffer){0};
}
