/* Reads the checkpoint. A *survey* reads only the shards' counts, which show which shards are worth
 * loading. Answers never touch the checkpoint, so a mirror would not notice a loss there. An
 * *audit* therefore repeats the survey every second or so. */
#include "set/mirror/load.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    FOLLOW_PERIOD_MS = 10, /* how often a load reads the log */
    AUDIT_PERIOD_MS = 1000,
    AUDIT_PAUSE_FACTOR = 100, /* the pause after an audit is this many times as long as the audit */
    MAX_AUDIT_PERIOD_MS = 60000
};

seen_status sn_unless_retired(sn_mirror *mirror, uint64_t layer, seen_status status) {
    if (status != SEEN_ERR_LOST) {
        return status;
    }
    sn_failure loss = {0};
    sn_failure_keep(&loss, status);
    SN_TRY(mirror->remote->ops->read_marks(mirror->remote, &mirror->cursor.marks));
    return layer < mirror->cursor.marks.at[SN_RETIRED] ? SEEN_OK : sn_failure_restore(&loss);
}

/* Reads the counts of the layer's shards. In a mirrored filter a count only rises, so a count that
 * has fallen sets `must_restore`. If the layer is not `surveyed` yet, this marks its shards for
 * loading, except those with a count of 0, which have no bits that the log lacks. */
static seen_status survey_layer(sn_mirror *mirror, sn_mirrored_layer *layer) {
    sn_store *remote = mirror->remote;
    uint32_t shards = layer->layer.geometry.shards;
    sn_shard_state *states = calloc(shards, sizeof *states);
    seen_status status = states != NULL ? remote->ops->survey(remote, &layer->layer, false, states)
                                        : sn_out_of_memory();
    for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
        sn_checkpoint_shard *stored = &layer->shards[shard];
        if (states[shard].problem != NULL) {
            status = sn_store_lost_shard(remote, &layer->layer, shard, states[shard].problem);
        } else {
            mirror->must_restore |= states[shard].count < stored->count;
            stored->count = states[shard].count;
            stored->needs_load |= !layer->surveyed && stored->count > 0;
        }
    }
    free(states);
    SN_TRY(sn_unless_retired(mirror, layer->layer.number, status));
    layer->surveyed = true;
    return SEEN_OK;
}

/* Reads a shard of the checkpoint, and ORs it into the bits. `scratch` has room for two shards. */
static seen_status load_shard(sn_mirror *mirror, sn_mirrored_layer *layer, uint32_t shard,
                              uint8_t *scratch) {
    sn_store *remote = mirror->remote;
    uint64_t count;
    /* The shard may bring the bits of an add in doubt before the log shows who won them. */
    mirror->cursor.outcome_lost |= mirror->cursor.doubtful_tag != 0;
    seen_status status = remote->ops->read_shard(remote, &layer->layer, shard, scratch, &count);
    if (status == SEEN_OK) {
        status = sn_bits_merge_shard(mirror->bits, &layer->layer, shard, scratch, count,
                                     scratch + SN_MAX_SHARD);
    }
    SN_TRY(sn_unless_retired(mirror, layer->layer.number, status));
    layer->shards[shard].needs_load = false;
    return SEEN_OK;
}

/* Surveys the layers that need it, and finds the first shard that is marked for loading. `*found`
 * is NULL if there is none. `*bytes` is the size of all the marked shards. */
static seen_status find_shard_to_load(sn_mirror *mirror, sn_mirrored_layer **found, uint32_t *shard,
                                      uint64_t *bytes) {
    *found = NULL;
    *bytes = 0;
    for (size_t i = mirror->bits->count; i-- > 0;) {
        sn_mirrored_layer *layer = &mirror->bits->layers[i];
        SN_TRY(layer->surveyed ? SEEN_OK : survey_layer(mirror, layer));
        for (uint32_t each = layer->layer.geometry.shards; each-- > 0;) {
            if (layer->shards[each].needs_load) {
                *found = layer;
                *shard = each;
                *bytes += sn_shard_size(&layer->layer.geometry);
            }
        }
    }
    return SEEN_OK;
}

/* Sets `last_layer_items` after a load. The counts of loaded shards are estimates, while the log's
 * count is exact unless there was a race or a merge. So the log's count is used if the two are
 * close. */
static seen_status count_last_layer(sn_mirror *mirror) {
    const sn_log_state *state = &mirror->cursor.state;
    const sn_mirrored_layer *last = sn_bits_find(mirror->bits, state->layer);
    uint64_t logged = state->items[state->layer % SN_MAX_LAYERS];
    mirror->last_layer_items = 0;
    SN_TRY(last != NULL ? sn_bits_count(mirror->bits, &last->layer, &mirror->last_layer_items)
                        : SEEN_OK);
    if (mirror->cursor.marks.at[SN_LOG_START] > 0 &&
        fabs((double)mirror->last_layer_items - (double)logged) < sqrt((double)logged)) {
        mirror->last_layer_items = logged;
    }
    return SEEN_OK;
}

