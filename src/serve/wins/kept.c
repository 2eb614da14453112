#include "wins/kept.h"

#include <stdlib.h>
#include <sys/param.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    /* As long as a worker waits for its store by default. Each retry starts it again. */
    KEEP_MS = 120000,
    EXPIRY_PERIOD_MS = 1000,
    LOG_PERIOD_MS = 10000,

    /* A list that does not fit is saved at once. Large lists get less room, so that one client's
     * huge pipeline does not crowd out the wins of the others. */
    MAX_MEMORY = 128 << 20,
    MAX_MEMORY_FOR_LARGE = 112 << 20,
    LARGE_LIST = 1000,
    MEMORY_PER_SLOT = 64, /* with its share of the empty ones */
    FEWEST_SLOTS = 64
};

typedef struct kept_slot {
    XXH128_hash_t hash; /* wide enough to stand for the item */
    win_list *list;     /* NULL in an empty slot */
    win *win;
} kept_slot;

/* A win goes only to a request with the same verb, key and owner. */
static uint64_t seed_for(const kept_wins *self, verb action, seen_item key, seen_item owner) {
    uint64_t seed = XXH3_64bits_withSeed(key.data, key.size, self->seed + action);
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

/* The slot with this hash, or the empty one where it belongs. */
static kept_slot *find_slot(const kept_wins *self, XXH128_hash_t hash) {
    size_t mask = self->slot_count - 1;
    size_t at = hash.low64 & mask;
    while (self->slots[at].list != NULL && !XXH128_isEqual(self->slots[at].hash, hash)) {
        at = (at + 1) & mask;
    }
    return &self->slots[at];
}

static kept_slot *slot_of(const kept_wins *self, const win_list *list, const win *one) {
    uint64_t seed = seed_for(self, list->verb, list->key, list->owner);
    return find_slot(self, hash_item((seen_item){one->item, one->size}, list->filter.type, seed));
}

/* Later slots move back into the gap, since a search stops at the first empty one. */
static void empty_slot(kept_wins *self, const kept_slot *slot) {
    size_t mask = self->slot_count - 1;
    size_t gap = (size_t)(slot - self->slots);
    for (size_t at = (gap + 1) & mask; self->slots[at].list != NULL; at = (at + 1) & mask) {
        if (((at - self->slots[at].hash.low64) & mask) >= ((at - gap) & mask)) {
            self->slots[gap] = self->slots[at];
            gap = at;
        }
    }
    self->slots[gap].list = NULL;
    self->count--;
}

static bool reserve_slots(kept_wins *self, size_t more) {
    size_t wanted = MAX(self->slot_count, FEWEST_SLOTS);
    while (self->count + more > wanted / 4 * 3) {
        wanted *= 2;
    }
    if (wanted == self->slot_count) {
        return true;
    }
    kept_slot *fresh = calloc(wanted, sizeof *fresh);
    if (fresh == NULL) {
        return false;
    }
    kept_slot *old = self->slots;
    size_t old_count = self->slot_count;
    self->slots = fresh;
    self->slot_count = wanted;
    for (size_t i = 0; i < old_count; i++) {
        if (old[i].list != NULL) {
            *find_slot(self, old[i].hash) = old[i];
        }
    }
    free(old);
    return true;
}

static void unlink_list(kept_wins *self, win_list *list) {
    TAILQ_REMOVE(&self->lists, list, link);
    self->memory -= list->memory;
}

static void close_win(win_list *list, win *one) {
    one->state = WIN_CLOSED;
    list->open_count--;
}

static void free_if_closed(kept_wins *self, win_list *list) {
    if (list->open_count == 0) {
        unlink_list(self, list);
        free(list);
    }
}

/* Once the filter has been replaced, or its window has passed, an item that the store calls old
 * was won again by someone else. */
static bool still_holds(const win_list *list, const filter_facts *filter, uint64_t now) {
    return list->filter.id == filter->id &&
           (filter->window_ms == 0 || now - list->won_at < filter->window_ms);
}

/* A mirror finds out whether its own add won, so then the library's next answer is the true one. */
static bool library_settles(const kept_slot *slot, const filter_facts *filter) {
    return slot->win->state == WIN_UNKNOWN && filter->settles &&
           slot->list->filter.handle_number == filter->handle_number;
}

/* An item has one slot. A second win replaces the first, unless its own outcome is unknown. */
static void index_win(kept_wins *self, win_list *list, win *one) {
    uint64_t seed = seed_for(self, list->verb, list->key, list->owner);
    XXH128_hash_t hash = hash_item((seen_item){one->item, one->size}, list->filter.type, seed);
    kept_slot *slot = find_slot(self, hash);
    if (slot->list == NULL) {
        self->count++;
        self->has_news |= list->verb == VERB_ADD;
    } else if (one->state == WIN_UNKNOWN && still_holds(slot->list, &list->filter, list->won_at)) {
        close_win(list, one);
        return;
    } else {
        close_win(slot->list, slot->win);
        if (slot->list != list) {
            free_if_closed(self, slot->list);
        }
    }
    *slot = (kept_slot){.hash = hash, .list = list, .win = one};
}

void kept_add(kept_wins *self, win_list *list) {
    size_t memory =
        self->memory + list->memory + (self->count + list->open_count) * MEMORY_PER_SLOT;
    if (memory > (list->open_count > LARGE_LIST ? MAX_MEMORY_FOR_LARGE : MAX_MEMORY) ||
        !reserve_slots(self, list->open_count)) {
        saver_add(&self->saver, list);
        return;
    }
    list->asked_at = uv_now(self->loop);
    TAILQ_INSERT_TAIL(&self->lists, list, link);
    self->memory += list->memory;
    for (win *each = NULL; (each = win_list_next(list, each)) != NULL;) {
        if (each->state == WIN_UNDELIVERED || each->state == WIN_UNKNOWN) {
            index_win(self, list, each);
        }
    }
    free_if_closed(self, list);
}

void kept_add_from(kept_wins *self, const task *finished, size_t first, size_t count) {
    buffer wins = {0};
    wins_collect(&wins, finished, first, count, 0);
    win_list *list = win_list_make(&wins, finished, uv_now(self->loop));
    if (list != NULL) {
        kept_add(self, list);
    }
    if (wins.failed) {
        self->config->log("out of memory: some new items that no client was told of are lost");
    }
    buffer_free(&wins);
}

/* What the store answers when the same caller asks again for an item that it has won. */
static seen_answer repeated_answer(verb action) {
    switch (action) {
    case VERB_CLAIM:
        return SEEN_YOURS;
    case VERB_OFFER:
        return SEEN_BUSY;
    default:
        return SEEN_OLD;
    }
}

static void correct(kept_wins *self, const task *finished, kept_slot *slot, seen_answer *answer) {
    const filter_facts *filter = &finished->outcome.filter;
    verb action = finished->order.verb;
    uint64_t now = uv_now(self->loop);
    bool is_owed = *answer == repeated_answer(action) && still_holds(slot->list, filter, now);
    if (action == VERB_CHECK) {
        *answer = is_owed ? SEEN_NEW : *answer;
    } else if (is_owed || *answer == SEEN_NEW) {
        *answer = library_settles(slot, filter) ? *answer : SEEN_NEW;
        close_win(slot->list, slot->win);
        free_if_closed(self, slot->list);
        empty_slot(self, slot);
        return;
    }
    slot->list->asked_at = now;
}

void kept_correct(kept_wins *self, task *finished, size_t first, size_t count) {
    const order *asked = &finished->order;
    verb action = asked->verb == VERB_CHECK ? VERB_ADD : asked->verb;
    if (self->count == 0 || !verb_has_wins(action)) {
        return;
    }
    const seen_item *items = finished->items.data;
    seen_answer *answers = finished->answers.data;
    uint64_t seed = seed_for(self, action, asked->key, asked->owner);
    for (size_t i = first; i < first + count; i++) {
        kept_slot *slot = find_slot(self, hash_item(items[i], finished->outcome.filter.type, seed));
        if (slot->list != NULL) {
            correct(self, finished, slot, &answers[i]);
        }
    }
}

static void give_up(kept_wins *self, win_list *list) {
    for (const win *each = NULL; (each = win_list_next(list, each)) != NULL;) {
        if (each->state == WIN_UNDELIVERED || each->state == WIN_UNKNOWN) {
            empty_slot(self, slot_of(self, list, each));
        }
    }
    unlink_list(self, list);
    saver_add(&self->saver, list);
}

static void expire(kept_wins *self, uint64_t now) {
    for (win_list *each = TAILQ_FIRST(&self->lists), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (now - each->asked_at >= KEEP_MS || !still_holds(each, &each->filter, now)) {
            give_up(self, each);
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

void kept_sweep(kept_wins *self) {
    uint64_t now = uv_now(self->loop);
    if (self->has_news && now >= self->next_log_at) {
        self->config->log("no client could be told of some new items; the next add of each gets 1, "
                          "and those that nobody adds again will be saved");
        self->has_news = false;
        self->next_log_at = now + LOG_PERIOD_MS;
    }
    if (now >= self->next_expiry_at) {
        expire(self, now);
        self->next_expiry_at = now + EXPIRY_PERIOD_MS;
    }
    saver_sweep(&self->saver);
}

void kept_stop(kept_wins *self) {
    for (win_list *each = TAILQ_FIRST(&self->lists), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        saver_add(&self->saver, each);
    }
    free(self->slots);
    saver_stop(&self->saver);
}
