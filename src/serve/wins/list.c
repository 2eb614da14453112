#include "wins/list.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static size_t stride(size_t item_size) {
    return roundup(sizeof(win) + item_size, alignof(win));
}

void wins_collect(buffer *wins, const task *finished, size_t first, size_t count,
                  size_t reply_end) {
    const seen_item *items = finished->items.data;
    const seen_answer *answers = finished->answers.data;
    if (!verb_has_wins(finished->order.verb)) {
        return;
    }
    for (size_t i = first; i < first + count; i++) {
        bool wanted = answers[i] == SEEN_NEW || answers[i] == SEEN_UNKNOWN;
        win *fresh = wanted ? buffer_extend(wins, stride(items[i].size)) : NULL;
        if (fresh != NULL) {
            *fresh = (win){.size = (uint32_t)items[i].size,
                           .reply_end = reply_end & 0x3FFFFFFF,
                           .state = answers[i] == SEEN_NEW ? WIN_UNDELIVERED : WIN_UNKNOWN};
            memcpy(fresh->item, items[i].data, items[i].size);
        }
    }
}

win_list *win_list_make(buffer *wins, const task *finished, uint64_t now) {
    const order *asked = &finished->order;
    size_t size = wins->size;
    size_t memory = sizeof(win_list) + size + asked->key.size + asked->owner.size;
    win_list *self = size > 0 ? malloc(memory) : NULL;
    wins->failed |= size > 0 && self == NULL;
    wins->size = 0;
    if (self == NULL) {
        return NULL;
    }
    *self = (win_list){.memory = memory,
                       .verb = asked->verb,
                       .key = asked->key,
                       .owner = asked->owner,
                       .filter = finished->outcome.filter,
                       .won_at = now,
                       .asked_at = now,
                       .size = size};
    char *end = mempcpy(self->wins, wins->data, size);
    move_item(&self->key, &end);
    move_item(&self->owner, &end);
    for (const win *each = NULL; (each = win_list_next(self, each)) != NULL;) {
        self->open_count++;
    }
    return self;
}

win *win_list_next(win_list *self, const win *previous) {
    size_t at = previous != NULL
                    ? (size_t)((const char *)previous - self->wins) + stride(previous->size)
                    : 0;
    return at < self->size ? (win *)(self->wins + at) : NULL;
}

uint64_t win_end(const win_list *list, const win *one) {
    return MAX(list->replies_start + one->reply_end, list->transaction_end);
}

uint64_t win_list_end(const win_list *self) {
    return MAX(self->replies_end, self->transaction_end);
}

void win_lists_free(win_lists *lists) {
    for (win_list *each = TAILQ_FIRST(lists), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        free(each);
    }
    TAILQ_INIT(lists);
}
