#include "input/records/record.h"

#include <stdlib.h>

char *record_room(record *self, size_t field, size_t size) {
    free(self->copies[field]);
    self->copies[field] = malloc(size + 1);
    self->values[field] = (seen_item){self->copies[field], size};
    if (self->copies[field] == NULL) {
        self->fault = message_of("out of memory");
    }
    return self->copies[field];
}

void record_free(record *self) {
    for (size_t i = 0; i < MAX_FIELDS; i++) {
        free(self->copies[i]);
    }
}
