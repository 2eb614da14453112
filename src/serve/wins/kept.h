/* Kept wins are the wins that reached no client. The store now calls their items old, so a client
 * that sent its command again would be told 0, and nobody would fetch those items. The server
 * therefore gives each kept win, once, to the next request for its item. The wins that nobody asks
 * for are saved to a file. Only the event loop's thread may call these functions. */
#ifndef SEEN_SERVE_WINS_KEPT_H
#define SEEN_SERVE_WINS_KEPT_H

#include "wins/saver.h"

typedef struct kept_wins {
    const serve_config *config;
    uv_loop_t *loop;
    saver saver;
    win_lists lists;
    size_t lists_memory;
    uint64_t next_expiry_at;

    /* The index is a hash table with linear probing. It has a slot for each win that is owed. */
    struct kept_slot *slots;
    size_t slot_count; /* 0, or a power of two */
    size_t count;      /* of the slots in use */
    uint64_t seed;

    bool has_unlogged; /* an add's win has been kept since the last line in the log */
    uint64_t next_log_at;
} kept_wins;

void kept_start(kept_wins *self, const serve_config *config, uv_loop_t *loop);

/* Keeps the list's wins, and takes ownership of the list. */
void kept_add(kept_wins *self, win_list *list);

/* Keeps the wins among the operation's `count` items from index `first`. */
void kept_add_from(kept_wins *self, const operation *finished, size_t first, size_t count);

/* Corrects the answers of the operation's `count` items from index `first`. An item with a kept win
 * gets SEEN_NEW, and the win is then no longer kept. A check gets SEEN_NEW too, but it leaves the
 * win for the add that should follow. */
void kept_correct_answers(kept_wins *self, operation *finished, size_t first, size_t count);

/* Drops the kept wins of the items that a forget has made new again: whoever adds such an item next
 * wins it in the store. A win that was kept after the forget began may be of that later add, so it
 * stays. `began_ns` is by uv_hrtime. */
void kept_drop_forgotten(kept_wins *self, const operation *finished, uint64_t began_ns);

/* Saves the wins that have waited too long. Call it a few times a second. */
void kept_tick(kept_wins *self);

/* Saves all the wins that are left. Call it once the event loop has ended. */
void kept_stop(kept_wins *self);

#endif
