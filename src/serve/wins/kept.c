/* This file holds the kept wins, and finds them by their items. A win is *owed* while it is
 * WIN_UNDELIVERED or WIN_UNKNOWN, and only owed wins are in the index. A WIN_UNCONFIRMED win may
 * have been read, so it is never given again; it stays in its list until the list is saved. */
#include "wins/kept.h"

#include <stdlib.h>
#include <sys/param.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    /* A win is kept as long as a worker waits for its store by default. Each request for an item of
     * its list starts this time again. */
    KEEP_MS = 120000,
    EXPIRY_PERIOD_MS = 1000,
    LOG_PERIOD_MS = 10000,

    /* A list that does not fit in memory is saved at once. Large lists get less room, so that one
     * client's huge pipeline does not crowd out the wins of the other clients. */
    MAX_MEMORY = 128 << 20,
    MAX_MEMORY_FOR_LARGE_LISTS = 112 << 20,
    LARGE_LIST_WINS = 1000,
    INDEX_MEMORY_PER_WIN = 64, /* a slot, and its share of the empty slots */
    MIN_SLOTS = 64
};

/* ---- The index ---- */

typedef struct kept_slot {
    XXH128_hash_t hash; /* so wide that the items themselves need not be compared */
    win_list *list;     /* NULL in an empty slot */
    win *win;
} kept_slot;

/* A win goes only to a request with the same verb, key and owner, so these seed the item's hash. */
static uint64_t seed_for(const kept_wins *self, seen_verb verb, seen_item key, seen_item owner) {
    uint64_t seed = XXH3_64bits_withSeed(key.data, key.size, self->seed + verb);
    return owner.size > 0 ? XXH3_64bits_withSeed(owner.data, owner.size, seed) : seed;
}

/* All spellings of one infohash get the same hash, as they do in the filter. */
static XXH128_hash_t hash_item(seen_item item, uint32_t type, uint64_t seed) {
    uint8_t infohash[20];
    if (type == SEEN_TYPE_INFOHASH && item.size != sizeof infohash &&
        seen_parse_infohash(item.data, item.size, infohash) == SEEN_OK) {
        return XXH3_128bits_withSeed(infohash, sizeof infohash, seed);
    }
    return XXH3_128bits_withSeed(item.data, item.size, seed);
}

static XXH128_hash_t hash_win(const kept_wins *self, const win_list *list, const win *one) {
    uint64_t seed = seed_for(self, list->verb, list->key, list->owner);
    return hash_item((seen_item){one->item, one->size}, list->filter.type, seed);
}

/* Returns the slot that has this hash, or else the empty slot where the hash belongs. */
static kept_slot *find_slot(const kept_wins *self, XXH128_hash_t hash) {
    size_t mask = self->slot_count - 1;
    size_t at = hash.low64 & mask;
    while (self->slots[at].list != NULL && !XXH128_isEqual(self->slots[at].hash, hash)) {
        at = (at + 1) & mask;
    }
    return &self->slots[at];
}

/* Empties a slot. A search stops at the first empty slot, so each later slot whose search would
 * cross the gap is moved back into the gap. */
static void remove_slot(kept_wins *self, const kept_slot *slot) {
    size_t mask = self->slot_count - 1;
    size_t gap = (size_t)(slot - self->slots);
    for (size_t at = (gap + 1) & mask; self->slots[at].list != NULL; at = (at + 1) & mask) {
        size_t distance_from_home = (at - self->slots[at].hash.low64) & mask;
        size_t distance_from_gap = (at - gap) & mask;
        if (distance_from_home >= distance_from_gap) {
            self->slots[gap] = self->slots[at];
            gap = at;
        }
    }
    self->slots[gap].list = NULL;
    self->count--;
}

/* Grows the index so that it is at most three quarters full with `more` further wins. Returns false
 * if memory ran out. */
static bool reserve_slots(kept_wins *self, size_t more) {
    size_t wanted = MAX(self->slot_count, MIN_SLOTS);
    while (self->count + more > wanted / 4 * 3) {
        wanted *= 2;
    }
    if (wanted == self->slot_count) {
        return true;
    }
    kept_slot *larger = calloc(wanted, sizeof *larger);
    if (larger == NULL) {
        return false;
    }
    kept_slot *old = self->slots;
    size_t old_count = self->slot_count;
    self->slots = larger;
    self->slot_count = wanted;
    for (size_t i = 0; i < old_count; i++) {
        if (old[i].list != NULL) {
            *find_slot(self, old[i].hash) = old[i];
        }
    }
    free(old);
    return true;
}

