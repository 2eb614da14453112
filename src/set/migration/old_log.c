/* Reads release 1.1's log, and keeps its hashes; see old_log.h. Workers of 1.1 may be appending to
 * the log meanwhile, and deleting the segments that they have checkpointed. */
#include "set/migration/old_log.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "store/redis/segments.h"
#include "util/error.h"
#include "util/system.h"

/* The sizes and offsets are those of docs/format.md. */
enum {
    TAG_SIZE = 8,
    HEADER_ITEMS_AT = 40,
    HEADER_CHECKSUM_AT = HEADER_ITEMS_AT + 8 * SN_MAX_LAYERS,
    HEADER_SIZE = HEADER_CHECKSUM_AT + 8 + TAG_SIZE,
    MAX_SEGMENT_SIZE = 3 << 20,

    RECORD_KIND_AT = 4, /* the checksum comes before it, and covers the rest */
    RECORD_COUNT_AT = 5,
    RECORD_LAYER_AT = 16,
    RECORD_SURPLUS_AT = 24,
    RECORD_LIMIT_AT = 32,
    RECORD_HASHES_AT = 40,
    HASH_SIZE = 16,
    MAX_HASHES = 4096,
    MAX_RECORD_SIZE = RECORD_HASHES_AT + HASH_SIZE * MAX_HASHES + TAG_SIZE,

    READ_SIZE = 4 * MAX_RECORD_SIZE,
    ATTEMPTS = 16
};

enum {
    ADD_RECORD = 1,
    SWITCH_RECORD = 2,
    RELOAD_RECORD = 3
};

/* No filter has this layer, so every reader ignores an add to it. */
#define NO_LAYER UINT64_MAX

/* ---- The hashes ----
 *
 * The top bits of a hash choose both its bucket and its shard. So a lookup scans one bucket, and
 * the hashes of a shard are in one run of buckets. */

enum {
    BUCKETS = 1 << 14
};

typedef struct logged_hash {
    sn_hash hash;
    uint64_t layer;
} logged_hash;

typedef struct sn_bucket {
    logged_hash *hashes;
    size_t count;
    size_t room;
} sn_bucket;

static seen_status keep_hash(sn_old_log *log, sn_hash hash) {
    if (log->buckets == NULL) {
        log->buckets = calloc(BUCKETS, sizeof *log->buckets);
    }
    if (log->buckets == NULL) {
        return sn_out_of_memory();
    }
    sn_bucket *bucket = &log->buckets[sn_scale(hash.place, BUCKETS)];
    if (bucket->count == bucket->room) {
        size_t room = bucket->room + bucket->room / 2 + 2;
        logged_hash *grown = realloc(bucket->hashes, room * sizeof *grown);
        if (grown == NULL) {
            return sn_out_of_memory();
        }
        bucket->hashes = grown;
        bucket->room = room;
    }
    bucket->hashes[bucket->count++] = (logged_hash){hash, log->layer};
    return SEEN_OK;
}

void sn_old_log_reset(sn_old_log *log) {
    for (size_t i = 0; log->buckets != NULL && i < BUCKETS; i++) {
        free(log->buckets[i].hashes);
    }
    free(log->buckets);
    *log = (sn_old_log){
        .store = log->store, .use = log->use, .marks = log->marks, .last_write = log->last_write};
}

bool sn_old_log_has(const sn_old_log *log, const sn_layer *layers, size_t layer_count,
                    sn_hash hash) {
    if (log->buckets == NULL) {
        return false;
    }
    const sn_bucket *bucket = &log->buckets[sn_scale(hash.place, BUCKETS)];
    for (size_t i = 0; i < bucket->count; i++) {
        const logged_hash *each = &bucket->hashes[i];
        bool is_equal = each->hash.place == hash.place && each->hash.bits == hash.bits;
        for (size_t layer = 0; is_equal && layer < layer_count; layer++) {
            if (layers[layer].number == each->layer) {
                return true;
            }
        }
    }
    return false;
}

