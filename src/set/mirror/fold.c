#include "set/mirror/fold.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "util/error.h"

enum {
    LOG_SHARE = 8, /* the log is an eighth of the filter */
    TURNS = 32,    /* to go round, for a filter of up to 256 MiB */
    MIN_SEGMENT = 16 << 10,
    USUAL_SEGMENT = 1 << 20,
    /* A sector that is so many segments behind its successors has lost its folder. */
    OVERDUE = 4,
    /* A folder that died may have left so many segments behind the start. */
    LEFT_BEHIND = 2,
    /* Even a small filter's log lets a worker miss a few segments, and settle a lost reply. */
    KEPT = 3
};

uint64_t sn_mirror_size(const sn_mirror *mirror) {
    uint64_t size = 0;
    for (size_t i = 0; mirror->bits != NULL && i < mirror->bits->count; i++) {
        size += sn_layer_size(&mirror->bits->layers[i].layer.geometry);
    }
    return size != 0 ? size : mirror->first_size;
}

uint64_t sn_segment_size(uint64_t filter_size) {
    uint64_t log = filter_size / LOG_SHARE;
    uint64_t size = sn_max(sn_min(log / TURNS, USUAL_SEGMENT), log / SN_SECTORS);
    return sn_min(sn_max(size, MIN_SEGMENT), SN_MAX_SEGMENT);
}

static uint32_t sectors_for(uint64_t length, uint64_t filter_size) {
    return (uint32_t)sn_min(sn_divide_up(length * LOG_SHARE * SN_SECTORS, filter_size), SN_SECTORS);
}

uint64_t sn_usual_log_size(uint64_t filter_size) {
    uint64_t size = sn_segment_size(filter_size);
    return size * (sn_max(sn_divide_up(SN_SECTORS, sectors_for(size, filter_size)), KEPT) + 1);
}

static seen_status fold_shard(sn_mirror *mirror, sn_mirrored_layer *layer, uint32_t shard) {
    sn_store *own = mirror->bits->filter->store;
    sn_store *remote = mirror->remote;
    uint8_t *blocks = malloc(sn_blocks_size(&layer->layer.geometry));
    uint64_t count = 0;
    seen_status status = blocks != NULL
                             ? own->ops->read_shard(own, &layer->layer, shard, blocks, &count)
                             : sn_out_of_memory();
    if (status == SEEN_OK && count > 0) {
        status = remote->ops->log->fold_shard(remote, &layer->layer, shard, blocks, count);
    }
    free(blocks);
    if (status == SEEN_ERR_UNSUPPORTED) {
        return sn_fail(status, "a mirrored filter's workers must fold its log, and this one %s",
                       seen_last_error());
    }
    SN_TRY(status);
    layer->shards[shard].count = sn_max(layer->shards[shard].count, count);
    return SEEN_OK;
}

static seen_status fold_layer(sn_mirror *mirror, sn_mirrored_layer *layer, const bool *chosen,
                              const uint64_t *folded) {
    uint32_t shards = layer->layer.geometry.shards;
    bool open = layer->layer.number == mirror->cursor.state.layer;
    for (uint32_t shard = 0; shard < shards; shard++) {
        size_t sector = (size_t)shard * SN_SECTORS / shards;
        if (chosen[sector] && (open || folded[sector] < layer->open_until)) {
            SN_TRY(fold_shard(mirror, layer, shard));
        }
    }
    return SEEN_OK;
}

/* The mirror has all of the segments before `end`. */
static seen_status fold(sn_mirror *mirror, const bool *chosen, uint64_t *folded, uint64_t end,
                        uint64_t kept) {
    sn_store *remote = mirror->remote;
    sn_cursor *cursor = &mirror->cursor;
    for (size_t i = 0; i < mirror->bits->count; i++) {
        sn_mirrored_layer *layer = &mirror->bits->layers[i];
        SN_TRY(sn_unless_retired(mirror, layer->layer.number,
                                 fold_layer(mirror, layer, chosen, folded)));
    }
    /* A proxy hides a rollback from the pin, and those segments would then hold other items. */
    cursor->marks_asked_at = 0;
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP) {
        return SEEN_OK;
    }
    SN_TRY(remote->ops->log->note_folded(remote, chosen, end, folded));
    uint64_t former = cursor->marks.at[SN_LOG_START];
    uint64_t start = cursor->segment - sn_min(cursor->segment, kept);
    for (size_t sector = 0; sector < SN_SECTORS; sector++) {
        start = sn_min(start, folded[sector]);
    }
    if (start <= former) {
        return SEEN_OK;
    }
    SN_TRY(remote->ops->raise_mark(remote, SN_LOG_START, start));
    return remote->ops->log->remove(remote, former - sn_min(former, LEFT_BEHIND), start);
}

/* A rollback could take what a fold has merged, and leave the log as it was. So all of a fold goes
 * to the servers that had the cursor's position when it began. */
static seen_status pinned(sn_mirror *mirror, seen_status (*work)(sn_mirror *mirror)) {
    sn_cursor *cursor = &mirror->cursor;
    cursor->marks_asked_at = 0;
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP) {
        return SEEN_OK;
    }
    sn_epoch_guard_begin(cursor->marks.epoch);
    seen_status status = work(mirror);
    return sn_epoch_guard_end()
               ? sn_fail(SEEN_ERR_UNAVAILABLE, "a server of %s changed during a fold",
                         mirror->store.location->display)
               : status;
}

static seen_status take_turn(sn_mirror *mirror) {
    sn_store *remote = mirror->remote;
    sn_cursor *cursor = &mirror->cursor;
    uint64_t closed = cursor->closed;
    uint32_t count = sectors_for(cursor->closed_at, sn_mirror_size(mirror));
    cursor->closed_at = 0;
    uint32_t first;
    uint64_t folded[SN_SECTORS];
    SN_TRY(remote->ops->log->take_turn(remote, count, &first, folded));
    bool chosen[SN_SECTORS] = {0};
    uint64_t oldest = UINT64_MAX;
    for (uint32_t i = 0; i < count; i++) {
        chosen[(first + i) % SN_SECTORS] = true;
        oldest = sn_min(oldest, folded[(first + i) % SN_SECTORS]);
    }
    for (uint32_t sector = 0; sector < SN_SECTORS && count > 0; sector++) {
        if (folded[sector] + OVERDUE < oldest) {
            chosen[sector] = true;
            count--;
        }
    }
    /* The one before, as writers may still be adding void records to this one. */
    SN_TRY(closed > 0 ? remote->ops->log->trim(remote, closed - 1) : SEEN_OK);
    return fold(mirror, chosen, folded, closed + 1, KEPT);
}

seen_status sn_fold_turn(sn_mirror *mirror) {
    return mirror->cursor.closed_at != 0 ? pinned(mirror, take_turn) : SEEN_OK;
}

static seen_status fold_all(sn_mirror *mirror) {
    bool chosen[SN_SECTORS];
    memset(chosen, true, sizeof chosen);
    return fold(mirror, chosen, (uint64_t[SN_SECTORS]){0}, mirror->cursor.segment, 0);
}

seen_status sn_fold_all(sn_mirror *mirror) {
    return pinned(mirror, fold_all);
}