/* ---- Keeping wins ---- */

static bool is_owed(const win *one) {
    return one->state == WIN_UNDELIVERED || one->state == WIN_UNKNOWN;
}

/* Returns whether the list's wins still hold in `filter` at the time `now`. Once the filter has
 * been replaced, or its window has passed, an item that the store calls old was won by someone
 * else. */
static bool is_still_valid(const win_list *list, const filter_identity *filter, uint64_t now) {
    return list->filter.id == filter->id &&
           (filter->window_ms == 0 || now - list->won_at < filter->window_ms);
}

static void unlink_list(kept_wins *self, win_list *list) {
    TAILQ_REMOVE(&self->lists, list, link);
    self->lists_memory -= list->memory;
}

static void free_if_all_closed(kept_wins *self, win_list *list) {
    if (list->open_count == 0) {
        unlink_list(self, list);
        free(list);
    }
}

/* Enters a win in the index. An item has only one slot, so if the item has a kept win already, one
 * of the two is closed: the new win if its outcome is unknown and the older win is still valid, and
 * otherwise the older win. */
static void index_win(kept_wins *self, win_list *list, win *added) {
    XXH128_hash_t hash = hash_win(self, list, added);
    kept_slot *slot = find_slot(self, hash);
    if (slot->list == NULL) {
        self->count++;
        self->has_unlogged |= list->verb == SEEN_VERB_ADD;
    } else if (added->state == WIN_UNKNOWN &&
               is_still_valid(slot->list, &list->filter, list->won_at)) {
        win_close(list, added);
        return;
    } else {
        win_close(slot->list, slot->win);
        if (slot->list != list) {
            free_if_all_closed(self, slot->list);
        }
    }
    *slot = (kept_slot){.hash = hash, .list = list, .win = added};
}

static bool fits_in_memory(const kept_wins *self, const win_list *list) {
    size_t index_memory = (self->count + list->open_count) * INDEX_MEMORY_PER_WIN;
    size_t limit = list->open_count > LARGE_LIST_WINS ? MAX_MEMORY_FOR_LARGE_LISTS : MAX_MEMORY;
    return self->lists_memory + list->memory + index_memory <= limit;
}

void kept_add(kept_wins *self, win_list *list) {
    if (!fits_in_memory(self, list) || !reserve_slots(self, list->open_count)) {
        saver_add(&self->saver, list);
        return;
    }
    list->asked_at = uv_now(self->loop);
    list->kept_ns = uv_hrtime();
    TAILQ_INSERT_TAIL(&self->lists, list, link);
    self->lists_memory += list->memory;
    for (win *each = win_list_first(list); each != NULL; each = win_list_next(list, each)) {
        if (is_owed(each)) {
            index_win(self, list, each);
        }
    }
    free_if_all_closed(self, list);
}

void kept_add_from(kept_wins *self, const operation *finished, size_t first, size_t count) {
    win_collector collected = {0};
    wins_collect(&collected, finished, first, count, 0);
    win_list *list = win_list_make(&collected, finished, uv_now(self->loop));
    if (list != NULL) {
        kept_add(self, list);
    }
    if (collected.wins.failed) {
        self->config->log("out of memory: some new items that no client was told of are lost");
    }
    buffer_free(&collected.wins);
}

/* ---- Giving wins to later requests ---- */

/* Returns what the store answers when a caller repeats a request for an item that it has won. */
static seen_answer answer_to_repeat(seen_verb verb) {
    switch (verb) {
    case SEEN_VERB_CLAIM:
        return SEEN_YOURS;
    case SEEN_VERB_OFFER:
        return SEEN_BUSY;
    default:
        return SEEN_OLD;
    }
}

/* A handle with SEEN_INFO_SETTLES finds out whether its own unanswered add won. So if the unknown
 * win came from the handle that is open now, the library's new answer is the true one. That does
 * not hold for an offer, which writes to the queue and not to the filter. */
static bool is_settled_by_library(const kept_slot *slot, const filter_identity *filter) {
    return slot->win->state == WIN_UNKNOWN && filter->settles &&
           slot->list->verb != SEEN_VERB_OFFER &&
           slot->list->filter.handle_number == filter->handle_number;
}

static void drop_win(kept_wins *self, const kept_slot *slot) {
    win_close(slot->list, slot->win);
    free_if_all_closed(self, slot->list);
    remove_slot(self, slot);
}

