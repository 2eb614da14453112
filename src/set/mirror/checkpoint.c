#include "set/mirror/checkpoint.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    FOLLOW_PERIOD_MS = 10,
    AUDIT_PERIOD_MS = 1000,
    AUDIT_REST = 100, /* times as long as it took */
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

/* Here a count only rises, and a shard with none has no bits that the log lacks. */
static seen_status survey(sn_mirror *mirror, sn_mirrored_layer *layer) {
    sn_store *remote = mirror->remote;
    uint32_t shards = layer->layer.geometry.shards;
    sn_shard_state *states = calloc(shards, sizeof *states);
    seen_status status = states != NULL ? remote->ops->survey(remote, &layer->layer, false, states)
                                        : sn_out_of_memory();
    for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
        sn_stored_shard *stored = &layer->shards[shard];
        if (states[shard].problem != NULL) {
            status = sn_store_lost_shard(remote, &layer->layer, shard, states[shard].problem);
        } else {
            mirror->must_restore |= states[shard].count < stored->count;
            stored->count = states[shard].count;
            stored->wanted |= !layer->surveyed && stored->count > 0;
        }
    }
    free(states);
    SN_TRY(sn_unless_retired(mirror, layer->layer.number, status));
    layer->surveyed = true;
    return SEEN_OK;
}

static seen_status load_shard(sn_mirror *mirror, sn_mirrored_layer *layer, uint32_t shard,
                              uint8_t *room) {
    sn_store *remote = mirror->remote;
    uint64_t count;
    /* The shard may bring the bits of a stray before the log shows who won them. */
    mirror->cursor.unsettled |= mirror->cursor.stray != 0;
    seen_status status = remote->ops->read_shard(remote, &layer->layer, shard, room, &count);
    if (status == SEEN_OK) {
        status = sn_bits_join(mirror->bits, &layer->layer, shard, room, count, room + SN_MAX_SHARD);
    }
    SN_TRY(sn_unless_retired(mirror, layer->layer.number, status));
    layer->shards[shard].wanted = false;
    return SEEN_OK;
}

/* Surveys what has not been, and finds the first shard that is wanted. */
static seen_status find_wanted(sn_mirror *mirror, sn_mirrored_layer **found, uint32_t *shard,
                               uint64_t *bytes) {
    *found = NULL;
    *bytes = 0;
    for (size_t i = mirror->bits->count; i-- > 0;) {
        sn_mirrored_layer *layer = &mirror->bits->layers[i];
        SN_TRY(layer->surveyed ? SEEN_OK : survey(mirror, layer));
        for (uint32_t each = layer->layer.geometry.shards; each-- > 0;) {
            if (layer->shards[each].wanted) {
                *found = layer;
                *shard = each;
                *bytes += sn_shard_size(&layer->layer.geometry);
            }
        }
    }
    return SEEN_OK;
}

/* The shards' counts are estimates, and the log's is exact but for a race or a merge. */
static seen_status count_held(sn_mirror *mirror) {
    const sn_log_state *state = &mirror->cursor.state;
    const sn_mirrored_layer *last = sn_bits_find(mirror->bits, state->layer);
    uint64_t logged = state->items[state->layer % SN_MAX_LAYERS];
    mirror->held = 0;
    SN_TRY(last != NULL ? sn_bits_count(mirror->bits, &last->layer, &mirror->held) : SEEN_OK);
    if (mirror->cursor.marks.at[SN_LOG_START] > 0 &&
        fabs((double)mirror->held - (double)logged) < sqrt((double)logged)) {
        mirror->held = logged;
    }
    return SEEN_OK;
}

static seen_status load_shards(sn_mirror *mirror, uint8_t *room) {
    uint64_t done = 0;
    uint64_t followed_at = sn_steady_ms();
    while (mirror->cursor.gap == SN_NO_GAP) {
        sn_mirrored_layer *layer;
        uint32_t shard = 0;
        uint64_t left;
        SN_TRY(find_wanted(mirror, &layer, &shard, &left));
        if (mirror->must_restore) {
            break;
        }
        if (mirror->progress != NULL && done + left > 0 &&
            mirror->progress(mirror->context, done, done + left) != 0) {
            return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
        }
        if (layer == NULL) {
            SN_TRY(count_held(mirror));
            mirror->wanting = false;
            mirror->whole = true;
            break;
        }
        SN_TRY(load_shard(mirror, layer, shard, room));
        done += sn_shard_size(&layer->layer.geometry);
        if (sn_steady_ms() >= followed_at + FOLLOW_PERIOD_MS) {
            SN_TRY(sn_cursor_follow(&mirror->cursor, NULL));
            followed_at = sn_steady_ms();
        }
    }
    return SEEN_OK;
}

seen_status sn_load_wanted(sn_mirror *mirror) {
    uint8_t *room = malloc((size_t)2 * SN_MAX_SHARD);
    seen_status status = room != NULL ? load_shards(mirror, room) : sn_out_of_memory();
    free(room);
    mirror->changes++;
    return status;
}

static seen_status find_layer(sn_mirror *mirror, const sn_layer *layer, uint8_t *room) {
    sn_store *remote = mirror->remote;
    sn_layer stored;
    seen_status status = remote->ops->read_layers(remote, layer->number, 1, &stored);
    bool found = status == SEEN_OK && sn_geometry_equal(&stored.geometry, &layer->geometry);
    for (uint32_t shard = 0; found && shard < layer->geometry.shards; shard++) {
        status = remote->ops->read_shard(remote, layer, shard, room, &(uint64_t){0});
        if (status != SEEN_OK) {
            return sn_unless_retired(mirror, layer->number, status);
        }
        SN_TRY(sn_bits_are_in(mirror->bits, layer, shard, room, room + SN_MAX_SHARD, &found));
    }
    SN_TRY(status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status);
    SN_TRY(found ? SEEN_OK : remote->ops->read_marks(remote, &mirror->cursor.marks));
    mirror->log_went_back |= !found && layer->number >= mirror->cursor.marks.at[SN_RETIRED];
    return SEEN_OK;
}

seen_status sn_find_own_bits(sn_mirror *mirror) {
    uint8_t *room = malloc((size_t)2 * SN_MAX_SHARD);
    seen_status status = room != NULL ? SEEN_OK : sn_out_of_memory();
    for (size_t i = mirror->bits->count; i-- > 0 && status == SEEN_OK && !mirror->log_went_back;) {
        status = find_layer(mirror, &mirror->bits->layers[i].layer, room);
    }
    free(room);
    return status;
}

seen_status sn_audit(sn_mirror *mirror) {
    uint64_t began = sn_steady_ms();
    if (began < mirror->audit_at) {
        return SEEN_OK;
    }
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < mirror->bits->count && status == SEEN_OK; i++) {
        status = survey(mirror, &mirror->bits->layers[i]);
    }
    /* Answers need only the log's server, so another that is away stops no one. */
    SN_TRY(status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status);
    uint64_t ended = sn_steady_ms();
    mirror->audit_at =
        ended + sn_min(sn_max(AUDIT_PERIOD_MS, AUDIT_REST * (ended - began)),
                       status == SEEN_OK ? 5 * AUDIT_PERIOD_MS : MAX_AUDIT_PERIOD_MS);
    if (status == SEEN_OK && !mirror->must_restore) {
        mirror->cleared = mirror->cursor.marks.at[SN_CLEARED];
    }
    return SEEN_OK;
}
