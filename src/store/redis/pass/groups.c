/* Takes the items of a pass to their shards. The first half of this file sorts the items into a
 * group for each shard. The second half cuts groups into slices, and sends all the slices of a
 * round trip to the client. What a slice says to Redis is up to its path, in paths.c. */
#include <stdlib.h>

#include "core/module_wire.h"
#include "store/redis/marks.h"
#include "store/redis/pass/internal.h"

/* ---- Grouping ---- */

/* An entry in an open-addressed hash table of the shards that the batch touches. A plain array
 * would not do, since a layer may have far more shards than the batch has items. */
typedef struct shard_entry {
    uint32_t shard;
    /* 0 marks an unused entry. Otherwise this is at first the size of the shard's group, and later
     * one more than the position that the group's next item takes. */
    uint32_t value;
} shard_entry;

/* Returns the shard's entry, or the unused entry that it should take. */
static inline shard_entry *find_entry(shard_entry *table, uint32_t mask, uint32_t shard) {
    uint32_t at = shard & mask;
    while (table[at].shard != shard && table[at].value != 0) {
        at = (at + 1) & mask;
    }
    return &table[at];
}

/* A counting sort: it counts each shard's items, gives each group its range of the arrays, and then
 * copies the items there. */
static inline __attribute__((always_inline)) void
sort_into_groups(const sn_pass *pass, const bool *set_aside, sn_grouped_items *items,
                 shard_entry *table, uint32_t mask) {
    /* With local copies, the compiler need not load these again after each store below. */
    const sn_geometry geometry = items->layer->geometry;
    const sn_pass from = *pass;
    const sn_grouped_items to = *items;
    for (size_t i = 0; i < from.count; i++) {
        if (sn_awaits_answer(from.answers, set_aside, i)) {
            uint32_t shard = sn_shard_of(&geometry, from.hashes[i]);
            shard_entry *entry = find_entry(table, mask, shard);
            *entry = (shard_entry){shard, entry->value + 1};
        }
    }
    for (uint32_t at = 0, first = 0; at <= mask; at++) {
        uint32_t size = table[at].value;
        if (size != 0) {
            to.groups[items->group_count++] =
                (sn_group){.shard = table[at].shard, .first = first, .size = size};
            table[at].value = first + 1;
            first += size;
        }
    }
    for (size_t i = 0; i < from.count; i++) {
        if (sn_awaits_answer(from.answers, set_aside, i)) {
            shard_entry *entry = find_entry(table, mask, sn_shard_of(&geometry, from.hashes[i]));
            uint32_t position = entry->value++ - 1;
            to.hashes[position] = from.hashes[i];
            to.origins[position] = (uint32_t)i;
        }
    }
}

/* The four arrays for the items share one allocation. The groups and the table share another. */
seen_status sn_group_items(const sn_pass_state *state, const sn_layer *layer,
                           sn_grouped_items *items) {
    size_t count = state->pass->count;
    size_t max_groups = sn_min(count, layer->geometry.shards);
    uint32_t mask = 1;
    while (mask < 2 * max_groups) {
        mask = mask * 2 + 1;
    }
    size_t bytes_per_item = sizeof *items->hashes + sizeof *items->origins +
                            sizeof *items->clear_lanes + sizeof *items->absent;
    *items = (sn_grouped_items){.layer = layer};
    items->hashes = sn_scratch_take(&state->redis->scratch, count, bytes_per_item);
    items->groups = calloc(1, max_groups * sizeof(sn_group) + (mask + 1) * sizeof(shard_entry));
    if (items->hashes == NULL || items->groups == NULL) {
        return sn_out_of_memory();
    }
    items->origins = (uint32_t *)(items->hashes + count);
    items->clear_lanes = items->origins + count;
    items->absent = (uint8_t *)(items->clear_lanes + count);
    shard_entry *table = (shard_entry *)(items->groups + max_groups);
    /* With a constant NULL, the compiler makes loops that do not look at the flags at all. */
    if (state->set_aside == NULL) {
        sort_into_groups(state->pass, NULL, items, table, mask);
    } else {
        sort_into_groups(state->pass, state->set_aside, items, table, mask);
    }
    return SEEN_OK;
}

void sn_grouped_items_free(const sn_pass_state *state, sn_grouped_items *items) {
    sn_scratch_give(&state->redis->scratch, items->hashes);
    free(items->groups);
}

/* ---- Queueing slices ---- */

sn_slice *sn_queue_slice(sn_pass_state *state, sn_grouped_items *items, sn_group *group,
                         const sn_exchange_ops *ops) {
    if (state->slice_count == state->slice_capacity) {
        size_t capacity = sn_max(state->slice_capacity * 2, items->group_count);
        sn_slice *slices = realloc(state->slices, capacity * sizeof *slices);
        if (slices == NULL) {
            return NULL;
        }
        state->slices = slices;
        state->slice_capacity = capacity;
    }
    sn_slice *slice = &state->slices[state->slice_count++];
    *slice = (sn_slice){.items = items, .group = group, .first = group->first};
    sn_shard_exchange_init(&slice->shard, ops, state->redis, items->layer, group->shard);
    return slice;
}

