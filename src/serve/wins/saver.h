/* Writes the items that were won for nobody to files, where the operator can find them. */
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
    win_lists writing; /* a thread of libuv's pool has these while `is_writing` */
} saver;

void saver_start(saver *self, const serve_config *config, uv_loop_t *loop);

/* Takes the list over. Only an add's wins are saved: after any other command, the store itself
 * still holds the work as a lease or an entry of the queue. */
void saver_add(saver *self, win_list *list);

/* Call a few times a second. */
void saver_sweep(saver *self);

/* Saves what is left. Call it once the loop has ended. */
void saver_stop(saver *self);

#endif