/* Counts the shard's hashes that `bitmap` lacks, and adds them. With no bitmap, it counts all. */
static uint64_t add_hashes_of_shard(const sn_old_log *log, const sn_layer *layer, uint32_t shard,
                                    const sn_bitmap *bitmap) {
    uint32_t shards = layer->geometry.shards;
    uint64_t end = log->buckets != NULL ? sn_divide_up((uint64_t)(shard + 1) * BUCKETS, shards) : 0;
    uint64_t absent = 0;
    for (uint64_t index = (uint64_t)shard * BUCKETS / shards; index < end; index++) {
        const sn_bucket *bucket = &log->buckets[index];
        for (size_t i = 0; i < bucket->count; i++) {
            const logged_hash *each = &bucket->hashes[i];
            if (each->layer == layer->number &&
                sn_shard_of(&layer->geometry, each->hash) == shard) {
                absent +=
                    bitmap != NULL ? sn_kernel_run(bitmap, &each->hash, 1, true, &(uint8_t){0}) : 1;
            }
        }
    }
    return absent;
}

bool sn_old_log_touches(const sn_old_log *log, const sn_layer *layer, uint32_t shard) {
    return add_hashes_of_shard(log, layer, shard, NULL) > 0;
}

uint64_t sn_old_log_apply(const sn_old_log *log, const sn_layer *layer, uint32_t shard,
                          uint8_t *blocks) {
    sn_bitmap bitmap = {.geometry = layer->geometry};
    bitmap.blocks = blocks;
    return add_hashes_of_shard(log, layer, shard, &bitmap);
}

/* ---- Headers and records ---- */

static size_t record_size(uint64_t hashes) {
    return RECORD_HASHES_AT + HASH_SIZE * hashes + TAG_SIZE;
}

static uint32_t record_checksum(const uint8_t *record, size_t size) {
    return (uint32_t)sn_checksum(record + RECORD_KIND_AT, size - RECORD_KIND_AT);
}

/* Moves past the header at the start of `bytes`, or returns false if it is not this segment's. */
static bool take_header(sn_old_log *log, const uint8_t *bytes, size_t size) {
    if (size < HEADER_SIZE || memcmp(bytes, "SEENSEGM", SN_MAGIC_SIZE) != 0 ||
        sn_get(bytes + HEADER_CHECKSUM_AT, 8) != sn_checksum(bytes, HEADER_CHECKSUM_AT) ||
        sn_get(bytes + 8, 8) != log->segment || sn_get(bytes + 16, 8) <= HEADER_SIZE ||
        sn_get(bytes + 16, 8) > MAX_SEGMENT_SIZE) {
        return false;
    }
    log->segment_size = sn_get(bytes + 16, 8);
    log->layer = sn_get(bytes + 24, 8);
    log->logged = sn_get(bytes + 32, 8);
    for (size_t i = 0; i < SN_MAX_LAYERS; i++) {
        log->items[i] = sn_get(bytes + HEADER_ITEMS_AT + 8 * i, 8);
    }
    log->tag = sn_get(bytes + HEADER_SIZE - TAG_SIZE, TAG_SIZE);
    log->offset = HEADER_SIZE;
    return true;
}

/* The layer accepts only as many of an add's hashes as its limit allows. The writer was not told
 * that it had won the others, and has sent them again to a later layer. */
static seen_status take_add(sn_old_log *log, const uint8_t *record) {
    uint64_t before = log->logged - sn_get(record + RECORD_SURPLUS_AT, 8);
    uint64_t limit = sn_get(record + RECORD_LIMIT_AT, 8);
    uint64_t accepted = sn_min(sn_get(record + RECORD_COUNT_AT, 3), limit - sn_min(limit, before));
    for (size_t i = 0; i < accepted && log->use != SN_READ_COUNTS; i++) {
        const uint8_t *at = record + RECORD_HASHES_AT + HASH_SIZE * i;
        SN_TRY(keep_hash(log, (sn_hash){.place = sn_get(at, 8), .bits = sn_get(at + 8, 8)}));
    }
    log->logged += accepted;
    uint64_t *items = &log->items[log->layer % SN_MAX_LAYERS];
    *items = accepted > 0 ? before + accepted : sn_min(*items, before);
    return SEEN_OK;
}

static void take_switch(sn_old_log *log, uint64_t layer) {
    for (uint64_t i = 0; i < sn_min(layer - log->layer, SN_MAX_LAYERS); i++) {
        log->items[(layer - i) % SN_MAX_LAYERS] = 0;
    }
    log->layer = layer;
    log->logged = 0;
}

