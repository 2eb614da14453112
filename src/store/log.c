/* Pages of a log's entries, which every store fills in the same way; see log.h. */
#include "store/log.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

seen_status sn_log_page_push(sn_log_page *page, uint64_t number, const void *bytes, size_t size) {
    if (page->count == page->room) {
        size_t room = sn_max(2 * page->room, 16);
        sn_log_entry *entries = realloc(page->entries, room * sizeof *entries);
        if (entries == NULL) {
            return sn_out_of_memory();
        }
        page->entries = entries;
        page->room = room;
    }
    if (page->capacity - page->size <= size) {
        size_t capacity = 2 * (page->size + size) + 1;
        uint8_t *grown = realloc(page->bytes, capacity);
        if (grown == NULL) {
            return sn_out_of_memory();
        }
        page->bytes = grown;
        page->capacity = capacity;
    }
    memcpy(page->bytes + page->size, bytes, size);
    page->entries[page->count++] = (sn_log_entry){number, page->size, size};
    page->size += size;
    return SEEN_OK;
}

void sn_log_page_free(sn_log_page *page) {
    free(page->entries);
    free(page->bytes);
    *page = (sn_log_page){0};
}
