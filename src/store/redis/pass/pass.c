/* One pass over a filter in Redis: checking or adding a batch of hashes, in a few round trips
 * however many shards and servers the batch touches.
 *
 * The items that fall in one shard of a layer are a *group*. A group travels by one of three
 * *paths* (paths.c), cut into *slices* that each fit one exchange of the client (groups.c). The
 * client sends all the slices of a round trip at once, each to the master of its shard's slot. An
 * item *wins* if this pass is the first to add it, and its answer is then SEEN_NEW.
 *
 * An add takes these steps. A check takes the first two, and calls the remaining items SEEN_NEW.
 *
 *   1. Duplicates within the batch are set aside. At the end each is answered from its original.
 *   2. The groups of every layer are read, and an item that any layer has is SEEN_OLD. The last
 *      layer need not be read if the path can write without that. The pass's first round trip
 *      reads the root and the marks too (in a Cluster, every 100 ms), to learn that the filter is
 *      still there.
 *   3. Each group of the last layer is cut down to its absent items, and then to those that have
 *      room, by the layer's capacity (capacity.c) or by each shard's quota (counts.c).
 *   4. Those items are written. Redis runs each write atomically, and its reply tells which items
 *      were absent until then. So of all the workers that add an item at once, at most one wins.
 *   5. If the write raised a shard's count by more or less than the number of winners, a last round
 *      trip corrects the count (counts.c).
 *
 * A pass never grows the filter. It leaves the items that had no room SEEN_SKIPPED, and sets
 * `full`. If it meets a sealed shard, it sets `stale`, since a newer layer exists. The caller then
 * appends a layer or learns of the newer layer, and makes another pass with the remaining items. An
 * item that set its bits in a sealed shard has not won yet; see sn_pass_flag_sealed_write.
 *
 * Three things can go wrong without stopping the whole pass. If a server refuses a path, the group
 * starts again on the plain path. If the reply to a write is lost, the client sends the write
 * again, and the items that then seem present are SEEN_UNKNOWN, since the first attempt may have
 * added them. If a master of a Cluster is down, the other masters' items usually get their answers,
 * and the pass returns the failure at its end. */
#include "store/redis/pass/pass.h"

#include <stdlib.h>

#include "place/probes.h"
#include "store/redis/leases.h"
#include "store/redis/marks.h"
#include "store/redis/pass/internal.h"
#include "util/system.h"

enum {
    /* Up to this many lookups, all layers are read in one round trip. A larger batch reads one
     * layer at a time, so that the items found in a layer are not looked up in the others. */
    MAX_LOOKUPS_AT_ONCE = 1 << 15,
    CLUSTER_ROOT_CHECK_PERIOD_MS = 100,
    /* How often to ask the servers whether they have the module. A pass with only a few items gains
     * little from the module, so it asks less often. */
    MODULE_PROBE_PERIOD_MS = 2000,
    MODULE_PROBE_PERIOD_FOR_FEW_MS = 60000,
    LARGE_BATCH = 4096
};

/* The answer for an item that was found present. If an earlier write of this pass may have added
 * the item, finding it proves nothing, and it stays SEEN_UNKNOWN. */
static seen_answer answer_if_present(seen_answer before) {
    return before == SEEN_UNKNOWN ? SEEN_UNKNOWN : SEEN_OLD;
}

/* ---- Reading ---- */

/* Whether the group can go straight to the write. If so, this has chosen the group's path. */
static bool skips_read(const sn_pass_state *state, const sn_layer *layer, sn_group *group) {
    const sn_pass *pass = state->pass;
    if (!pass->add || state->room_is_uncertain || layer != &pass->layers[pass->layer_count - 1]) {
        return false;
    }
    group->path = sn_choose_path(state->redis, layer, group, true);
    return group->path->skips_read(pass, state->blind);
}

static seen_status queue_reads(sn_pass_state *state, sn_grouped_items *items) {
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        if (!group->is_read && group->size > 0 && !skips_read(state, items->layer, group)) {
            group->path = sn_choose_path(state->redis, items->layer, group, false);
            group->is_read = true;
            SN_TRY(sn_queue_group(state, items, group, &group->path->read));
        }
    }
    return SEEN_OK;
}