/* Moves past a sound record. A reload only tells a mirror to read the checkpoint again. */
static seen_status take_record(sn_old_log *log, const uint8_t *record, size_t size) {
    uint64_t layer = sn_get(record + RECORD_LAYER_AT, 8);
    if (record[RECORD_KIND_AT] == ADD_RECORD && layer == log->layer) {
        SN_TRY(take_add(log, record));
    } else if (record[RECORD_KIND_AT] == SWITCH_RECORD && layer > log->layer) {
        take_switch(log, layer);
    }
    log->offset += size;
    log->tag = sn_get(record + size - TAG_SIZE, TAG_SIZE);
    if (layer != NO_LAYER) {
        log->last_write = log->tag;
    }
    return SEEN_OK;
}

/* Returns the size of the record at the start of `bytes`, or 0 if it is incomplete or damaged. */
static size_t measure_record(const uint8_t *bytes, size_t size) {
    if (size < RECORD_HASHES_AT) {
        return 0;
    }
    uint8_t kind = bytes[RECORD_KIND_AT];
    uint64_t hashes = sn_get(bytes + RECORD_COUNT_AT, 3);
    bool is_sound = kind >= ADD_RECORD && kind <= RELOAD_RECORD &&
                    hashes <= (kind == ADD_RECORD ? MAX_HASHES : 0) &&
                    record_size(hashes) <= size &&
                    sn_get(bytes, 4) == record_checksum(bytes, record_size(hashes));
    return is_sound ? record_size(hashes) : 0;
}

/* ---- Reading on ---- */

static bool is_closed(const sn_old_log *log) {
    return log->is_given_up || (log->offset > 0 && log->offset >= log->segment_size);
}

static bool is_in_last_segment(const sn_old_log *log) {
    return log->segment + 1 >= log->marks.at[SN_LOG_MADE];
}

static seen_status fail_on_segment(const sn_old_log *log, const char *problem) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost data: segment %" PRIu64
                   " of its log %s; restore a backup, or see `seen doctor`",
                   log->store->location->display, log->segment, problem);
}

/* Reads the segment as far as it goes. Each read begins with the tag that the last ended in, so a
 * segment that has been deleted or rolled back meanwhile is noticed. `bytes` has room for
 * READ_SIZE. */
static seen_status read_segment(sn_old_log *log, uint8_t *bytes) {
    size_t size = READ_SIZE;
    do {
        size_t from = log->offset > 0 ? log->offset - TAG_SIZE : 0;
        SN_TRY(sn_segment_read(log->store, log->segment, from, bytes, &size));
        bool continues = log->offset > 0 ? size >= TAG_SIZE && sn_get(bytes, TAG_SIZE) == log->tag
                                         : take_header(log, bytes, size);
        if (!continues) {
            return fail_on_segment(log, size == 0 ? "is missing" : "is damaged");
        }
        /* A full read may end within a record, so the next read gets the last of its records. */
        size_t end = size < READ_SIZE ? size : READ_SIZE - MAX_RECORD_SIZE;
        for (size_t at = log->offset - from; at < end && !is_closed(log); at = log->offset - from) {
            size_t measured = measure_record(bytes + at, size - at);
            SN_TRY(measured > 0 ? take_record(log, bytes + at, measured)
                                : fail_on_segment(log, "is damaged"));
        }
    } while (size == READ_SIZE && !is_closed(log));
    return is_closed(log) || is_in_last_segment(log) ? SEEN_OK
                                                     : fail_on_segment(log, "is truncated");
}

static seen_status read_segments(sn_old_log *log, uint8_t *bytes) {
    for (;;) {
        seen_status status = log->is_given_up ? SEEN_OK : read_segment(log, bytes);
        if (status == SEEN_ERR_LOST && log->use == SN_SALVAGE_HASHES) {
            log->is_given_up = true;
            log->segments_given_up++;
        } else if (status != SEEN_OK) {
            return status;
        }
        if (is_in_last_segment(log)) {
            return SEEN_OK;
        }
        log->segment++;
        log->offset = 0;
        log->is_given_up = false;
    }
}

