/* Writes a mirror's bits into the checkpoint, deletes the segments that are then not needed, and
 * chooses the size of segments; see checkpoint.h. */
#include "set/mirror/checkpoint.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "set/mirror/load.h"
#include "util/error.h"

enum {
    LOG_SHARE = 8, /* the log is an eighth of the filter */
    TURNS = 32,    /* how many turns cover all sectors, for a filter of up to 256 MiB */
    MIN_SEGMENT = 16 << 10,
    USUAL_SEGMENT = 1 << 20,
    /* A sector that is this many segments behind the sectors whose turn it is has missed its own
     * turn, as when a worker died. */
    OVERDUE_SEGMENTS = 4,
    /* A worker that died after raising SN_LOG_START may have left this many segments undeleted. */
    LEFTOVER_SEGMENTS = 2,
    /* Even a small filter keeps this many closed segments, so that a worker can fall a little
     * behind, and can settle a lost reply. */
    KEPT_SEGMENTS = 3
};

uint64_t sn_mirror_size(const sn_mirror *mirror) {
    uint64_t size = 0;
    for (size_t i = 0; mirror->bits != NULL && i < mirror->bits->count; i++) {
        size += sn_layer_size(&mirror->bits->layers[i].layer.geometry);
    }
    return size != 0 ? size : mirror->first_layer_size;
}

uint64_t sn_segment_size(uint64_t filter_size) {
    uint64_t log = filter_size / LOG_SHARE;
    uint64_t size = sn_max(sn_min(log / TURNS, USUAL_SEGMENT), log / SN_SECTORS);
    return sn_min(sn_max(size, MIN_SEGMENT), SN_MAX_SEGMENT);
}

/* How many sectors to checkpoint for a closed segment of `length` bytes. At this rate, all sectors
 * have had a turn when the log has grown by 1/LOG_SHARE of the filter's size. */
static uint32_t sectors_for(uint64_t length, uint64_t filter_size) {
    return (uint32_t)sn_min(sn_divide_up(length * LOG_SHARE * SN_SECTORS, filter_size), SN_SECTORS);
}

uint64_t sn_usual_log_size(uint64_t filter_size) {
    uint64_t size = sn_segment_size(filter_size);
    return size *
           (sn_max(sn_divide_up(SN_SECTORS, sectors_for(size, filter_size)), KEPT_SEGMENTS) + 1);
}

/* ORs one shard of the mirror into the checkpoint, unless the shard is empty. */
static seen_status checkpoint_shard(sn_mirror *mirror, sn_mirrored_layer *layer, uint32_t shard) {
    sn_store *own = mirror->bits->filter->store;
    sn_store *remote = mirror->remote;
    uint8_t *blocks = malloc(sn_blocks_size(&layer->layer.geometry));
    uint64_t count = 0;
    seen_status status = blocks != NULL
                             ? own->ops->read_shard(own, &layer->layer, shard, blocks, &count)
                             : sn_out_of_memory();
    if (status == SEEN_OK && count > 0) {
        status = remote->ops->log->checkpoint_shard(remote, &layer->layer, shard, blocks, count);
    }
    free(blocks);
    if (status == SEEN_ERR_UNSUPPORTED) {
        return sn_fail(status,
                       "a mirrored filter's workers must checkpoint its log, and this one %s",
                       seen_last_error());
    }
    SN_TRY(status);
    layer->shards[shard].count = sn_max(layer->shards[shard].count, count);
    return SEEN_OK;
}

/* Checkpoints the layer's shards in the `chosen` sectors. For a layer that takes no more items, it
 * skips each sector whose checkpoint has all the layer's segments already. */
static seen_status checkpoint_layer(sn_mirror *mirror, sn_mirrored_layer *layer, const bool *chosen,
                                    const uint64_t *checkpointed) {
    uint32_t shards = layer->layer.geometry.shards;
    bool open = layer->layer.number == mirror->cursor.state.layer;
    for (uint32_t shard = 0; shard < shards; shard++) {
        size_t sector = (size_t)shard * SN_SECTORS / shards;
        if (chosen[sector] && (open || checkpointed[sector] < layer->end_segment)) {
            SN_TRY(checkpoint_shard(mirror, layer, shard));
        }
    }
    return SEEN_OK;
}

/* Checkpoints the `chosen` sectors of every layer, and records that they have all the segments
 * before `end`, which the mirror must have read. Then it deletes the segments that every sector
 * has, but keeps `kept` segments before the cursor's segment. */