static void answer_read_items(const sn_pass_state *state, const sn_slice *slice) {
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
        seen_answer *answer = &state->pass->answers[slice->items->origins[i]];
        *answer = slice->items->absent[i] ? *answer : answer_if_present(*answer);
    }
}

/* A plain write relies on the group's read only if both reach the same server process. The slices
 * of a read may have been retried, so the group keeps the earliest epoch among them. It keeps no
 * epoch if the slices went to different nodes. */
static void remember_read_connection(const sn_slice *slice) {
    sn_connection_use *kept = &slice->group->lanes_read_over;
    sn_connection_use used = slice->shard.exchange.connection;
    if (slice->first == slice->group->first) {
        *kept = used;
    }
    if (slice->group->path->finds_clear_lanes && used.node == kept->node) {
        kept->used_in = (sn_epoch)sn_min(kept->used_in, used.used_in);
    } else {
        kept->used_in = 0;
    }
}

/* After a read that failed with `status`, lets the pass go on if only some masters of a Cluster are
 * down. An item that could not be looked up in some layer may be in that layer, so it is set aside:
 * it must be neither written nor called new. */
static seen_status set_aside_unreachable(sn_pass_state *state, seen_status status) {
    if (status != SEEN_ERR_UNAVAILABLE || !sn_client_is_cluster(state->redis->client)) {
        return status;
    }
    if (state->set_aside == NULL) {
        state->set_aside = calloc(state->pass->count, sizeof *state->set_aside);
    }
    if (state->set_aside == NULL) {
        return status;
    }
    sn_failure_keep(&state->outage, status);
    for (size_t s = 0; s < state->slice_count; s++) {
        const sn_slice *slice = &state->slices[s];
        if (slice->group->is_read) {
            continue;
        }
        for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
            state->set_aside[slice->items->origins[i]] = true;
        }
        slice->group->size = 0;
    }
    return SEEN_OK;
}

/* Reads the groups of `layer_count` layers, and answers the items that are present. That takes one
 * round trip, and a second for any groups whose path was refused. */
static seen_status read_groups(sn_pass_state *state, sn_grouped_items *layers, size_t layer_count) {
    for (bool all_read = false; !all_read;) {
        sn_clear_slices(state);
        for (size_t i = 0; i < layer_count; i++) {
            SN_TRY(queue_reads(state, &layers[i]));
        }
        seen_status status = sn_send_slices(state, sn_client_run);
        all_read = true;
        for (size_t s = 0; s < state->slice_count; s++) {
            const sn_slice *slice = &state->slices[s];
            if (slice->shard.exchange.done) {
                answer_read_items(state, slice);
                remember_read_connection(slice);
            } else {
                slice->group->is_read = false;
                all_read = false;
            }
        }
        if (status != SEEN_OK) {
            return set_aside_unreachable(state, status);
        }
    }
    return SEEN_OK;
}

/* ---- Writing ---- */

/* Cuts the group down to the items that have no certain answer, and that no read found present. */
static void keep_absent(const sn_pass_state *state, sn_grouped_items *items, sn_group *group) {
    const seen_answer *answers = state->pass->answers;
    uint32_t kept = group->first;
    for (uint32_t i = group->first; i < group->first + group->size; i++) {
        uint32_t origin = items->origins[i];
        if ((sn_awaits_answer(answers, state->set_aside, origin) ||
             answers[origin] == SEEN_UNKNOWN) &&
            (!group->is_read || items->absent[i])) {
            items->hashes[kept] = items->hashes[i];
            items->origins[kept] = origin;
            items->clear_lanes[kept++] = items->clear_lanes[i];
        }
    }
    group->size = kept - group->first;
}

/* Leaves in the group only the items to write, and settles the path that will write them. */
static void prepare_for_write(const sn_pass_state *state, sn_grouped_items *items,
                              sn_group *group) {
    if (group->sealed) {
        group->size = 0;
    } else if (group->is_read || state->pass->layer_count > 1) {
        keep_absent(state, items, group);
    }
    if (group->is_read) { /* Fewer items are left, so another path may be cheaper now. */
        group->path = sn_choose_path(state->redis, items->layer, group, true);
    }
}

