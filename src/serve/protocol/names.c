#include "protocol/names.h"

#include <string.h>

int names_append(void *names, const seen_item *more, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char *room = buffer_extend(names, more[i].size + sizeof more[i].size);
        if (room == NULL) {
            return 1;
        }
        memcpy(mempcpy(room, more[i].data, more[i].size), &more[i].size, sizeof more[i].size);
    }
    return 0;
}

seen_item names_before(const buffer *names, size_t *end) {
    const char *bytes = names->data;
    size_t size;
    memcpy(&size, bytes + *end - sizeof size, sizeof size);
    *end -= size + sizeof size;
    return (seen_item){bytes + *end, size};
}