static seen_status checkpoint_sectors(sn_mirror *mirror, const bool *chosen, uint64_t *checkpointed,
                                      uint64_t end, uint64_t kept) {
    sn_store *remote = mirror->remote;
    sn_cursor *cursor = &mirror->cursor;
    for (size_t i = 0; i < mirror->bits->count; i++) {
        sn_mirrored_layer *layer = &mirror->bits->layers[i];
        SN_TRY(sn_unless_retired(mirror, layer->layer.number,
                                 checkpoint_layer(mirror, layer, chosen, checkpointed)));
    }
    /* Check the cursor's position again, since a proxy hides a rollback from the epoch guard. After
     * a rollback, the segments before `end` may hold other items than the mirror has. */
    cursor->marks_asked_at = 0;
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP) {
        return SEEN_OK;
    }
    SN_TRY(remote->ops->log->save_progress(remote, chosen, end, checkpointed));
    uint64_t old_start = cursor->marks.at[SN_LOG_START];
    uint64_t start = cursor->segment - sn_min(cursor->segment, kept);
    for (size_t sector = 0; sector < SN_SECTORS; sector++) {
        start = sn_min(start, checkpointed[sector]);
    }
    if (start <= old_start) {
        return SEEN_OK;
    }
    SN_TRY(remote->ops->raise_mark(remote, SN_LOG_START, start));
    return remote->ops->log->remove(remote, old_start - sn_min(old_start, LEFTOVER_SEGMENTS),
                                    start);
}

/* Reads the log to its end, and then runs `work` under an epoch guard. After a gap it does nothing.
 * A rollback could take away the bits that `work` has written, and leave the log as it was. So all
 * of `work` must go to the servers on which the cursor has just found its position. */
static seen_status run_guarded(sn_mirror *mirror, seen_status (*work)(sn_mirror *mirror)) {
    sn_cursor *cursor = &mirror->cursor;
    cursor->marks_asked_at = 0;
    SN_TRY(sn_cursor_follow(cursor, NULL));
    if (cursor->gap != SN_NO_GAP) {
        return SEEN_OK;
    }
    sn_epoch_guard_begin(cursor->marks.epoch);
    seen_status status = work(mirror);
    return sn_epoch_guard_end()
               ? sn_fail(SEEN_ERR_UNAVAILABLE, "a server of %s changed during a checkpoint",
                         mirror->store.location->display)
               : status;
}

/* Reserves and checkpoints the sectors that are due for the segment which this cursor closed. It
 * also takes on overdue sectors, up to as many again. */
static seen_status take_turn(sn_mirror *mirror) {
    sn_store *remote = mirror->remote;
    sn_cursor *cursor = &mirror->cursor;
    uint64_t closed = cursor->closed_segment;
    uint32_t count = sectors_for(cursor->closed_length, sn_mirror_size(mirror));
    cursor->closed_length = 0;
    uint32_t first;
    uint64_t checkpointed[SN_SECTORS];
    SN_TRY(remote->ops->log->take_turn(remote, count, &first, checkpointed));
    bool chosen[SN_SECTORS] = {0};
    uint64_t oldest = UINT64_MAX;
    for (uint32_t i = 0; i < count; i++) {
        chosen[(first + i) % SN_SECTORS] = true;
        oldest = sn_min(oldest, checkpointed[(first + i) % SN_SECTORS]);
    }
    for (uint32_t sector = 0; sector < SN_SECTORS && count > 0; sector++) {
        if (checkpointed[sector] + OVERDUE_SEGMENTS < oldest) {
            chosen[sector] = true;
            count--;
        }
    }
    /* Trim the previous segment, since other writers may still be appending to the segment that has
     * just been closed. */
    SN_TRY(closed > 0 ? remote->ops->log->trim(remote, closed - 1) : SEEN_OK);
    return checkpoint_sectors(mirror, chosen, checkpointed, closed + 1, KEPT_SEGMENTS);
}

seen_status sn_checkpoint_if_due(sn_mirror *mirror) {
    return mirror->cursor.closed_length != 0 ? run_guarded(mirror, take_turn) : SEEN_OK;
}

static seen_status checkpoint_all_sectors(sn_mirror *mirror) {
    bool chosen[SN_SECTORS];
    memset(chosen, true, sizeof chosen);
    return checkpoint_sectors(mirror, chosen, (uint64_t[SN_SECTORS]){0}, mirror->cursor.segment, 0);
}

seen_status sn_checkpoint_all(sn_mirror *mirror) {
    return run_guarded(mirror, checkpoint_all_sectors);
}
