#include "store/redis/batch/write.h"

#include "store/redis/batch/capacity.h"
#include "store/redis/batch/counts.h"
#include "store/redis/batch/read.h"
#include "store/redis/records.h"

/* Cuts the group to the items that have no certain answer, and that no read found present. */
static void keep_absent(const sn_batch *batch, sn_grouped *items, sn_group *group) {
    uint32_t kept = group->first;
    for (uint32_t i = group->first; i < group->first + group->count; i++) {
        seen_answer answer = batch->pass->answers[items->origins[i]];
        if ((answer == SEEN_SKIPPED || answer == SEEN_UNKNOWN) &&
            (!group->read || items->absent[i])) {
            items->hashes[kept] = items->hashes[i];
            items->origins[kept] = items->origins[i];
            items->lanes[kept++] = items->lanes[i];
        }
    }
    group->count = kept - group->first;
}

static void prepare_group(const sn_batch *batch, sn_grouped *items, sn_group *group) {
    if (group->sealed) {
        group->count = 0;
    } else if (group->read || batch->pass->layer_count > 1) {
        keep_absent(batch, items, group);
    }
    if (group->read) { /* with fewer items, another path may be cheaper */
        group->path = sn_choose_path(batch->redis, items->layer, group, true);
    }
}

/* Returns how many items won. Those past `written` were only checked, as the shard was full or
 * sealed. */
static uint32_t take_answers(const sn_batch *batch, const sn_slice *slice) {
    const uint8_t *absent = slice->items->absent + slice->first;
    const uint32_t *origins = slice->items->origins + slice->first;
    seen_answer *answers = batch->pass->answers;
    uint32_t won = 0;
    for (uint32_t i = 0, written = slice->written; i < written; i++) {
        won += absent[i];
        answers[origins[i]] = absent[i] ? SEEN_NEW : sn_present(answers[origins[i]]);
    }
    for (uint32_t i = 0; slice->shard.sealed && i < slice->written; i++) {
        if (absent[i]) {
            sn_pass_flag_sealed_write(batch->pass, origins[i]);
        }
    }
    for (uint32_t i = slice->written; i < slice->count; i++) {
        batch->pass->full |= absent[i] && !slice->shard.sealed;
        answers[origins[i]] = absent[i] ? answers[origins[i]] : sn_present(answers[origins[i]]);
    }
    return won;
}

/* After a rollback, others may make the layer again over what was written to its missing shards.
 * One that was retired, as by a clear, is never read again. */
static bool stubs_may_be_adopted(sn_batch *batch, const sn_layer *layer) {
    bool any = false;
    for (size_t i = 0; i < batch->slice_count; i++) {
        any |= batch->slices[i].shard.stub;
    }
    if (!any || sn_client_epoch(batch->redis->client) == batch->began_in) {
        return false;
    }
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks marks;
    bool retired = sn_redis_read_marks(&batch->redis->store, &marks) == SEEN_OK &&
                   layer->number < marks.at[SN_RETIRED];
    (void)sn_failure_restore(&loss);
    return !retired;
}

static void take_outcome(sn_batch *batch, const sn_slice *slice, bool stubs_adopted) {
    const sn_exchange *exchange = &slice->shard.exchange;
    bool adopted = slice->shard.stub && stubs_adopted;
    for (uint32_t i = 0; (exchange->doubt || adopted) && i < slice->count; i++) {
        batch->pass->answers[slice->items->origins[slice->first + i]] = SEEN_UNKNOWN;
    }
    if (exchange->done) {
        uint32_t won = take_answers(batch, slice);
        /* Items that an attempt in doubt may have added keep their reservation. */
        uint32_t added = exchange->doubt && slice->group->reserved ? slice->count : won;
        slice->group->owed += (int64_t)added - slice->charged;
        batch->won += won;
    }
}

static seen_status write_groups(sn_batch *batch, sn_grouped *items) {
    for (size_t g = 0; g < items->group_count; g++) {
        prepare_group(batch, items, &items->groups[g]);
    }
    SN_TRY(sn_capacity_admit(batch, items));
    SN_TRY(batch->pass->bounded ? sn_reserve_room(batch, items) : SEEN_OK);
    batch->slice_count = 0;
    for (size_t g = 0; g < items->group_count; g++) {
        SN_TRY(sn_add_slices(batch, items, &items->groups[g], &items->groups[g].path->write));
    }
    seen_status status = sn_run_slices(batch, sn_client_run);
    bool stubs_adopted = stubs_may_be_adopted(batch, items->layer);
    for (size_t i = 0; i < batch->slice_count; i++) {
        take_outcome(batch, &batch->slices[i], stubs_adopted);
    }
    return status;
}

/* The groups whose path was refused start again, on the plain one. */
static seen_status rewrite_refused(sn_batch *batch, sn_grouped *items) {
    bool any = false;
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        any |= group->unfinished;
        group->count = group->unfinished ? group->count : 0;
        group->read = false;
        keep_absent(batch, items, group);
    }
    if (!any) {
        return SEEN_OK;
    }
    SN_TRY(sn_read_present(batch, items, 1));
    return write_groups(batch, items);
}

seen_status sn_write_absent(sn_batch *batch, sn_grouped *items) {
    seen_status status = write_groups(batch, items);
    sn_failure failure = {0};
    sn_failure_keep(&failure, status == SEEN_OK ? rewrite_refused(batch, items) : status);
    sn_settle_counts(batch, items, failure.status != SEEN_OK || batch->outage.status != SEEN_OK);
    return sn_failure_restore(&failure);
}
