/* Which tasks each worker in this process holds, so that a suspect can be a worker's only task.
 *
 * The backend asks one worker at a time to *make room*. That worker gets no tasks until it has
 * ended those that it holds, and then takes suspects, one by one. If it has not ended them within a
 * lease's time, it goes back to work for as long, and the next time it waits twice as long.
 *
 * This is kept for the whole process, over all its handles and filters, since a process dies as a
 * whole. */
#ifndef SEEN_QUEUE_WORKERS_H
#define SEEN_QUEUE_WORKERS_H

#include "queue/backend.h"

/* Who is taking. */
typedef struct sn_taker {
    const void *handle;
    uint64_t filter_id;
    seen_type type;  /* of the filter's items */
    uint64_t worker; /* as in seen_terms */
} sn_taker;

/* Sets `take->mode` and `*may_take`. If the worker may take, sn_workers_end_take must follow. Until
 * then the take counts as a task that the worker holds. */
seen_status sn_workers_begin_take(sn_taker taker, sn_take *take, bool *may_take);

/* Notes the tasks that the worker has got. Returns whether its next take will be of another kind,
 * and so may find a task where this take found none. */
bool sn_workers_end_take(sn_taker taker, const sn_take *take, const seen_task *tasks, size_t count,
                         uint64_t lease_ms);

/* The task is held for so much longer, by whichever worker has it. With 0, it has ended. A task
 * with no token stands for any task of its item. */
void sn_workers_hold_for(sn_taker taker, const seen_task *task, uint64_t lease_ms);

/* Forgets all that was taken through a handle. */
void sn_workers_forget_handle(const void *handle);

#endif
