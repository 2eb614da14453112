/* Applies the log's records to a mirror's bits. An add sets bits, a switch appends layers, and a
 * reload marks shards of the checkpoint for loading. */
#include "set/mirror/replay.h"

#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/load.h"
#include "set/mirror/unreported.h"
#include "util/error.h"

/* Returns the mirror of which the cursor is a field. */
static sn_mirror *owner_of(sn_cursor *cursor) {
    return (sn_mirror *)((char *)cursor - offsetof(sn_mirror, cursor));
}

/* Stops the mirror from answering by itself until a sync has loaded what it lacks. */
static void set_needs_load(sn_mirror *mirror) {
    sn_mirror_set_fresh_until(mirror, 0);
    mirror->needs_load = true;
    mirror->changes++;
}

void sn_mark_all_for_load(sn_mirror *mirror) {
    set_needs_load(mirror);
    for (size_t i = 0; i < mirror->bits->count; i++) {
        mirror->bits->layers[i].surveyed = false;
    }
}

/* Reads the description of layer `number` from Redis, and appends an empty layer like it to the
 * bits. A layer that has been retired meanwhile is left out. */
static seen_status add_layer(sn_mirror *mirror, uint64_t number) {
    sn_store *remote = mirror->remote;
    sn_layer layer;
    seen_status status = remote->ops->read_layers(remote, number, 1, &layer);
    if (status == SEEN_ERR_NOT_FOUND) {
        return sn_unless_retired(mirror, number, SEEN_ERR_LOST);
    }
    return status == SEEN_OK ? sn_bits_append(mirror->bits, &layer) : status;
}

/* Appends the layers up to `number` that the bits lack, leaving out those that are retired. Each
 * new layer has yet to be loaded from the checkpoint. */
static seen_status reach_layer(sn_cursor *cursor, uint64_t number) {
    sn_mirror *mirror = owner_of(cursor);
    sn_bits *bits = mirror->bits;
    if (bits == NULL) {
        return SEEN_OK;
    }
    uint64_t next = bits->count > 0 ? bits->layers[bits->count - 1].layer.number + 1 : 0;
    for (;; next++) {
        mirror->retired_mark = sn_max(mirror->retired_mark, cursor->marks.at[SN_RETIRED]);
        next = sn_max(next, mirror->retired_mark);
        if (next > number) {
            return SEEN_OK;
        }
        set_needs_load(mirror);
        if (bits->count > 0 && bits->layers[bits->count - 1].layer.number == cursor->state.layer) {
            bits->layers[bits->count - 1].end_segment = cursor->segment + 1;
        }
        SN_TRY(add_layer(mirror, next));
    }
}

/* Sets the bits of the record's accepted hashes. If the present call is awaiting the record, its
 * answers go to `append_answers`. If an earlier call of this handle gave up on it, its wins are
 * kept as unreported.
 *
 * Only the last layer matters. The record's writer found the items absent from the older layers,
 * which by then took no more items. */
static seen_status apply_add(sn_mirror *mirror, const sn_log_record *record, bool awaited) {
    sn_bits *bits = mirror->bits;
    uint32_t accepted = sn_accepted_hashes(&mirror->cursor.state, record);
    seen_answer scratch[SN_RECORD_ITEMS];
    seen_answer *answers = awaited ? mirror->append_answers : scratch;
    accepted = sn_bits_find(bits, record->layer) != NULL ? accepted : 0;
    memset(answers + accepted, SEEN_SKIPPED, record->count - accepted);
    if (accepted == 0) {
        return SEEN_OK;
    }
    seen_status status = sn_bits_add(bits, record->hashes, accepted, answers);
    mirror->changes++;
    uint32_t won = 0;
    for (uint32_t i = 0; i < accepted; i++) {
        won += answers[i] == SEEN_NEW;
    }
    mirror->last_layer_items += won;
    if (!awaited && record->writer == mirror->cursor.writer) {
        sn_keep_unreported_wins(mirror, record->hashes, answers, accepted);
    }
    return status;
}

/* A reload only marks shards. They are loaded once the log has been read to its end, because a
 * shard may have the bits of a record of this handle that is further on, and the handle would then
 * not see its win. */
static seen_status apply_record(sn_cursor *cursor, const sn_log_record *record, bool awaited) {
    sn_mirror *mirror = owner_of(cursor);
    if (mirror->bits == NULL) {
        return SEEN_OK;
    }
    if (record->kind == SN_RECORD_ADD) {
        return apply_add(mirror, record, awaited);
    }
    if (record->kind == SN_RECORD_SWITCH) {
        return reach_layer(cursor, record->layer);
    }
    sn_mirrored_layer *layer = sn_bits_find(mirror->bits, record->layer);
    if (record->shard == SN_ALL_SHARDS) {
        sn_mark_all_for_load(mirror);
    } else if (layer != NULL && record->shard < layer->layer.geometry.shards) {
        set_needs_load(mirror);
        layer->shards[record->shard].needs_load = true;
    }
    return SEEN_OK;
}

static uint64_t next_segment_size(sn_cursor *cursor) {
    return sn_segment_size(sn_mirror_size(owner_of(cursor)));
}

const sn_log_reader sn_replay = {reach_layer, apply_record, next_segment_size};
