/* Keeps the count of items in each shard's header, which is how a layer is known to be full.
 *
 * In most layers each shard takes a *quota* of items, and the layer is full as soon as one shard
 * is. The first layer of a fixed filter has no quotas; capacity.c limits the sum of its counts.
 *
 * Only the module can count exactly as it writes, and stop at the quota. On the other paths the
 * winners are not known until the reply comes. So a plain write raises the count by all of its
 * items, and a bulk write does not raise it. Each group works out the *correction* that makes its
 * shard's count exact, and the corrections go in one more round trip.
 *
 * Workers that read the same count at once could together go far past the quota. So a write that is
 * large beside the shard's room raises the count *early*, in a round trip before the write. The
 * reply shows how many of the items fit, and the correction takes back the others. */
#include "store/redis/pass/internal.h"

static seen_status queue_count_change(sn_pass_state *state, sn_grouped_items *items,
                                      sn_group *group, int64_t change) {
    sn_slice *slice = sn_queue_slice(state, items, group, &sn_count_change_ops);
    if (slice == NULL) {
        return sn_out_of_memory();
    }
    slice->shard.count_change = change;
    return SEEN_OK;
}

/* The group's items have been counted early. Drops those that took the count past the quota. */
static void drop_items_past_quota(sn_group *group, uint64_t quota) {
    group->count_raised_early = true;
    group->correction -= group->size;
    uint64_t excess = group->count - sn_min(group->count, quota);
    group->size -= (uint32_t)sn_min(group->size, excess);
}

/* The items that are cut stay SEEN_SKIPPED, for the caller's next pass. */
seen_status sn_cut_to_quotas(sn_pass_state *state, sn_grouped_items *items) {
    uint64_t quota = sn_shard_quota(items->layer);
    sn_clear_slices(state);
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        if (group->size == 0 || group->path->stops_at_quota || group->count_raised_early) {
            continue;
        }
        uint64_t room = quota - sn_min(quota, group->count);
        state->pass->full |= room == 0;
        group->size = (uint32_t)sn_min(group->size, room);
        if (group->size > 1 && (uint64_t)group->size * SN_RACING_WRITERS > room) {
            SN_TRY(queue_count_change(state, items, group, group->size));
        }
    }
    seen_status status = sn_send_slices(state, sn_client_run);
    for (size_t s = 0; s < state->slice_count; s++) {
        if (state->slices[s].shard.exchange.done) {
            drop_items_past_quota(state->slices[s].group, quota);
        }
    }
    return status;
}

void sn_correct_counts(sn_pass_state *state, sn_grouped_items *items, sn_round_trip_fn *run) {
    sn_clear_slices(state);
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        if (state->blind && group->correction == -1 &&
            sn_defer_correction(state->redis, items->layer, group->shard)) {
            /* Report the corrected count, or the next pass would take its fall for a rollback. */
            group->count--;
        } else if (group->correction != 0) {
            (void)queue_count_change(state, items, group, group->correction);
        }
    }
    (void)sn_send_slices(state, run);
}
