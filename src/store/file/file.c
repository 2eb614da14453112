/* The file store's table of operations, with the operations that are short: those on small records,
 * on layers and on whole shards. Each takes the lock, works on the mapped bytes and gives the lock
 * back. store.h says what each must do. */
#include "store/file/file.h"

#include <stdio.h>
#include <stdlib.h>

#include "store/file/state.h"
#include "util/error.h"
#include "util/system.h"

/* ---- Small records ---- */

static seen_status upgrade(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    file->mapping.bytes[SN_VERSION_AT] = SN_FORMAT_VERSION;
    return sn_file_unlock(file, SEEN_OK);
}

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, false));
    return sn_file_unlock(file, sn_file_marks(file, marks));
}

/* Four of the marks have their own words, apart from the record that holds the other marks. */
static size_t offset_of_mark(sn_mark mark) {
    switch (mark) {
    case SN_CLEARED:
        return SN_FILE_CLEARED_AT;
    case SN_FALLBACK:
        return SN_FILE_FALLBACK_MARK_AT;
    case SN_LOG_BEGUN:
        return SN_FILE_LOG_BEGUN_AT;
    case SN_HAS_QUEUE:
        return SN_FILE_HAS_QUEUE_AT;
    default:
        return SN_FILE_MARKS_AT + sn_mark_offset(mark);
    }
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    uint8_t *word = file->mapping.bytes + offset_of_mark(mark);
    sn_file_commit(word, sn_max(sn_get(word, 8), value));
    return sn_file_unlock(file, SEEN_OK);
}

static seen_status read_fallback(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, false));
    memcpy(record, file->mapping.bytes + SN_FILE_FALLBACK_AT, SN_FALLBACK_RECORD_SIZE);
    return sn_file_unlock(file, SEEN_OK);
}

static seen_status write_fallback(sn_store *store, const uint8_t *record, size_t size) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    uint8_t *stored = memcpy(file->mapping.bytes + SN_FILE_FALLBACK_AT, record, size);
    memset(stored + size, 0, SN_FALLBACK_RECORD_SIZE - size);
    return sn_file_unlock(file, SEEN_OK);
}

static seen_status now(sn_store *store, uint64_t *time) {
    (void)store;
    *time = sn_unix_ms();
    return SEEN_OK;
}

/* ---- Layers ---- */

static seen_status read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, false));
    seen_status status = SEEN_OK;
    for (size_t i = 0; i < count && status == SEEN_OK; i++) {
        sn_bitmap bitmap;
        status = sn_file_find_layer(file, first + i, &layers[i], &bitmap);
    }
    return sn_file_unlock(file, status);
}

static seen_status make_layer(sn_store *store, sn_layer *layer) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    return sn_file_unlock(file, sn_file_add_layer(file, layer));
}

/* A file needs no seals. Each pass reads the marks under the lock, so a writer learns of a newer
 * layer before it can write to an older layer. */
static seen_status seal_layer(sn_store *store, const sn_layer *layer) {
    (void)store;
    (void)layer;
    return SEEN_OK;
}

static seen_status remove_layer(sn_store *store, const sn_layer *layer) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    return sn_file_unlock(file, sn_file_drop_layer(file, layer));
}

/* ---- Whole shards ---- */

/* Takes the lock, and gives the shard's header, which its blocks follow. `problem` is as from
 * sn_file_shard_problem. On failure the lock is not held. */
static seen_status lock_shard(sn_file_store *file, const sn_layer *layer, uint32_t shard,
                              bool write, uint8_t **header, const char **problem) {
    SN_TRY(sn_file_lock(file, write));
    sn_bitmap bitmap;
    seen_status status = sn_file_bitmap(file, layer, &bitmap);
    if (status != SEEN_OK) {
        (void)sn_file_unlock(file, status);
        return status;
    }
    *header = sn_file_header(&bitmap, shard);
    *problem = sn_file_shard_problem(file, layer, &bitmap, shard);
    return SEEN_OK;
}

/* Like lock_shard, but a shard with a problem is a failure. */
static seen_status lock_intact_shard(sn_file_store *file, const sn_layer *layer, uint32_t shard,
                                     bool write, uint8_t **header) {
    const char *problem;
    SN_TRY(lock_shard(file, layer, shard, write, header, &problem));
    if (problem != NULL) {
        return sn_file_unlock(file, sn_store_lost_shard(&file->store, layer, shard, problem));
    }
    return SEEN_OK;
}

/* Call this before reading whole shards, so that damage to a copy is not passed on. */
static seen_status verify_checksum(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, false));
    return sn_file_unlock(file, sn_file_verify_checksum(file));
}

/* Besides the shards there is only the checksum to examine, and a wrong one cannot be repaired. */
static seen_status examine(sn_store *store, bool repair, const sn_reporter *reporter) {
    (void)repair;
    (void)reporter;
    return verify_checksum(store);
}

static seen_status survey(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states) {
    if (count_bits) {
        SN_TRY(verify_checksum(store));
    }
    /* The lock is taken for one shard at a time, so that workers never wait long. */
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        uint8_t *header;
        sn_shard_state state = {0};
        SN_TRY(lock_shard(sn_file_of(store), layer, shard, false, &header, &state.problem));
        if (state.problem == NULL) {
            state.count = sn_get(header + SN_COUNT_AT, 8);
            size_t size = count_bits ? sn_blocks_size(&layer->geometry) : 0;
            state.set_bits = sn_count_bits(header + SN_HEADER_SIZE, size);
        }
        states[shard] = state;
        (void)sn_file_unlock(sn_file_of(store), SEEN_OK);
    }
    return SEEN_OK;
}

