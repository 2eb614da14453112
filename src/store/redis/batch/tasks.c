/* From groups of items to the client's jobs. */
#include <stdlib.h>

#include "store/redis/batch/visitor.h"

sn_task *sn_add_task(sn_visitor *v, sn_sheet *sheet, sn_group *group, const sn_job_ops *ops) {
    if (v->task_count == v->task_capacity) {
        size_t capacity = sn_max(v->task_capacity * 2, sheet->group_count);
        sn_task *tasks = realloc(v->tasks, capacity * sizeof *tasks);
        if (tasks == NULL) {
            return NULL;
        }
        v->tasks = tasks;
        v->task_capacity = capacity;
    }
    sn_task *task = &v->tasks[v->task_count++];
    *task = (sn_task){.sheet = sheet, .group = group, .first = group->first};
    sn_shard_job_init(&task->shard, ops, v->redis, sheet->layer, group->shard);
    return task;
}

seen_status sn_add_tasks(sn_visitor *v, sn_sheet *sheet, sn_group *group, const sn_step *step) {
    for (uint32_t done = 0; done < group->count;) {
        sn_task *task = sn_add_task(v, sheet, group, &step->ops);
        if (task == NULL) {
            return sn_out_of_memory();
        }
        task->first += done;
        task->count = (uint32_t)sn_min(step->max_items, group->count - done);
        task->quota = v->visit->bounded ? sn_shard_quota(sheet->layer) : UINT64_MAX;
        /* To an add, "seen" is an acknowledgement too, and may rest on bits not yet replicated. */
        task->shard.job.durable = v->visit->add && v->redis->durable;
        step->prepare(task);
        done += task->count;
    }
    return SEEN_OK;
}

seen_status sn_run_tasks(sn_visitor *v, seen_status (*run)(sn_client *, sn_jobs)) {
    if (v->task_count == 0) {
        return SEEN_OK;
    }
    sn_jobs jobs = {0};
    sn_root_check check;
    bool checking = v->root_due;
    v->root_due = false;
    if (checking) {
        sn_root_check_start(v->redis, &check, &jobs);
    }
    for (size_t i = 0; i < v->task_count; i++) {
        sn_jobs_push(&jobs, &v->tasks[i].shard.job);
    }
    seen_status status = run(v->redis->client, jobs);
    for (size_t i = 0; i < v->task_count; i++) {
        const sn_task *task = &v->tasks[i];
        sn_shard_remove_stub(&task->shard);
        if (task->shard.job.refused) {
            sn_path_refused(v->redis, task);
            task->group->refused = true;
        } else if (task->shard.job.done) {
            task->group->counted = true;
            task->group->stored = task->shard.count;
            task->group->sealed |= task->shard.sealed;
        }
    }
    sn_marks marks;
    return status == SEEN_OK && checking ? sn_root_check_finish(v->redis, &check, &marks) : status;
}

const sn_path_ops *sn_group_path(const sn_visitor *v, const sn_sheet *sheet, const sn_group *group,
                                 bool write) {
    return group->refused ? &sn_plain_path
                          : sn_choose_path(v->redis, sheet->layer, group->shard, group->count,
                                           write, group->looked);
}

bool sn_writes_blind(const sn_visit *visit, const sn_path_ops *path) {
    if (path == &sn_module_path) {
        return visit->layer_count == 1 || visit->count > SN_FEW;
    }
    return path == &sn_bulk_path && !visit->bounded;
}
