/* The saver writes the wins that no client will get to text files, one item to a line, so that the
 * operator can have those items fetched. It writes in the background. */
#ifndef SEEN_SERVE_WINS_SAVER_H
#define SEEN_SERVE_WINS_SAVER_H

#include <uv.h>

#include "serve.h"
#include "wins/list.h"

typedef struct saver {
    const serve_config *config;
    uv_loop_t *loop;
    win_lists waiting;
    size_t waiting_memory;
    uint64_t next_save_at;

    bool is_writing;
    uv_work_t work;
    win_lists writing; /* belongs to a thread of libuv's pool while `is_writing` */
} saver;

void saver_start(saver *self, const serve_config *config, uv_loop_t *loop);

/* Takes ownership of the list. Only an add's wins are saved: after any other verb the store itself
 * still holds the work, as a lease or as an entry of the queue. */
void saver_add(saver *self, win_list *list);

/* Starts a save if one is due. Call it a few times a second. */
void saver_tick(saver *self);

/* Saves what is left, on the calling thread. Call it once the event loop has ended. */
void saver_stop(saver *self);

#endif
