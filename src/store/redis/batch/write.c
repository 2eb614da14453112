/* The rest of an add: room in each shard, the writes, and the counts. */
#include "store/redis/batch/visitor.h"

/* A write of this small a share of a shard's room need not reserve: it takes that many racing
 * writes to overfill it. */
enum {
    RACERS = 64
};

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

static seen_status add_change(sn_visitor *v, sn_sheet *sheet, sn_group *group, int64_t change) {
    static const sn_job_ops operations = {encode_change, decode_change};
    sn_task *task = sn_add_task(v, sheet, group, &operations);
    if (task == NULL) {
        return sn_out_of_memory();
    }
    task->change = change;
    return SEEN_OK;
}

/* Cuts each group to its shard's room. The items that are cut are left for the next visit. */
static seen_status reserve(sn_visitor *v, sn_sheet *sheet) {
    uint64_t quota = sn_shard_quota(sheet->layer);
    v->task_count = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->count == 0 || group->path == &sn_module_path || group->reserved) {
            continue;
        }
        uint64_t room = quota - sn_min(quota, group->stored);
        v->visit->full |= room == 0;
        group->count = (uint32_t)sn_min(group->count, room);
        if (group->count > 1 && (uint64_t)group->count * RACERS > room) {
            SN_TRY(add_change(v, sheet, group, group->count));
        }
    }
    seen_status status = sn_run_tasks(v, sn_client_run);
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
static void settle(sn_visitor *v, sn_sheet *sheet, bool in_trouble) {
    v->task_count = 0;
    for (size_t g = 0; g < sheet->group_count; g++) {
        if (sheet->groups[g].owed != 0) {
            (void)add_change(v, sheet, &sheet->groups[g], sheet->groups[g].owed);
        }
    }
    (void)sn_run_tasks(v, in_trouble ? sn_client_try : sn_client_run);
}

/* ---- Writing ---- */

/* Keeps the items that still need an answer, and, after a look, only the absent ones. */
static void compact(const sn_visitor *v, sn_sheet *sheet, sn_group *group) {
    uint32_t kept = group->first;
    for (uint32_t i = group->first; i < group->first + group->count; i++) {
        seen_answer answer = v->visit->answers[sheet->origins[i]];
        if ((answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN) &&
            (!group->looked || sheet->absent[i])) {
            sheet->hashes[kept] = sheet->hashes[i];
            sheet->origins[kept] = sheet->origins[i];
            sheet->absent[kept] = 1;
            sheet->lanes[kept++] = group->looked && group->path == &sn_plain_path
                                       ? sheet->lanes[i]
                                       : sn_all_lanes(sheet->layer);
        }
    }
    group->count = kept - group->first;
}

static void commit_write(sn_visitor *v, const sn_task *task) {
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
        answers[origins[i]] = absent[i] ? winner : sn_present(answers[origins[i]]);
    }
    for (uint32_t i = task->written; i < task->count; i++) {
        v->visit->full |= absent[i] && !task->shard.sealed;
        answers[origins[i]] = absent[i] ? answers[origins[i]] : sn_present(answers[origins[i]]);
    }
    /* Items that an attempt in doubt may have added keep their reservation. */
    task->group->owed +=
        (job->doubt && task->group->reserved ? task->count : won) - (int64_t)task->charged;
    v->won += won;
}

static seen_status write_once(sn_visitor *v, sn_sheet *sheet, bool *again) {
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->looked || v->visit->layer_count > 1) {
            compact(v, sheet, group);
        }
        group->count = group->sealed ? 0 : group->count;
        group->path = sn_group_path(v, sheet, group, true);
        /* What the server offers may have changed since the looks were planned. */
        if (group->count > 0 && !group->looked && !sn_writes_blind(v->visit, group->path)) {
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
        SN_TRY(sn_add_tasks(v, sheet, &sheet->groups[g], &sheet->groups[g].path->write));
    }
    seen_status status = sn_run_tasks(v, sn_client_run);
    for (size_t t = 0; t < v->task_count; t++) {
        commit_write(v, &v->tasks[t]);
    }
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (group->refused && group->path != &sn_plain_path) {
            group->looked = false;
            compact(v, sheet, group);
            *again = true;
        } else {
            group->count = 0;
        }
    }
    return status;
}

seen_status sn_write_absent(sn_visitor *v, sn_sheet *sheet) {
    sn_failure failure = {0};
    for (bool again = true; again && failure.status == SEEN_OK;) {
        again = false;
        sn_failure_keep(&failure, write_once(v, sheet, &again));
        if (again && failure.status == SEEN_OK) {
            sn_failure_keep(&failure, sn_look(v, sheet, 1));
        }
    }
    settle(v, sheet, failure.status != SEEN_OK);
    if (v->visit->count >= SN_LARGE_BATCH && failure.status == SEEN_OK) {
        v->redis->new_share = (uint32_t)(v->won * 256 / v->visit->count);
    }
    return sn_failure_restore(&failure);
}
