#include "store/file/shards.h"

#include "store/file/checksum.h"
#include "store/file/directory.h"
#include "util/error.h"

const char *sn_file_shard_problem(const sn_file_store *file, const sn_layer *layer,
                                  const sn_bitmap *bitmap, uint32_t shard) {
    uint64_t stamp = sn_get(sn_file_header(bitmap, shard) + SN_STAMP_AT, 8);
    return sn_stamp_matches(stamp, sn_shard_stamp(file->id, layer->number, shard))
               ? NULL
               : "was overwritten";
}

/* Takes the lock and finds the shard, which may be lost. Keeps the lock only on success. */
static seen_status enter_shard(sn_file_store *file, const sn_layer *layer, uint32_t shard,
                               bool write, uint8_t **header, const char **problem) {
    SN_TRY(sn_file_enter(file, write));
    sn_bitmap bitmap;
    seen_status status = sn_file_bitmap(file, layer, &bitmap);
    if (status != SEEN_OK) {
        (void)sn_file_leave(file, status);
        return status;
    }
    *header = sn_file_header(&bitmap, shard);
    *problem = sn_file_shard_problem(file, layer, &bitmap, shard);
    return SEEN_OK;
}

static seen_status enter_sound_shard(sn_file_store *file, const sn_layer *layer, uint32_t shard,
                                     bool write, uint8_t **header) {
    const char *problem;
    SN_TRY(enter_shard(file, layer, shard, write, header, &problem));
    if (problem != NULL) {
        return sn_file_leave(file, sn_store_lost_shard(&file->store, layer, shard, problem));
    }
    return SEEN_OK;
}

seen_status sn_file_examine(sn_store *store, bool repair, const sn_reporter *reporter) {
    (void)repair;
    (void)reporter;
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_enter(file, false));
    return sn_file_leave(file, sn_file_verify(file));
}

seen_status sn_file_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                           sn_shard_state *states) {
    SN_TRY(count_bits ? sn_file_examine(store, false, NULL) : SEEN_OK);
    /* A lock for each shard, so that workers never wait long. */
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        uint8_t *header;
        sn_shard_state state = {0};
        SN_TRY(enter_shard(sn_file_of(store), layer, shard, false, &header, &state.problem));
        if (state.problem == NULL) {
            state.count = sn_get(header + SN_COUNT_AT, 8);
            size_t size = count_bits ? sn_blocks_size(&layer->geometry) : 0;
            state.set_bits = sn_count_bits(header + SN_HEADER_SIZE, size);
        }
        states[shard] = state;
        (void)sn_file_leave(sn_file_of(store), SEEN_OK);
    }
    return SEEN_OK;
}

seen_status sn_file_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               uint8_t *blocks, uint64_t *count) {
    uint8_t *header;
    SN_TRY(sn_file_examine(store, false, NULL));
    SN_TRY(enter_sound_shard(sn_file_of(store), layer, shard, false, &header));
    memcpy(blocks, header + SN_HEADER_SIZE, sn_blocks_size(&layer->geometry));
    *count = sn_get(header + SN_COUNT_AT, 8);
    return sn_file_leave(sn_file_of(store), SEEN_OK);
}

seen_status sn_file_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t count) {
    uint8_t *header;
    SN_TRY(enter_sound_shard(sn_file_of(store), layer, shard, true, &header));
    memcpy(header + SN_HEADER_SIZE, blocks, sn_blocks_size(&layer->geometry));
    sn_put(header + SN_COUNT_AT, 8, count);
    return sn_file_leave(sn_file_of(store), SEEN_OK);
}

seen_status sn_file_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                const uint8_t *blocks, uint64_t added) {
    uint8_t *header;
    SN_TRY(enter_sound_shard(sn_file_of(store), layer, shard, true, &header));
    sn_or_bytes(header + SN_HEADER_SIZE, blocks, sn_blocks_size(&layer->geometry));
    sn_put(header + SN_COUNT_AT, 8, sn_get(header + SN_COUNT_AT, 8) + added);
    return sn_file_leave(sn_file_of(store), SEEN_OK);
}

seen_status sn_file_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 bool sealed) {
    (void)sealed; /* a file has no use for seals */
    sn_file_store *file = sn_file_of(store);
    uint8_t *header;
    const char *problem;
    SN_TRY(enter_shard(file, layer, shard, true, &header, &problem));
    if (problem != NULL) {
        memset(header + SN_HEADER_SIZE, 0, sn_blocks_size(&layer->geometry));
        sn_header_encode(file->id, layer, shard, header);
    }
    return sn_file_leave(file, SEEN_OK);
}
