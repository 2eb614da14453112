#include "store/redis/batch/slices.h"

#include <stdlib.h>

#include "core/module_wire.h"
#include "store/redis/batch/refund.h"
#include "store/redis/records.h"

sn_slice *sn_add_slice(sn_batch *batch, sn_grouped *items, sn_group *group,
                       const sn_exchange_ops *ops) {
    if (batch->slice_count == batch->slice_capacity) {
        size_t capacity = sn_max(batch->slice_capacity * 2, items->group_count);
        sn_slice *slices = realloc(batch->slices, capacity * sizeof *slices);
        if (slices == NULL) {
            return NULL;
        }
        batch->slices = slices;
        batch->slice_capacity = capacity;
    }
    sn_slice *slice = &batch->slices[batch->slice_count++];
    *slice = (sn_slice){.items = items, .group = group, .first = group->first};
    sn_shard_exchange_init(&slice->shard, ops, batch->redis, items->layer, group->shard);
    return slice;
}

seen_status sn_add_slices(sn_batch *batch, sn_grouped *items, sn_group *group,
                          const sn_step *step) {
    group->unfinished = false;
    for (uint32_t done = 0; done < group->count;) {
        sn_slice *slice = sn_add_slice(batch, items, group, &step->ops);
        if (slice == NULL) {
            return sn_out_of_memory();
        }
        slice->first += done;
        slice->count = (uint32_t)sn_min(step->max_items, group->count - done);
        slice->quota = batch->pass->bounded ? sn_shard_quota(items->layer) : UINT64_MAX;
        /* To an add, "seen" is an acknowledgement too, and may rest on bits not yet replicated. */
        slice->shard.exchange.durable = batch->pass->add && batch->redis->durable;
        step->prepare(slice);
        sn_note(group->path->event, 1);
        done += slice->count;
    }
    return SEEN_OK;
}

static void note_server(const sn_batch *batch) {
    sn_epoch epoch = sn_client_epoch(batch->redis->client);
    if (epoch != atomic_load_explicit(&batch->redis->last_pass_epoch, memory_order_relaxed)) {
        batch->redis->last_pass_epoch = epoch;
        batch->pass->rollback_hint = SN_NEW_SERVER;
    }
}

/* The first slice's exchange takes as many of those after it as one command may. */
static void join_slices(sn_slice *first, size_t available) {
    sn_exchange *exchange = &first->shard.exchange;
    size_t items = first->count;
    for (const sn_slice *next = first + 1;
         first->may_join && next < first + sn_min(available, SN_WIRE_MAX_SHARDS) &&
         next->may_join && next->shard.exchange.ops == exchange->ops &&
         items + next->count <= SN_WIRE_MAX_HASHES;
         next++) {
        items += next->count;
        exchange->weight += next->shard.exchange.weight;
        exchange->replicated += next->shard.exchange.replicated;
        first->joined++;
    }
}

static void share_outcome(sn_slice *first) {
    for (sn_slice *each = first + 1; each <= first + first->joined; each++) {
        each->shard.exchange = first->shard.exchange;
        each->join_refused = first->join_refused;
    }
}

seen_status sn_run_slices(sn_batch *batch, seen_status (*run)(sn_client *, sn_exchanges)) {
    if (batch->slice_count == 0) {
        return SEEN_OK;
    }
    sn_exchanges exchanges = {0};
    sn_root_check check;
    bool checking = batch->root_due;
    batch->root_due = false;
    if (checking) {
        sn_root_check_start(batch->redis, &check, &exchanges);
    }
    sn_refund refund;
    sn_refund_start(batch->redis, &refund, &exchanges);
    for (size_t i = 0; i < batch->slice_count; i += 1 + batch->slices[i].joined) {
        join_slices(&batch->slices[i], batch->slice_count - i);
        sn_exchanges_push(&exchanges, &batch->slices[i].shard.exchange);
    }
    seen_status status = run(batch->redis->client, exchanges);
    sn_refund_finish(&refund);
    for (size_t i = 0; i < batch->slice_count; i += 1 + batch->slices[i].joined) {
        share_outcome(&batch->slices[i]);
    }
    for (size_t i = 0; i < batch->slice_count; i++) {
        const sn_slice *slice = &batch->slices[i];
        sn_shard_remove_stub(&slice->shard);
        if (slice->shard.exchange.refused) {
            slice->group->path->note_refusal(
                sn_traits_at(batch->redis->place, slice->shard.exchange.slot), slice);
            slice->group->refused = !slice->join_refused;
            slice->group->unfinished = true;
        } else if (slice->shard.exchange.done) {
            note_server(batch);
            if (!slice->group->counted) {
                slice->group->found =
                    slice->shard.count - sn_min(slice->shard.count, slice->charged);
            }
            slice->group->counted = true;
            slice->group->stored = slice->shard.count;
            slice->group->sealed |= slice->shard.sealed;
        }
    }
    sn_marks marks;
    return status == SEEN_OK && checking ? sn_root_check_finish(batch->redis, &check, &marks)
                                         : status;
}
