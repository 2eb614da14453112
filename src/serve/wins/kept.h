/* The wins that reached no client. The store now calls those items old, so a client that sends its
 * command again would be told 0, and nobody would fetch them. Each is therefore given, once, to the
 * next request for that item. Those that nobody asks for are saved to a file. */
#ifndef SEEN_SERVE_WINS_KEPT_H
#define SEEN_SERVE_WINS_KEPT_H

#include "wins/saver.h"

typedef struct kept_wins {
    const serve_config *config;
    uv_loop_t *loop;
    saver saver;
    win_lists lists;
    size_t memory;
    uint64_t next_expiry_at;

    /* A hash table with linear probing, which has a slot for each win that is not closed. */
    struct kept_slot *slots;
    size_t slot_count; /* 0, or a power of two */
    size_t count;
    uint64_t seed;

    bool has_news; /* an add's win was kept since the last line in the log */
    uint64_t next_log_at;
} kept_wins;

void kept_start(kept_wins *self, const serve_config *config, uv_loop_t *loop);

/* Takes the list over. */
void kept_add(kept_wins *self, win_list *list);

/* Keeps the wins among `count` of the task's items, from `first`. */
void kept_add_from(kept_wins *self, const task *finished, size_t first, size_t count);

/* Corrects the answers for those items. An add takes each kept win and gets SEEN_NEW. A check gets
 * SEEN_NEW too, but leaves the win for the add that should follow. */
void kept_correct(kept_wins *self, task *finished, size_t first, size_t count);

/* Call a few times a second. */
void kept_sweep(kept_wins *self);

/* Saves all that it holds. Call it once the loop has ended. */
void kept_stop(kept_wins *self);

#endif
