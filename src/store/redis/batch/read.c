#include "store/redis/batch/read.h"

static bool can_write_unread(const sn_batch *batch, const sn_layer *layer, sn_group *group) {
    const sn_pass *pass = batch->pass;
    if (!pass->add || batch->reads_first || layer != &pass->layers[pass->layer_count - 1]) {
        return false;
    }
    group->path = sn_choose_path(batch->redis, layer, group, true);
    return group->path->writes_unread(pass, batch->blind);
}

static seen_status plan_reads(sn_batch *batch, sn_grouped *items) {
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        if (!group->read && group->count > 0 && !can_write_unread(batch, items->layer, group)) {
            group->path = sn_choose_path(batch->redis, items->layer, group, false);
            group->read = true;
            SN_TRY(sn_add_slices(batch, items, group, &group->path->read));
        }
    }
    return SEEN_OK;
}

/* Slices that were retried may have met different servers, and the earliest counts. */
static void note_contact(const sn_slice *slice) {
    sn_group *group = slice->group;
    sn_connection_use contact = slice->shard.exchange.connection;
    if (slice->first == group->first) {
        group->lanes_from = contact;
    }
    bool holds = group->path->finds_lanes && contact.node == group->lanes_from.node;
    group->lanes_from.used_in =
        holds ? (sn_epoch)sn_min(group->lanes_from.used_in, contact.used_in) : 0;
}

static void take_answers(const sn_batch *batch, const sn_slice *slice) {
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
        seen_answer *answer = &batch->pass->answers[slice->items->origins[i]];
        *answer = slice->items->absent[i] ? *answer : sn_present(*answer);
    }
}

/* One master that is down must not cost the items of the others their answers. */
static seen_status leave_out_unread(sn_batch *batch, seen_status status) {
    if (status != SEEN_ERR_UNAVAILABLE || !sn_client_is_cluster(batch->redis->client)) {
        return status;
    }
    sn_failure_keep(&batch->outage, status);
    for (const sn_slice *slice = batch->slices; slice < batch->slices + batch->slice_count;
         slice++) {
        for (uint32_t i = 0; !slice->group->read && i < slice->count; i++) {
            seen_answer *answer = &batch->pass->answers[slice->items->origins[slice->first + i]];
            *answer = *answer == SEEN_SKIPPED ? SN_UNREAD : *answer;
        }
        slice->group->count = slice->group->read ? slice->group->count : 0;
    }
    return SEEN_OK;
}

seen_status sn_read_present(sn_batch *batch, sn_grouped *layers, size_t count) {
    for (bool again = true; again;) {
        batch->slice_count = 0;
        for (size_t i = 0; i < count; i++) {
            SN_TRY(plan_reads(batch, &layers[i]));
        }
        seen_status status = sn_run_slices(batch, sn_client_run);
        again = false;
        for (size_t i = 0; i < batch->slice_count; i++) {
            const sn_slice *slice = &batch->slices[i];
            if (slice->shard.exchange.done) {
                take_answers(batch, slice);
                note_contact(slice);
            } else {
                slice->group->read = false;
                again = true;
            }
        }
        if (status != SEEN_OK) {
            return leave_out_unread(batch, status);
        }
    }
    return SEEN_OK;
}
