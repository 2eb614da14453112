#include "store/redis/batch/counts.h"

#include "store/redis/batch/refund.h"

/* A write of this small a share of a shard's room need not reserve: it takes that many racing
 * writes to overfill it. */
enum {
    RACERS = 64
};

static void encode_change(sn_exchange *exchange, sn_writer *writer) {
    sn_slice *slice = (sn_slice *)exchange;
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    sn_write_count_change(writer, &key, exchange->doubt ? 0 : slice->change, 0);
}

static seen_status decode_change(sn_exchange *exchange, const sn_reply *reply) {
    sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    seen_status status = sn_shard_take_counted(shard, reply, 0);
    shard->stub = status == SEEN_ERR_LOST && reply->type == SN_ARRAY && reply[1].integer == 0;
    return status;
}

static seen_status add_change(sn_batch *batch, sn_grouped *items, sn_group *group, int64_t change) {
    static const sn_exchange_ops operations = {encode_change, decode_change};
    sn_slice *slice = sn_add_slice(batch, items, group, &operations);
    if (slice == NULL) {
        return sn_out_of_memory();
    }
    slice->change = change;
    return SEEN_OK;
}

seen_status sn_reserve_room(sn_batch *batch, sn_grouped *items) {
    uint64_t quota = sn_shard_quota(items->layer);
    batch->slice_count = 0;
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        if (group->count == 0 || group->path->stops_at_quota || group->reserved) {
            continue;
        }
        uint64_t room = quota - sn_min(quota, group->stored);
        batch->pass->full |= room == 0;
        group->count = (uint32_t)sn_min(group->count, room);
        if (group->count > 1 && (uint64_t)group->count * RACERS > room) {
            SN_TRY(add_change(batch, items, group, group->count));
        }
    }
    seen_status status = sn_run_slices(batch, sn_client_run);
    for (size_t t = 0; t < batch->slice_count; t++) {
        sn_group *group = batch->slices[t].group;
        if (batch->slices[t].shard.exchange.done) {
            group->reserved = true;
            group->owed -= group->count;
            uint64_t excess = group->stored - sn_min(group->stored, quota);
            group->count -= (uint32_t)sn_min(group->count, excess);
        }
    }
    return status;
}

void sn_settle_counts(sn_batch *batch, sn_grouped *items, bool in_trouble) {
    batch->slice_count = 0;
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        bool put_off = batch->blind && group->owed == -1 &&
                       sn_refund_defer(batch->redis, items->layer, group->shard);
        group->stored -= put_off; /* or the count would later seem to have fallen */
        if (group->owed != 0 && !put_off) {
            (void)add_change(batch, items, group, group->owed);
        }
    }
    (void)sn_run_slices(batch, in_trouble ? sn_client_try : sn_client_run);
}