/* Corrects the store's answer for the item whose kept win is in `slot`. */
static void correct_answer(kept_wins *self, const operation *finished, kept_slot *slot,
                           seen_answer *answer) {
    const filter_identity *filter = &finished->outcome.filter;
    seen_verb verb = finished->arguments.verb;
    uint64_t now = uv_now(self->loop);
    bool hides_win = *answer == answer_to_repeat(verb) && is_still_valid(slot->list, filter, now);
    if (verb != SEEN_VERB_CHECK && (hides_win || *answer == SEEN_NEW)) {
        /* This request gets the win, or has won the item afresh, so nothing more is owed. */
        if (!is_settled_by_library(slot, filter)) {
            *answer = SEEN_NEW;
        }
        drop_win(self, slot);
        return;
    }
    if (hides_win) { /* only a check comes here, and it leaves the win in the index */
        *answer = SEEN_NEW;
    }
    slot->list->asked_at = now;
}

void kept_correct_answers(kept_wins *self, operation *finished, size_t first, size_t count) {
    const arguments *asked = &finished->arguments;
    seen_verb winning_verb = asked->verb == SEEN_VERB_CHECK ? SEEN_VERB_ADD : asked->verb;
    if (self->count == 0 || !verb_has_wins(winning_verb)) {
        return;
    }
    const seen_item *items = finished->batch.items.data;
    seen_answer *answers = finished->batch.answers.data;
    uint64_t seed = seed_for(self, winning_verb, asked->key, asked->owner);
    for (size_t i = first; i < first + count; i++) {
        kept_slot *slot = find_slot(self, hash_item(items[i], finished->outcome.filter.type, seed));
        if (slot->list != NULL) {
            correct_answer(self, finished, slot, &answers[i]);
        }
    }
}

void kept_drop_forgotten(kept_wins *self, const operation *finished, uint64_t began_ns) {
    const seen_item *items = finished->batch.items.data;
    const seen_answer *answers = finished->batch.answers.data;
    uint64_t seed = seed_for(self, SEEN_VERB_ADD, finished->arguments.key, (seen_item){0});
    for (size_t i = 0; i < item_batch_count(&finished->batch) && self->count > 0; i++) {
        kept_slot *slot = find_slot(self, hash_item(items[i], finished->outcome.filter.type, seed));
        if (answers[i] == SEEN_OLD && slot->list != NULL && slot->list->kept_ns < began_ns) {
            drop_win(self, slot);
        }
    }
}

/* ---- Saving the wins that nobody asks for ---- */

static void hand_to_saver(kept_wins *self, win_list *list) {
    for (const win *each = win_list_first(list); each != NULL; each = win_list_next(list, each)) {
        if (is_owed(each)) {
            remove_slot(self, find_slot(self, hash_win(self, list, each)));
        }
    }
    unlink_list(self, list);
    saver_add(&self->saver, list);
}

/* Saves each list that nobody has asked about for KEEP_MS, or whose filter's window has passed. */
static void save_expired(kept_wins *self, uint64_t now) {
    for (win_list *each = TAILQ_FIRST(&self->lists), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (now - each->asked_at >= KEEP_MS || !is_still_valid(each, &each->filter, now)) {
            hand_to_saver(self, each);
        }
    }
    if (self->count == 0) {
        free(self->slots);
        self->slots = NULL;
        self->slot_count = 0;
    }
}

void kept_start(kept_wins *self, const serve_config *config, uv_loop_t *loop) {
    *self = (kept_wins){.config = config, .loop = loop, .seed = uv_hrtime()};
    TAILQ_INIT(&self->lists);
    saver_start(&self->saver, config, loop);
}

void kept_tick(kept_wins *self) {
    uint64_t now = uv_now(self->loop);
    if (self->has_unlogged && now >= self->next_log_at) {
        self->config->log("no client could be told of some new items; the next add of each gets 1, "
                          "and those that nobody adds again will be saved");
        self->has_unlogged = false;
        self->next_log_at = now + LOG_PERIOD_MS;
    }
    if (now >= self->next_expiry_at) {
        save_expired(self, now);
        self->next_expiry_at = now + EXPIRY_PERIOD_MS;
    }
    saver_tick(&self->saver);
}

void kept_stop(kept_wins *self) {
    for (win_list *each = TAILQ_FIRST(&self->lists), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        saver_add(&self->saver, each);
    }
    free(self->slots);
    saver_stop(&self->saver);
}