seen_status sn_queue_group(sn_pass_state *state, sn_grouped_items *items, sn_group *group,
                           const sn_path_step *step) {
    group->must_repeat = false;
    for (uint32_t queued = 0; queued < group->size;) {
        sn_slice *slice = sn_queue_slice(state, items, group, &step->ops);
        if (slice == NULL) {
            return sn_out_of_memory();
        }
        slice->first += queued;
        slice->size = (uint32_t)sn_min(step->max_slice_size, group->size - queued);
        slice->quota = state->pass->has_shard_quotas ? sn_shard_quota(items->layer) : UINT64_MAX;
        /* Even the reads of an add wait for the replicas. SEEN_OLD tells the caller that the item
         * is recorded, and another worker's bits for it may not have been replicated yet. */
        slice->shard.exchange.durable = state->pass->add && state->redis->waits_for_replicas;
        step->prepare(slice);
        sn_count_event(group->path->event, 1);
        queued += slice->size;
    }
    return SEEN_OK;
}

/* ---- Sending a round trip ---- */

/* Lets the exchange of `leader` carry as many of the next slices as fit in one command of the
 * module. `available` counts the leader and all the slices after it. */
static void gather_followers(sn_slice *leader, size_t available) {
    if (!leader->may_share_command) {
        return;
    }
    sn_exchange *exchange = &leader->shard.exchange;
    size_t items = leader->size;
    for (size_t i = 1; i < sn_min(available, SN_WIRE_MAX_SHARDS); i++) {
        const sn_slice *next = &leader[i];
        items += next->size;
        if (!next->may_share_command || next->shard.exchange.ops != exchange->ops ||
            items > SN_WIRE_MAX_HASHES) {
            return;
        }
        exchange->weight += next->shard.exchange.weight;
        exchange->replicated += next->shard.exchange.replicated;
        leader->followers++;
    }
}

/* Gives each follower the outcome of the exchange that carried it. */
static void share_outcome(sn_slice *leader) {
    for (uint32_t i = 1; i <= leader->followers; i++) {
        leader[i].shard.exchange = leader->shard.exchange;
    }
}

/* A server that has changed since the handle's last pass may have lost recent writes. */
static void hint_at_new_epoch(const sn_pass_state *state) {
    sn_epoch epoch = sn_client_epoch(state->redis->client);
    if (epoch != atomic_load_explicit(&state->redis->last_pass_epoch, memory_order_relaxed)) {
        state->redis->last_pass_epoch = epoch;
        state->pass->rollback_hint = SN_NEW_SERVER;
    }
}

/* Records in the slice's group that the slice was refused, or else what the shard's header said. */
static void update_group(const sn_pass_state *state, const sn_slice *slice) {
    const sn_shard_exchange *shard = &slice->shard;
    sn_group *group = slice->group;
    if (shard->exchange.refused) {
        group->path->remember_refusal(sn_capabilities_at(state->redis->place, shard->exchange.slot),
                                      slice);
        group->plain_only = true;
        group->must_repeat = true;
    } else if (shard->exchange.done) {
        hint_at_new_epoch(state);
        if (!group->has_header) {
            group->count_before = shard->count - sn_min(shard->count, slice->count_raised_by);
        }
        group->has_header = true;
        group->count = shard->count;
        group->sealed |= shard->sealed;
    }
}

/* Two small exchanges may go with the slices, so that neither needs a round trip: the check of the
 * root, and a correction that an earlier blind write has deferred. */
seen_status sn_send_slices(sn_pass_state *state, sn_round_trip_fn *run) {
    if (state->slice_count == 0) {
        return SEEN_OK;
    }
    sn_redis *redis = state->redis;
    sn_exchanges exchanges = {0};
    sn_root_check root_check;
    bool checks_root = state->root_check_due;
    state->root_check_due = false;
    if (checks_root) {
        sn_root_check_start(redis, &root_check, &exchanges);
    }
    sn_correction_exchange correction;
    bool corrects = sn_take_deferred_correction(redis, &correction, &exchanges);
    for (size_t s = 0; s < state->slice_count; s += 1 + state->slices[s].followers) {
        gather_followers(&state->slices[s], state->slice_count - s);
        sn_exchanges_push(&exchanges, &state->slices[s].shard.exchange);
    }

    seen_status status = run(redis->client, exchanges);

    if (corrects) {
        sn_shard_remove_stub(&correction.shard);
    }
    for (size_t s = 0; s < state->slice_count; s++) {
        share_outcome(&state->slices[s]);
        sn_shard_remove_stub(&state->slices[s].shard);
        update_group(state, &state->slices[s]);
    }
    if (status == SEEN_OK && checks_root) {
        sn_marks marks;
        status = sn_root_check_finish(redis, &root_check, &marks);
    }
    return status;
}
