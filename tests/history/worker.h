/* What a worker's calls on items (worker.c), its calls on tasks (tasks.c) and its checkpoints
 * (checkpoints.c) share. */
#ifndef WORKER_H
#define WORKER_H

#include <stdbool.h>

#include "history.h"

enum {
    LARGEST_TAKE = 16
};

extern board *shared;
extern seen_filter *filter;
extern const seen_terms terms;

void require(bool holds, const char *what);
uint32_t below(uint64_t bound);
void rest(void);

call begin_call(verb what);
void end_call(call *c, seen_status status);
/* Lets the call be logged again, without reporting a rollback twice. */
static inline void forget_reports(call *c) {
    c->rollbacks = 0;
    c->queue_rollbacks = c->offers_repeated = 0;
    c->offers_lost = 0;
}
/* `given` is padded to 8 bytes. */
void log_call(const call *c, const seen_answer *given);

bool is_trap_at(trap_point step);
/* If the test has set a trap at this step, the worker sends itself that signal. */
void spring_trap(trap_point step);

/* Takes tasks, perhaps extends them, and then finishes, fails, puts back or abandons them. */
void work_on_tasks(void);
/* Works until no entry is waiting or running, and logs the entries that are left. */
void drain_queue(void);

#endif
