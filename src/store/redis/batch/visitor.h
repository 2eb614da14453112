/* A batch in Redis. It looks in the layers, writes what is absent to the last, and settles the
 * counts. Each of those is one round trip, however many shards and servers it touches. */
#ifndef SEEN_STORE_REDIS_BATCH_VISITOR_H
#define SEEN_STORE_REDIS_BATCH_VISITOR_H

#include "store/redis/batch/sheet.h"

enum {
    SN_FEW = 8, /* for so few items, a round trip matters more than the server's work */
    SN_LARGE_BATCH = 4096
};

typedef struct sn_visitor {
    sn_redis *redis;
    sn_visit *visit;
    bool root_due;
    uint64_t won;
    sn_task *tasks;
    size_t task_count;
    size_t task_capacity;
} sn_visitor;

/* An item that an earlier write may have added stays unknown when it is found present. */
static inline seen_answer sn_present(seen_answer before) {
    return before == SEEN_UNKNOWN ? SEEN_UNKNOWN : SEEN_OLD;
}

/* ---- tasks.c ---- */

/* NULL if out of memory. It may move the earlier tasks. */
sn_task *sn_add_task(sn_visitor *v, sn_sheet *sheet, sn_group *group, const sn_job_ops *ops);
/* As many as it takes to put all of the group's items through the step. */
seen_status sn_add_tasks(sn_visitor *v, sn_sheet *sheet, sn_group *group, const sn_step *step);
/* Runs the tasks, and notes in their groups what the shards' headers said. */
seen_status sn_run_tasks(sn_visitor *v, seen_status (*run)(sn_client *, sn_jobs));

const sn_path_ops *sn_group_path(const sn_visitor *v, const sn_sheet *sheet, const sn_group *group,
                                 bool write);
/* Whether a write needs no look first. The module minds the quota and the seal by itself. */
bool sn_writes_blind(const sn_visit *visit, const sn_path_ops *path);

/* ---- look.c and write.c ---- */

/* Answers the items that these layers have. */
seen_status sn_look(sn_visitor *v, sn_sheet *sheets, size_t count);
seen_status sn_write_absent(sn_visitor *v, sn_sheet *sheet);

#endif