/* Does the work of sn_load_marked_shards, and reports its progress. `scratch` has room for two
 * shards. */
static seen_status load_shards(sn_mirror *mirror, uint8_t *scratch) {
    uint64_t done = 0;
    uint64_t followed_at = sn_steady_ms();
    while (mirror->cursor.gap == SN_NO_GAP) {
        sn_mirrored_layer *layer;
        uint32_t shard = 0;
        uint64_t left;
        SN_TRY(find_shard_to_load(mirror, &layer, &shard, &left));
        if (mirror->must_restore) {
            break;
        }
        if (mirror->progress != NULL && done + left > 0 &&
            mirror->progress(mirror->progress_context, done, done + left) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
        if (layer == NULL) {
            SN_TRY(count_last_layer(mirror));
            mirror->needs_load = false;
            mirror->fully_loaded = true;
            break;
        }
        SN_TRY(load_shard(mirror, layer, shard, scratch));
        done += sn_shard_size(&layer->layer.geometry);
        if (sn_steady_ms() >= followed_at + FOLLOW_PERIOD_MS) {
            SN_TRY(sn_cursor_follow(&mirror->cursor, NULL));
            followed_at = sn_steady_ms();
        }
    }
    return SEEN_OK;
}

seen_status sn_load_marked_shards(sn_mirror *mirror) {
    uint8_t *scratch = malloc((size_t)2 * SN_MAX_SHARD);
    seen_status status = scratch != NULL ? load_shards(mirror, scratch) : sn_out_of_memory();
    free(scratch);
    mirror->changes++;
    return status;
}

/* Sets `log_rolled_back` if the checkpoint lacks the layer or any of the mirror's bits in it,
 * unless the layer has been retired. `scratch` has room for two shards. */
static seen_status verify_layer(sn_mirror *mirror, const sn_layer *layer, uint8_t *scratch) {
    sn_store *remote = mirror->remote;
    sn_layer stored;
    seen_status status = remote->ops->read_layers(remote, layer->number, 1, &stored);
    bool found = status == SEEN_OK && sn_geometry_equal(&stored.geometry, &layer->geometry);
    for (uint32_t shard = 0; found && shard < layer->geometry.shards; shard++) {
        status = remote->ops->read_shard(remote, layer, shard, scratch, &(uint64_t){0});
        if (status != SEEN_OK) {
            return sn_unless_retired(mirror, layer->number, status);
        }
        SN_TRY(sn_bits_shard_is_subset(mirror->bits, layer, shard, scratch, scratch + SN_MAX_SHARD,
                                       &found));
    }
    SN_TRY(status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status);
    SN_TRY(found ? SEEN_OK : remote->ops->read_marks(remote, &mirror->cursor.marks));
    mirror->log_rolled_back |= !found && layer->number >= mirror->cursor.marks.at[SN_RETIRED];
    return SEEN_OK;
}

seen_status sn_verify_checkpoint(sn_mirror *mirror) {
    uint8_t *scratch = malloc((size_t)2 * SN_MAX_SHARD);
    seen_status status = scratch != NULL ? SEEN_OK : sn_out_of_memory();
    for (size_t i = mirror->bits->count;
         i-- > 0 && status == SEEN_OK && !mirror->log_rolled_back;) {
        status = verify_layer(mirror, &mirror->bits->layers[i].layer, scratch);
    }
    free(scratch);
    return status;
}

seen_status sn_audit(sn_mirror *mirror) {
    uint64_t began = sn_steady_ms();
    if (began < mirror->next_audit_at) {
        return SEEN_OK;
    }
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < mirror->bits->count && status == SEEN_OK; i++) {
        status = survey_layer(mirror, &mirror->bits->layers[i]);
    }
    /* Answers need only the log's server, so it is no error if a server with shards is down. */
    SN_TRY(status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status);
    uint64_t ended = sn_steady_ms();
    mirror->next_audit_at =
        ended + sn_min(sn_max(AUDIT_PERIOD_MS, AUDIT_PAUSE_FACTOR * (ended - began)),
                       status == SEEN_OK ? 5 * AUDIT_PERIOD_MS : MAX_AUDIT_PERIOD_MS);
    if (status == SEEN_OK && !mirror->must_restore) {
        mirror->cleared_at_audit = mirror->cursor.marks.at[SN_CLEARED];
    }
    return SEEN_OK;
}
