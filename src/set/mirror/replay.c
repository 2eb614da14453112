#include "set/mirror/replay.h"

#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/fold.h"
#include "set/mirror/late.h"
#include "util/error.h"

static sn_mirror *owner_of(sn_cursor *cursor) {
    return (sn_mirror *)((char *)cursor - offsetof(sn_mirror, cursor));
}

static void start_wanting(sn_mirror *mirror) {
    sn_mirror_set_fresh(mirror, 0);
    mirror->wanting = true;
    mirror->changes++;
}

void sn_want_all(sn_mirror *mirror) {
    start_wanting(mirror);
    for (size_t i = 0; i < mirror->bits->count; i++) {
        mirror->bits->layers[i].surveyed = false;
    }
}

/* One that has been retired meanwhile is left out. */
static seen_status add_layer(sn_mirror *mirror, uint64_t number) {
    sn_store *remote = mirror->remote;
    sn_layer layer;
    seen_status status = remote->ops->read_layers(remote, number, 1, &layer);
    if (status == SEEN_ERR_NOT_FOUND) {
        return sn_unless_retired(mirror, number, SEEN_ERR_LOST);
    }
    return status == SEEN_OK ? sn_bits_append(mirror->bits, &layer) : status;
}

static seen_status reach_layer(sn_cursor *cursor, uint64_t number) {
    sn_mirror *mirror = owner_of(cursor);
    sn_bits *bits = mirror->bits;
    if (bits == NULL) {
        return SEEN_OK;
    }
    uint64_t next = bits->count > 0 ? bits->layers[bits->count - 1].layer.number + 1 : 0;
    for (;; next++) {
        mirror->retired = sn_max(mirror->retired, cursor->marks.at[SN_RETIRED]);
        next = sn_max(next, mirror->retired);
        if (next > number) {
            return SEEN_OK;
        }
        start_wanting(mirror);
        if (bits->count > 0 && bits->layers[bits->count - 1].layer.number == cursor->state.layer) {
            bits->layers[bits->count - 1].open_until = cursor->segment + 1;
        }
        SN_TRY(add_layer(mirror, next));
    }
}

/* A writer has found its items absent from the older layers, which were closed by then. */
static seen_status add(sn_mirror *mirror, const sn_entry *entry, bool awaited) {
    sn_bits *bits = mirror->bits;
    uint32_t taken = sn_entry_taken(&mirror->cursor.state, entry);
    seen_answer scratch[SN_RECORD_ITEMS];
    seen_answer *outcomes = awaited ? mirror->outcomes : scratch;
    taken = sn_bits_find(bits, entry->layer) != NULL ? taken : 0;
    memset(outcomes + taken, SEEN_SKIPPED, entry->count - taken);
    if (taken == 0) {
        return SEEN_OK;
    }
    seen_status status = sn_bits_add(bits, entry->hashes, taken, outcomes);
    mirror->changes++;
    uint32_t won = 0;
    for (uint32_t i = 0; i < taken; i++) {
        won += outcomes[i] == SEEN_NEW;
    }
    mirror->held += won;
    if (!awaited && entry->writer == mirror->cursor.writer) {
        sn_keep_late_wins(mirror, entry->hashes, outcomes, taken);
    }
    return status;
}

/* A shard is loaded only once the log has been read, as it may hold the bits of an entry of ours
 * that is yet to come. */
static seen_status take(sn_cursor *cursor, const sn_entry *entry, bool awaited) {
    sn_mirror *mirror = owner_of(cursor);
    if (mirror->bits == NULL) {
        return SEEN_OK;
    }
    if (entry->kind == SN_ENTRY_ADD) {
        return add(mirror, entry, awaited);
    }
    if (entry->kind == SN_ENTRY_SWITCH) {
        return reach_layer(cursor, entry->layer);
    }
    sn_mirrored_layer *layer = sn_bits_find(mirror->bits, entry->layer);
    if (entry->shard == SN_ALL_SHARDS) {
        sn_want_all(mirror);
    } else if (layer != NULL && entry->shard < layer->layer.geometry.shards) {
        start_wanting(mirror);
        layer->shards[entry->shard].wanted = true;
    }
    return SEEN_OK;
}

static uint64_t segment_size(sn_cursor *cursor) {
    return sn_segment_size(sn_mirror_size(owner_of(cursor)));
}

const sn_log_reader sn_replay = {reach_layer, take, segment_size};