/* Answers the items of a write that succeeded, and returns how many were added to the shard. */
static uint32_t answer_written_items(sn_pass *pass, const sn_slice *slice) {
    const uint8_t *absent = slice->items->absent + slice->first;
    const uint32_t *origins = slice->items->origins + slice->first;
    seen_answer *answers = pass->answers;
    uint32_t added = 0;
    for (uint32_t i = 0, written = slice->written; i < written; i++) {
        added += absent[i];
        answers[origins[i]] = absent[i] ? SEEN_NEW : answer_if_present(answers[origins[i]]);
    }
    for (uint32_t i = 0; slice->shard.sealed && i < slice->written; i++) {
        if (absent[i]) {
            sn_pass_flag_sealed_write(pass, origins[i]);
        }
    }
    /* The module only checked the remaining items, because the shard was full or sealed. */
    for (uint32_t i = slice->written; i < slice->size; i++) {
        if (!absent[i]) {
            answers[origins[i]] = answer_if_present(answers[origins[i]]);
        } else if (!slice->shard.sealed) {
            pass->full = true;
        }
    }
    return added;
}

/* Whether bits that this round trip wrote to missing shards may come to count. A rollback can take
 * away the newest layer, and other workers may then make that layer again on top of our stubs. That
 * needs a new epoch, and cannot happen to a layer that was retired, as by a clear. */
static bool stubs_may_become_shards(const sn_pass_state *state, const sn_layer *layer) {
    bool made_stubs = false;
    for (size_t s = 0; s < state->slice_count; s++) {
        made_stubs |= state->slices[s].shard.made_stub;
    }
    if (!made_stubs || sn_client_epoch(state->redis->client) == state->began_in) {
        return false;
    }
    sn_failure loss = {0}; /* Reading the marks must not replace the message about the shard. */
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks marks;
    bool retired = sn_redis_read_marks(&state->redis->store, &marks) == SEEN_OK &&
                   layer->number < marks.at[SN_RETIRED];
    (void)sn_failure_restore(&loss);
    return !retired;
}

/* Takes the answers of one slice of a write, and works out the correction for its shard's count. */
static void take_write_result(sn_pass_state *state, const sn_slice *slice, bool stubs_may_count) {
    const sn_exchange *exchange = &slice->shard.exchange;
    /* If an earlier attempt or a stub may hold the slice's bits, its items start as unknown. Those
     * that the last attempt has added become new below. */
    if (exchange->in_doubt || (slice->shard.made_stub && stubs_may_count)) {
        for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
            state->pass->answers[slice->items->origins[i]] = SEEN_UNKNOWN;
        }
    }
    if (!exchange->done) {
        return;
    }
    uint32_t added = answer_written_items(state->pass, slice);
    state->winners += added;
    if (exchange->in_doubt && slice->group->count_raised_early) {
        added = slice->size; /* The lost attempt may have added any item, so all stay counted. */
    }
    slice->group->correction += (int64_t)added - slice->count_raised_by;
}

/* Steps 3 and 4: writes the absent items that have room. */
static seen_status write_groups(sn_pass_state *state, sn_grouped_items *items) {
    for (size_t g = 0; g < items->group_count; g++) {
        prepare_for_write(state, items, &items->groups[g]);
    }
    SN_TRY(sn_cut_to_capacity(state, items));
    if (state->pass->has_shard_quotas) {
        SN_TRY(sn_cut_to_quotas(state, items));
    }
    sn_clear_slices(state);
    for (size_t g = 0; g < items->group_count; g++) {
        SN_TRY(sn_queue_group(state, items, &items->groups[g], &items->groups[g].path->write));
    }
    seen_status status = sn_send_slices(state, sn_client_run);
    bool stubs_may_count = stubs_may_become_shards(state, items->layer);
    for (size_t s = 0; s < state->slice_count; s++) {
        take_write_result(state, &state->slices[s], stubs_may_count);
    }
    return status;
}

/* The groups whose write was refused start again from their read, on the plain path. */
static seen_status rewrite_refused_groups(sn_pass_state *state, sn_grouped_items *items) {
    bool any_refused = false;
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        group->is_read = false;
        if (group->must_repeat) {
            any_refused = true;
            keep_absent(state, items, group);
        } else {
            group->size = 0;
        }
    }
    if (!any_refused) {
        return SEEN_OK;
    }
    SN_TRY(read_groups(state, items, 1));
    return write_groups(state, items);
}

