/* A batch in Redis. It looks in the layers, writes what is absent to the last, and settles the
 * counts. Each of those is one round trip, however many shards and servers it touches. */
#include <stdlib.h>

#include "store/redis/sheet.h"
#include "util/system.h"

enum {
    /* Up to this many lookups go to all layers at once. More go layer by layer, each sparing the
     * next. */
    AT_ONCE = 1 << 15,
    /* For so few items, a look that may save a round trip is worth its cost. */
    FEW = 8,
    /* A write this small against a shard's room need not reserve: so many can race before it
     * overfills. */
    RACERS = 64,
    /* In a Cluster, checking the root with every batch would make a hot spot of its server. */
    ROOT_PERIOD_MS = 100,
    MODULE_PERIOD_MS = 2000,
    LARGE_BATCH = 4096
};

typedef struct visitor {
    sn_redis *redis;
    sn_visit *visit;
    bool root_due;
    uint64_t won;
    sn_task *tasks;
    size_t task_count;
    size_t task_capacity;
} visitor;

static sn_task *add_task(visitor *v, sn_sheet *sheet, sn_group *group, const sn_job_ops *ops) {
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

static seen_status add_tasks(visitor *v, sn_sheet *sheet, sn_group *group, const sn_step *step) {
    for (uint32_t done = 0; done < group->count;) {
        sn_task *task = add_task(v, sheet, group, &step->ops);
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

static seen_status run_tasks(visitor *v, seen_status (*run)(sn_client *, sn_jobs)) {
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
            sn_way_refused(v->redis, task);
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

/* An item that an earlier write may have added stays unknown when it is found present. */
static seen_answer present(seen_answer before) {
    return before == SEEN_UNKNOWN ? SEEN_UNKNOWN : SEEN_OLD;
}

/* Keeps the items that still need an answer, and, after a look, only the absent ones. */
static void compact(const visitor *v, sn_sheet *sheet, sn_group *group) {
    uint32_t kept = group->first;
    for (uint32_t i = group->first; i < group->first + group->count; i++) {
        seen_answer answer = v->visit->answers[sheet->origins[i]];
        if ((answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN) &&
            (!group->looked || sheet->absent[i])) {
            sheet->hashes[kept] = sheet->hashes[i];
            sheet->origins[kept] = sheet->origins[i];
            sheet->absent[kept] = 1;
            sheet->lanes[kept++] = group->looked && group->way == &sn_plain_way
                                       ? sheet->lanes[i]
                                       : sn_all_lanes(sheet->layer);
        }
    }
    group->count = kept - group->first;
}

static const sn_way *choose(const visitor *v, const sn_sheet *sheet, const sn_group *group,
                            bool write) {
    return group->refused ? &sn_plain_way
                          : sn_choose_way(v->redis, sheet->layer, group->shard, group->count, write,
                                          group->looked);
}

/* Whether a group's write needs no look first. The module minds the quota and the seal by itself.
 */
static bool writes_blind(const sn_visit *visit, const sn_way *way) {
    if (way == &sn_module_way) {
        return visit->layer_count == 1 || visit->count > FEW;
    }
    return way == &sn_bulk_way && !visit->bounded;
}

static seen_status plan_looks(visitor *v, sn_sheet *sheet) {
    const sn_visit *visit = v->visit;
    bool to_write = visit->add && sheet->layer == &visit->layers[visit->layer_count - 1];
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (!group->looked && group->count > 0 &&
            !(to_write && writes_blind(visit, choose(v, sheet, group, true)))) {
            group->way = choose(v, sheet, group, false);
            group->looked = true;
            SN_TRY(add_tasks(v, sheet, group, &group->way->look));
        }
    }
    return SEEN_OK;
}

static seen_status look(visitor *v, sn_sheet *sheets, size_t count) {
    for (bool again = true; again;) {
        v->task_count = 0;
        for (size_t s = 0; s < count; s++) {
            SN_TRY(plan_looks(v, &sheets[s]));
        }
        seen_status status = run_tasks(v, sn_client_run);
        again = false;
        for (size_t t = 0; t < v->task_count; t++) {
            const sn_task *task = &v->tasks[t];
            bool done = task->shard.job.done;
            for (uint32_t i = task->first; done && i < task->first + task->count; i++) {
                seen_answer *answer = &v->visit->answers[task->sheet->origins[i]];
                *answer = task->sheet->absent[i] ? *answer : present(*answer);
            }
            task->group->looked &= done;
            again |= !done;
        }
        SN_TRY(status);
    }
    return SEEN_OK;
}

/* ---- The count ---- */

static void encode_change(sn_job *job, sn_writer *writer) {
    sn_task *task = (sn_task *)job;
    sn_key key;
    sn_shard_job_key(&task->shard, &key);
    sn_write_count_change(writer, &key, job->doubt ? 0 : task->change, 0);
}

static seen_status decode_change(sn_job *job, const sn_reply *reply) {
    sn_shard_job *shard = (sn_shard_job *)job;
    seen_status status = sn_shard_take_counted(shard, reply, 0);
    shard->stub = status == SEEN_ERR_LOST && reply->type == SN_ARRAY && reply[1].integer == 0;
    return status;
}

static seen_status add_change(visitor *v, sn_sheet *sheet, sn_group *group, int64_t change) {
    static const sn_job_ops operations = {encode_change, decode_change};
    sn_task *task = add_task(v, sheet, group, &operations);
    if (task == NULL) {
        return sn_out_of_memory();
    }
    task->change = change;
    return SEEN_OK;
}

/* Cuts each group to its shard's room. The items that are cut are left for the next visit. */
static seen_status reserve(visitor *v, sn_sheet *sheet) {
    uint64_t quota = sn_shard_quota(sheet->layer);
    v->task_count = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->count == 0 || group->way == &sn_module_way || group->reserved) {
            continue;
        }
        uint64_t room = quota - sn_min(quota, group->stored);
        v->visit->full |= room == 0;
        group->count = (uint32_t)sn_min(group->count, room);
        if (group->count > 1 && (uint64_t)group->count * RACERS > room) {
            SN_TRY(add_change(v, sheet, group, group->count));
        }
    }
    seen_status status = run_tasks(v, sn_client_run);
    for (size_t t = 0; t < v->task_count; t++) {
        sn_group *group = v->tasks[t].group;
        if (v->tasks[t].shard.job.done) {
            group->reserved = true;
            group->owed -= group->count;
            uint64_t excess = group->stored - sn_min(group->stored, quota);
            group->count -= (uint32_t)sn_min(group->count, excess);
        }
    }
    return status;
}

/* A count that stays a little off costs no answer, so a failure here is not the batch's. */
static void settle(visitor *v, sn_sheet *sheet, bool in_trouble) {
    v->task_count = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        if (sheet->groups[g].owed != 0) {
            (void)add_change(v, sheet, &sheet->groups[g], sheet->groups[g].owed);
        }
    }
    (void)run_tasks(v, in_trouble ? sn_client_try : sn_client_run);
}