static seen_status read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    uint8_t *header;
    SN_TRY(verify_checksum(store));
    SN_TRY(lock_intact_shard(sn_file_of(store), layer, shard, false, &header));
    memcpy(blocks, header + SN_HEADER_SIZE, sn_blocks_size(&layer->geometry));
    *count = sn_get(header + SN_COUNT_AT, 8);
    return sn_file_unlock(sn_file_of(store), SEEN_OK);
}

static seen_status write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t count) {
    uint8_t *header;
    SN_TRY(lock_intact_shard(sn_file_of(store), layer, shard, true, &header));
    memcpy(header + SN_HEADER_SIZE, blocks, sn_blocks_size(&layer->geometry));
    sn_put(header + SN_COUNT_AT, 8, count);
    return sn_file_unlock(sn_file_of(store), SEEN_OK);
}

static seen_status merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t added) {
    uint8_t *header;
    SN_TRY(lock_intact_shard(sn_file_of(store), layer, shard, true, &header));
    sn_or_bytes(header + SN_HEADER_SIZE, blocks, sn_blocks_size(&layer->geometry));
    sn_put(header + SN_COUNT_AT, 8, sn_get(header + SN_COUNT_AT, 8) + added);
    return sn_file_unlock(sn_file_of(store), SEEN_OK);
}

static seen_status restore_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count) {
    uint8_t *header;
    SN_TRY(lock_intact_shard(sn_file_of(store), layer, shard, true, &header));
    sn_or_bytes(header + SN_HEADER_SIZE, blocks, sn_blocks_size(&layer->geometry));
    sn_put(header + SN_COUNT_AT, 8, sn_max(sn_get(header + SN_COUNT_AT, 8), count));
    return sn_file_unlock(sn_file_of(store), SEEN_OK);
}

static seen_status repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                bool sealed) {
    (void)sealed; /* a file has no use for seals */
    sn_file_store *file = sn_file_of(store);
    uint8_t *header;
    const char *problem;
    SN_TRY(lock_shard(file, layer, shard, true, &header, &problem));
    if (problem != NULL) {
        memset(header + SN_HEADER_SIZE, 0, sn_blocks_size(&layer->geometry));
        sn_header_encode(file->id, layer, shard, header);
    }
    return sn_file_unlock(file, SEEN_OK);
}

/* ---- The table ---- */

static void close_store(sn_store *store) {
    sn_file_store *file = sn_file_of(store);
    if (file->has_appended && !file->staged && file->mapping.fd >= 0) {
        /* If this fails, the system still writes the entries. The caller's last error stays. */
        char message[SN_MESSAGE_SIZE];
        (void)snprintf(message, sizeof message, "%s", seen_last_error());
        (void)sn_file_sync_log(file);
        sn_set_message("%s", message);
    }
    sn_file_detach(file);
    free(file->tallies);
    free(file);
}

static const sn_log_ops log_operations = {.begin = sn_file_begin_log,
                                          .round_trip = sn_file_round_trip,
                                          .read_states = sn_file_read_states,
                                          .add_state = sn_file_add_state,
                                          .trim = sn_file_trim,
                                          .find_sectors = sn_file_find_sectors,
                                          .read_sectors = sn_file_read_sectors,
                                          .write_sectors = sn_file_write_sectors,
                                          .delete_older = sn_file_delete_older};

static const sn_store_ops operations = {.close = close_store,
                                        .open = sn_file_open,
                                        .create = sn_file_create,
                                        .publish = sn_file_publish,
                                        .destroy = sn_file_destroy,
                                        .upgrade = upgrade,
                                        .read_marks = read_marks,
                                        .raise_mark = raise_mark,
                                        .read_fallback = read_fallback,
                                        .write_fallback = write_fallback,
                                        .lease = sn_file_lease,
                                        .now = now,
                                        .check_room = sn_file_check_room,
                                        .read_layers = read_layers,
                                        .make_layer = make_layer,
                                        .seal_layer = seal_layer,
                                        .remove_layer = remove_layer,
                                        .pass = sn_file_pass,
                                        .survey = survey,
                                        .read_shard = read_shard,
                                        .write_shard = write_shard,
                                        .merge_shard = merge_shard,
                                        .restore_shard = restore_shard,
                                        .repair_shard = repair_shard,
                                        .peek = sn_file_peek,
                                        .examine = examine,
                                        .log = &log_operations};

seen_status sn_file_store_new(const sn_location *location, bool writable, sn_store **store) {
    sn_file_store *file = calloc(1, sizeof *file);
    if (file == NULL) {
        return sn_out_of_memory();
    }
    file->store =
        (sn_store){.ops = &operations, .location = location, .batch_limit = SN_FILE_BATCH};
    file->mapping = (sn_mapping){.name = location->display,
                                 .fd = -1,
                                 .writable = writable,
                                 .lock_timeout_ms = location->place->timeout_ms,
                                 .thread_lock = SN_LATCH(false)};
    *store = &file->store;
    return SEEN_OK;
}