/* Steps 3 to 5. The counts are corrected even after a failure, but then with only a short wait. */
static seen_status add_absent_items(sn_pass_state *state, sn_grouped_items *items) {
    seen_status status = write_groups(state, items);
    if (status == SEEN_OK) {
        status = rewrite_refused_groups(state, items);
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    bool has_failed = status != SEEN_OK || state->outage.status != SEEN_OK;
    sn_correct_counts(state, items, has_failed ? sn_client_try : sn_client_run);
    return sn_failure_restore(&failure);
}

/* ---- Going through the layers ---- */

/* Tells the caller, in `pass`, what the headers of the last layer's shards said: it sets `stale` if
 * a shard is sealed, hints at a rollback if a count fell, and sums the counts. */
static void report_headers(const sn_pass_state *state, const sn_grouped_items *items) {
    sn_pass *pass = state->pass;
    for (size_t g = 0; g < items->group_count; g++) {
        const sn_group *group = &items->groups[g];
        if (group->has_header) {
            sn_store_track_count(&state->redis->store, pass, items->layer, group->shard,
                                 group->count_before, group->count);
            pass->stale |= group->sealed;
            pass->counted_shards++;
            pass->counted_items += group->count;
        }
    }
}

/* Deals with the items that no layer had. `items` are the groups of the last layer. */
static seen_status finish_in_last_layer(sn_pass_state *state, sn_grouped_items *items) {
    sn_pass *pass = state->pass;
    seen_status status = SEEN_OK;
    if (pass->add) {
        status = add_absent_items(state, items);
    } else {
        seen_answer *answers = pass->answers;
        const bool *set_aside = state->set_aside;
        for (size_t i = 0, count = pass->count; i < count; i++) {
            answers[i] = sn_awaits_answer(answers, set_aside, i) ? SEEN_NEW : answers[i];
        }
    }
    report_headers(state, items);
    sn_capacity_remember(state, items);
    return status;
}

/* Reads the pass's layers from index `first` up to `end` together, and finishes the pass if the
 * last layer is among them. */
static seen_status visit_layers(sn_pass_state *state, size_t first, size_t end) {
    sn_grouped_items layers[SN_MAX_LAYERS];
    size_t grouped = 0;
    seen_status status = SEEN_OK;
    for (; first + grouped < end && status == SEEN_OK; grouped++) {
        status = sn_group_items(state, &state->pass->layers[first + grouped], &layers[grouped]);
    }
    if (status == SEEN_OK) {
        status = read_groups(state, layers, grouped);
    }
    if (status == SEEN_OK && grouped > 0 && end == state->pass->layer_count) {
        status = finish_in_last_layer(state, &layers[grouped - 1]);
    }
    while (grouped > 0) {
        sn_grouped_items_free(state, &layers[--grouped]);
    }
    return status;
}

static seen_status visit_all_layers(sn_pass_state *state) {
    size_t layer_count = state->pass->layer_count;
    if (state->pass->count * layer_count <= MAX_LOOKUPS_AT_ONCE) {
        return visit_layers(state, 0, layer_count);
    }
    /* Of the older layers the newest goes first, since it is the largest. */
    for (size_t end = layer_count - 1; end > 0; end--) {
        SN_TRY(visit_layers(state, end - 1, end));
    }
    return visit_layers(state, layer_count - 1, layer_count);
}

/* ---- The whole pass ---- */

/* Decides whether this pass checks the root, and if so starts the next period. On one server every
 * pass does. In a Cluster that would make a hot spot of the root's master, so a handle checks only
 * once in each period. While leases are in use, every add checks, to learn whether any are open.
 * No pass waits a whole time-out for a root's master that is failing: the shards' stamps still show
 * a filter that was dropped or has grown. */
static bool schedule_root_check(sn_redis *redis, const sn_pass *pass) {
    if (!sn_client_is_cluster(redis->client)) {
        return true;
    }
    uint64_t now = sn_steady_ms();
    bool is_due = now >= redis->root_checked_at + CLUSTER_ROOT_CHECK_PERIOD_MS ||
                  (pass->add && sn_leases_are_in_use(redis));
    if (!is_due || sn_client_is_failing(redis->client, sn_root_slot(redis))) {
        return false;
    }
    redis->root_checked_at = now;
    return true;
}

/* Refreshes what is known of the servers, where that is out of date. Only a worker that writes much
 * could outrun the replicas, so the servers' load is probed after each LARGE_BATCH items added. */
static void probe_servers(sn_place *place, const sn_pass *pass) {
    sn_probe_module(place, pass->count > SN_FEW_ITEMS ? MODULE_PROBE_PERIOD_MS
                                                      : MODULE_PROBE_PERIOD_FOR_FEW_MS);
    if (pass->add &&
        atomic_fetch_add(&place->unprobed_items, pass->count) + pass->count >= LARGE_BATCH) {
        place->unprobed_items = 0;
        sn_probe_load(place);
    }
}

/* Steps 2 to 5, for the items that `set_aside` does not flag. `set_aside` may be NULL. */
static seen_status run_pass(sn_redis *redis, sn_pass *pass, bool *set_aside, bool *was_blind) {
    sn_pass_state state = {.redis = redis, .pass = pass};
    state.set_aside = set_aside;
    state.began_in = sn_client_epoch(redis->client);
    state.root_check_due = schedule_root_check(redis, pass);
    probe_servers(redis->place, pass);
    sn_capacity_begin(&state);
    state.blind = !state.room_is_uncertain && sn_should_write_blind(redis, pass);

    seen_status status = visit_all_layers(&state);
    if (status == SEEN_OK) {
        status = sn_failure_restore(&state.outage);
    }

    if (status != SEEN_OK) {
        redis->root_checked_at = 0; /* so that the next pass checks the root */
    } else if (pass->add && pass->count >= LARGE_BATCH) {
        redis->new_share = (uint32_t)(state.winners * SN_WHOLE_SHARE / pass->count);
    }
    sn_capacity_end(&state, status);
    sn_blind_learn(redis, pass, status);
    *was_blind = state.blind;
    free(state.slices);
    if (state.set_aside != set_aside) { /* set_aside_unreachable allocated it */
        free(state.set_aside);
    }
    return status;
}

/* The answer for a duplicate of item `original`. It is old if the original was just added. */
static seen_answer answer_of_duplicate(const sn_pass *pass, size_t original) {
    bool added = pass->answers[original] == SEEN_NEW || sn_pass_wrote_to_sealed(pass, original);
    return pass->add && added ? SEEN_OLD : pass->answers[original];
}

/* Step 1, around the other steps. It only saves traffic: a batch that is too large to search for
 * duplicates sends them all, and gets the same answers. */
static seen_status run_pass_without_duplicates(sn_redis *redis, sn_pass *pass, bool *was_blind) {
    uint16_t originals[SN_MAX_DUPLICATES_BATCH];
    bool set_aside[SN_MAX_DUPLICATES_BATCH];
    size_t count = pass->count;
    if (count < 2 || count > SN_MAX_DUPLICATES_BATCH ||
        sn_find_duplicates(pass->hashes, count, originals) == 0) {
        return run_pass(redis, pass, NULL, was_blind);
    }
    for (size_t i = 0; i < count; i++) {
        set_aside[i] = originals[i] != i;
    }
    seen_status status = run_pass(redis, pass, set_aside, was_blind);
    for (size_t i = 0; i < count; i++) {
        if (originals[i] != i && pass->answers[i] == SEEN_SKIPPED) {
            pass->answers[i] = answer_of_duplicate(pass, originals[i]);
        }
    }
    return status;
}

seen_status sn_redis_pass(sn_store *store, sn_pass *pass) {
    sn_redis *redis = sn_redis_of(store);
    bool was_blind;
    seen_status status = run_pass_without_duplicates(redis, pass, &was_blind);
    /* A server that refuses writes can still say that an item is a repeat. The failure has turned
     * blind writes off, so this second try reads first. */
    if (was_blind && (status == SEEN_ERR_FULL || status == SEEN_ERR_DENIED)) {
        status = run_pass(redis, pass, NULL, &was_blind);
    }
    /* At maxmemory Redis refuses even a write that takes no memory. Items that cannot be added have
     * no use for their leases, and deleting the leases may free enough for another try. */
    if (status == SEEN_ERR_FULL && redis->open_leases_until != 0) {
        SN_TRY(sn_end_leases(redis, pass->hashes, pass->count));
        pass->counted_shards = 0;
        pass->counted_items = 0;
        status = run_pass_without_duplicates(redis, pass, &was_blind);
    }
    return status;
}