/* ---- Writing ---- */

static void commit_write(visitor *v, const sn_task *task) {
    const sn_job *job = &task->shard.job;
    const sn_sheet *sheet = task->sheet;
    seen_answer *answers = v->visit->answers;
    for (uint32_t i = 0; job->doubt && i < task->count; i++) {
        answers[sheet->origins[task->first + i]] = SEEN_UNKNOWN;
    }
    if (!job->done) {
        return;
    }
    const uint8_t *absent = sheet->absent + task->first;
    const uint32_t *origins = sheet->origins + task->first;
    const seen_answer winner = task->shard.sealed ? SN_LATE : SEEN_NEW;
    uint32_t won = 0;
    for (uint32_t i = 0, written = task->written; i < written; i++) {
        won += absent[i];
        answers[origins[i]] = absent[i] ? winner : present(answers[origins[i]]);
    }
    for (uint32_t i = task->written; i < task->count; i++) {
        v->visit->full |= absent[i] && !task->shard.sealed;
        answers[origins[i]] = absent[i] ? answers[origins[i]] : present(answers[origins[i]]);
    }
    /* Items that an attempt in doubt may have added keep their reservation. */
    task->group->owed +=
        (job->doubt && task->group->reserved ? task->count : won) - (int64_t)task->charged;
    v->won += won;
}

