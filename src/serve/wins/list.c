/* This file packs the wins of an operation into a list, and steps through such lists. */
#include "wins/list.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    REPLY_END_MASK = (1 << 30) - 1
};

/* Returns the room that a win takes up, with its item and its padding. */
static size_t packed_size(size_t item_size) {
    return roundup(sizeof(win) + item_size, alignof(win));
}

void wins_collect(win_collector *self, const operation *finished, size_t first, size_t count,
                  size_t reply_end) {
    const seen_item *items = finished->batch.items.data;
    const seen_answer *answers = finished->batch.answers.data;
    if (!verb_has_wins(finished->arguments.verb)) {
        return;
    }
    for (size_t i = first; i < first + count; i++) {
        if (answers[i] != SEEN_NEW && answers[i] != SEEN_UNKNOWN) {
            continue;
        }
        win *added = buffer_extend(&self->wins, packed_size(items[i].size));
        if (added != NULL) {
            *added = (win){.size = (uint32_t)items[i].size,
                           .reply_end = reply_end & REPLY_END_MASK,
                           .state = answers[i] == SEEN_NEW ? WIN_UNDELIVERED : WIN_UNKNOWN};
            memcpy(added->item, items[i].data, items[i].size);
            self->count++;
        }
    }
}

win_list *win_list_make(win_collector *collected, const operation *finished, uint64_t now) {
    const arguments *asked = &finished->arguments;
    size_t wins_size = collected->wins.size;
    size_t count = collected->count;
    collected->wins.size = collected->count = 0;
    if (count == 0) {
        return NULL;
    }
    size_t memory = sizeof(win_list) + wins_size + asked->key.size + asked->owner.size;
    win_list *self = malloc(memory);
    if (self == NULL) {
        collected->wins.failed = true;
        return NULL;
    }
    *self = (win_list){.memory = memory,
                       .open_count = count,
                       .verb = asked->verb,
                       .key = asked->key,
                       .owner = asked->owner,
                       .filter = finished->outcome.filter,
                       .won_at = now,
                       .asked_at = now,
                       .wins_size = wins_size};
    char *room = mempcpy(self->wins, collected->wins.data, wins_size);
    item_move_to(&self->key, &room);
    item_move_to(&self->owner, &room);
    return self;
}

win *win_list_first(win_list *self) {
    return (win *)self->wins; /* a list is never empty */
}

win *win_list_next(win_list *self, const win *previous) {
    size_t offset = (size_t)((const char *)previous - self->wins) + packed_size(previous->size);
    return offset < self->wins_size ? (win *)(self->wins + offset) : NULL;
}

void win_close(win_list *list, win *told) {
    told->state = WIN_CLOSED;
    list->open_count--;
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