/* Starts afresh unless the position is still of use by the marks. Returns whether it did. */
static bool choose_position(sn_old_log *log) {
    uint64_t made = log->marks.at[SN_LOG_MADE];
    uint64_t start = log->use == SN_READ_COUNTS ? made - 1 : log->marks.at[SN_LOG_START];
    bool is_in_log = log->first_segment <= start && start <= log->segment && log->segment < made;
    /* The hashes of deleted segments are in the checkpoint, and must not pile up here. */
    bool is_mostly_deleted = start - log->first_segment > made - start;
    if ((log->offset > 0 || log->is_given_up) && is_in_log && !is_mostly_deleted) {
        return false;
    }
    sn_old_log_reset(log);
    log->first_segment = log->segment = start;
    return true;
}

/* A segment that seems lost may have been checkpointed, migrated or rolled back since the marks
 * were read. So it counts as lost only if a fresh start meets it, and the marks explain nothing. */
static seen_status follow(sn_old_log *log, uint8_t *bytes) {
    sn_store *store = log->store;
    const uint64_t *at = log->marks.at;
    sn_attempts attempts = sn_attempts_begin(store->location->place->client, ATTEMPTS);
    SN_TRY(store->ops->read_marks(store, &log->marks));
    do {
        if (sn_is_migrated(&log->marks) || at[SN_LOG_MADE] == 0) {
            sn_old_log_reset(log);
            return SEEN_OK;
        }
        if (at[SN_LOG_START] == at[SN_LOG_MADE] ||
            at[SN_LOG_MADE] - at[SN_LOG_START] > SN_MAX_SEGMENTS) {
            return sn_store_damaged(store, "its marks list a log that it cannot have");
        }
        bool is_fresh_start = choose_position(log);
        sn_failure failure = {0};
        sn_failure_keep(&failure, read_segments(log, bytes));
        if (failure.status != SEEN_ERR_LOST) {
            return sn_failure_restore(&failure);
        }
        uint64_t segment = log->segment;
        sn_epoch epoch = log->marks.epoch;
        sn_old_log_reset(log);
        SN_TRY(store->ops->read_marks(store, &log->marks));
        if (is_fresh_start && log->marks.epoch == epoch && segment >= at[SN_LOG_START] &&
            !sn_is_migrated(&log->marks)) {
            return sn_failure_restore(&failure);
        }
    } while (sn_attempt_again(&attempts));
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s changes faster than it can be read",
                   store->location->display);
}

seen_status sn_old_log_follow(sn_old_log *log) {
    uint8_t *bytes = malloc(READ_SIZE);
    seen_status status = bytes != NULL ? follow(log, bytes) : sn_out_of_memory();
    free(bytes);
    return status;
}

/* ---- Closing ---- */

/* Appends an add to no layer, which reaches the segment's end if one record can. */
static seen_status append_padding(const sn_old_log *log) {
    uint64_t hashes = sn_min((log->segment_size - log->offset) / HASH_SIZE, MAX_HASHES);
    size_t size = record_size(hashes);
    uint64_t tag;
    SN_TRY(sn_random(&tag));
    uint8_t *record = calloc(1, size);
    if (record == NULL) {
        return sn_out_of_memory();
    }
    record[RECORD_KIND_AT] = ADD_RECORD;
    sn_put(record + RECORD_COUNT_AT, 3, hashes);
    sn_put(record + RECORD_LAYER_AT, 8, NO_LAYER);
    sn_put(record + size - TAG_SIZE, TAG_SIZE, tag);
    sn_put(record, 4, record_checksum(record, size));
    seen_status status = sn_segment_append(log->store, log->segment, record, size);
    free(record);
    return status;
}

seen_status sn_old_log_close(sn_old_log *log) {
    /* A stalled worker of 1.1 may begin one more segment, which is then closed too. */
    for (int records = 0; records < 4 * MAX_SEGMENT_SIZE / MAX_RECORD_SIZE; records++) {
        SN_TRY(sn_old_log_follow(log));
        if (log->offset == 0 || is_closed(log)) {
            return SEEN_OK;
        }
        SN_TRY(append_padding(log));
    }
    return sn_store_lags(log->store);
}