static seen_status write_once(visitor *v, sn_sheet *sheet, bool *again) {
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->looked || v->visit->layer_count > 1) {
            compact(v, sheet, group);
        }
        group->count = group->sealed ? 0 : group->count;
        group->way = choose(v, sheet, group, true);
        /* What the server offers may have changed since the looks were planned. */
        if (group->count > 0 && !group->looked && !writes_blind(v->visit, group->way)) {
            group->refused = *again = true;
        }
    }
    if (*again) {
        return SEEN_OK;
    }
    if (v->visit->bounded) {
        SN_TRY(reserve(v, sheet));
    }
    v->task_count = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        SN_TRY(add_tasks(v, sheet, &sheet->groups[g], &sheet->groups[g].way->write));
    }
    seen_status status = run_tasks(v, sn_client_run);
    for (size_t t = 0; t < v->task_count; t++) {
        commit_write(v, &v->tasks[t]);
    }
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->refused && group->way != &sn_plain_way) {
            group->looked = false;
            compact(v, sheet, group);
            *again = true;
        } else {
            group->count = 0;
        }
    }
    return status;
}

static seen_status write_absent(visitor *v, sn_sheet *sheet) {
    sn_failure failure = {0};
    for (bool again = true; again && failure.status == SEEN_OK;) {
        again = false;
        sn_failure_keep(&failure, write_once(v, sheet, &again));
        if (again && failure.status == SEEN_OK) {
            sn_failure_keep(&failure, look(v, sheet, 1));
        }
    }
    settle(v, sheet, failure.status != SEEN_OK);
    if (v->visit->count >= LARGE_BATCH && failure.status == SEEN_OK) {
        v->redis->new_share = (uint32_t)(v->won * 256 / v->visit->count);
    }
    return sn_failure_restore(&failure);
}

static seen_status finish_in_last(visitor *v, sn_sheet *sheet) {
    sn_visit *visit = v->visit;
    seen_status status = SEEN_OK;
    if (visit->add) {
        status = write_absent(v, sheet);
    }
    for (size_t i = 0; !visit->add && i < visit->count; i++) {
        visit->answers[i] = visit->answers[i] == SEEN_SKIPPED ? SEEN_NEW : visit->answers[i];
    }
    for (size_t g = 0; g < sheet->group_count; g++) {
        const sn_group *group = &sheet->groups[g];
        visit->stale |= group->sealed;
        visit->counted_shards += group->counted;
        visit->counted_items += group->stored;
    }
    return status;
}

static seen_status visit_layers(visitor *v, size_t first, size_t count) {
    sn_sheet sheets[SN_MAX_LAYERS];
    size_t filled = 0;
    seen_status status = SEEN_OK;
    for (; filled < count && status == SEEN_OK; filled++) {
        status =
            sn_sheet_fill(v->redis, &sheets[filled], &v->visit->layers[first + filled], v->visit);
    }
    if (status == SEEN_OK) {
        status = look(v, sheets, count);
    }
    if (status == SEEN_OK && count > 0 && first + count == v->visit->layer_count) {
        status = finish_in_last(v, &sheets[count - 1]);
    }
    while (filled > 0) {
        sn_sheet_free(v->redis, &sheets[--filled]);
    }
    return status;
}

static bool root_check_due(sn_redis *redis) {
    if (!sn_client_is_cluster(redis->client)) {
        return true;
    }
    uint64_t now = sn_steady_ms();
    bool due = now >= redis->root_checked_at + ROOT_PERIOD_MS;
    if (due) {
        redis->root_checked_at = now;
    }
    return due;
}

seen_status sn_redis_visit(sn_store *store, sn_visit *visit) {
    sn_redis *redis = sn_redis_of(store);
    visitor v = {.redis = redis, .visit = visit, .root_due = root_check_due(redis)};
    sn_probe_module(redis, visit->count > FEW ? MODULE_PERIOD_MS : 30 * MODULE_PERIOD_MS);
    /* Only a worker that writes much could outrun the replicas, so only it asks about them. */
    if (visit->add &&
        atomic_fetch_add(&redis->unprobed_items, visit->count) + visit->count >= LARGE_BATCH) {
        redis->unprobed_items = 0;
        sn_probe_load(redis);
    }
    size_t last = visit->layer_count - 1;
    size_t first_at_once = visit->count * visit->layer_count <= AT_ONCE ? 0 : last;
    seen_status status = SEEN_OK;
    for (size_t layer = first_at_once; layer-- > 0 && status == SEEN_OK;) {
        status = visit_layers(&v, layer, 1);
    }
    if (status == SEEN_OK) {
        status = visit_layers(&v, first_at_once, last + 1 - first_at_once);
    }
    if (status != SEEN_OK) {
        redis->root_checked_at = 0;
    }
    free(v.tasks);
    return status;
}
