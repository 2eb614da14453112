/* The module refuses what is not a request or a shard, and else acts as a bit-by-bit model does. */
#include "fuzz.h"

#include <stdlib.h>

#include "core/format.h"
#include "module/call.h"

/* An input is these fields, and then the request. A shard of a valid size is too rare to come by
 * chance, so the fields make one, and the flags damage it. */
enum {
    FLAGS_AT,
    LANES_AT,
    BLOCK_SHIFT_AT,
    BLOCKS_AT,
    FILL_AT,
    SIZE_ERROR_AT,
    COUNT_AT,
    DAMAGE_AT = COUNT_AT + 8,
    REQUEST_AT = DAMAGE_AT + SN_HEADER_SIZE
};

enum {
    ADD = 1,
    SEALED = 2,
    DAMAGED = 4,
    RESIZED = 8,
    OWN_STAMP = 16,
    RAW = 32,
    LONGEST = 64
};

static sn_module_call call;

/* Allocates exactly `size` bytes, so that the sanitizer sees any overrun, and repeats `pattern` in
 * them. */
static uint8_t *filled_with(const uint8_t *pattern, size_t pattern_size, size_t size) {
    uint8_t *bytes = malloc(sn_max(size, 1));
    assert(bytes != NULL);
    for (size_t at = 0; at < size; at += pattern_size) {
        memcpy(bytes + at, pattern, sn_min(pattern_size, size - at));
    }
    return bytes;
}

static uint8_t *make_shard(const uint8_t *data, size_t data_size, size_t *size) {
    uint8_t flags = data[FLAGS_AT];
    if (flags & RAW) {
        *size = data_size - DAMAGE_AT;
        return filled_with(data + DAMAGE_AT, *size, *size);
    }
    sn_layer layer = {.geometry = {.shards = 1,
                                   .lanes = 1 + data[LANES_AT] % SN_MAX_LANES,
                                   .block_size = SN_MIN_BLOCK << data[BLOCK_SHIFT_AT] % 6,
                                   .blocks = 1 + data[BLOCKS_AT] % 16}};
    uint8_t header[SN_HEADER_SIZE];
    sn_header_encode(1, &layer, 0, header);
    header[SN_SEAL_AT] = flags & SEALED;
    memcpy(header + SN_COUNT_AT, data + COUNT_AT, 8);
    for (size_t i = 0; (flags & DAMAGED) && i < SN_HEADER_SIZE; i++) {
        header[i] ^= data[DAMAGE_AT + i];
    }
    *size = sn_shard_size(&layer.geometry);
    if (flags & RESIZED) {
        *size = *size + data[SIZE_ERROR_AT] - SN_HEADER_SIZE - SN_MIN_BLOCK;
    }
    uint8_t *shard = malloc(*size);
    assert(shard != NULL);
    memset(shard, data[FILL_AT], *size);
    memcpy(shard, header, sn_min(*size, sizeof header));
    return shard;
}

static bool is_shard(const uint8_t *shard, size_t size, const uint8_t *request, sn_geometry *g) {
    if (size < SN_HEADER_SIZE || memcmp(shard, "SEENBITS\1", 9) != 0 ||
        memcmp(shard + SN_STAMP_AT, request, 7) != 0) {
        return false;
    }
    *g = (sn_geometry){.shards = 1,
                       .lanes = shard[9],
                       .block_size = (uint32_t)sn_get(shard + 10, 2),
                       .blocks = (uint32_t)sn_get(shard + 12, 4)};
    return g->lanes >= 1 && g->lanes <= SN_MAX_LANES && __builtin_popcount(g->block_size) == 1 &&
           g->block_size >= SN_MIN_BLOCK && g->block_size <= SN_MAX_BLOCK && g->blocks >= 1 &&
           size - SN_HEADER_SIZE == (uint64_t)g->blocks * g->block_size;
}

static bool model_item(uint8_t *shard, const sn_geometry *geometry, sn_hash hash, bool add) {
    uint8_t *block = shard + SN_HEADER_SIZE + sn_block_offset(geometry, hash);
    bool absent = false;
    for (uint32_t lane = 0; lane < geometry->lanes; lane++) {
        uint32_t bit = sn_lane_bit(hash, lane, sn_lane_width(geometry));
        uint8_t mask = (uint8_t)(0x80U >> bit % 8);
        absent |= (block[bit / 8] & mask) == 0;
        block[bit / 8] |= add ? mask : 0;
    }
    return absent;
}

static void check_reply(uint8_t *model, const sn_geometry *geometry, const uint8_t *request,
                        bool add) {
    uint8_t reply[sizeof call.reply] = {0};
    uint64_t before = sn_get(model + SN_COUNT_AT, 8);
    uint64_t stored = before;
    size_t added = 0;
    for (size_t i = 0; i < call.count; i++) {
        bool adds = add && model[SN_SEAL_AT] == 0 && stored < sn_get(request + SN_WIRE_QUOTA_AT, 8);
        sn_hash hash = sn_wire_get_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE);
        bool absent = model_item(model, geometry, hash, adds);
        reply[SN_WIRE_BITMAP_AT + i / 8] |= (uint8_t)(absent << (7 - i % 8));
        stored += adds && absent;
        added += adds;
    }
    sn_put(model + SN_COUNT_AT, 8, stored);
    memcpy(reply + SN_WIRE_STAMP_AT, model + SN_STAMP_AT, 8);
    sn_put(reply + SN_WIRE_COUNT_AT, 8, stored);
    sn_put(reply + SN_WIRE_ADDED_AT, 4, added);
    assert(memcmp(reply, call.reply, sn_wire_reply_size(call.count)) == 0);
    assert(call.added == added && call.changed == stored - before);
}

static void check_call(uint8_t *shard, size_t size, const uint8_t *request, bool add) {
    uint8_t *model = filled_with(shard, size, size);
    sn_geometry geometry;
    bool valid = is_shard(model, size, request, &geometry);
    assert((sn_module_apply(&call, shard, size, add) == NULL) == valid);
    if (valid) {
        check_reply(model, &geometry, request, add);
    }
    assert(memcmp(model, shard, size) == 0);
    free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < REQUEST_AT) {
        return 0;
    }
    size_t given = size - REQUEST_AT;
    size_t request_size = given;
    if ((data[FLAGS_AT] & LONGEST) && given > 0) {
        request_size = (size_t)SN_WIRE_MAX_HASHES * SN_WIRE_HASH_SIZE + given % 64;
    }
    uint8_t *request = filled_with(data + REQUEST_AT, given, request_size);
    size_t shard_size;
    uint8_t *shard = make_shard(data, size, &shard_size);
    if (!(data[FLAGS_AT] & OWN_STAMP) && request_size >= 8 && shard_size >= SN_HEADER_SIZE) {
        memcpy(request, shard + SN_STAMP_AT, 8);
    }
    size_t units = request_size / SN_WIRE_HASH_SIZE;
    bool valid =
        request_size % SN_WIRE_HASH_SIZE == 0 && units >= 1 && units <= SN_WIRE_MAX_HASHES + 1;
    /* The module trusts sn_module_validate, and ignores the results of parsing and applying. */
    size_t total = 0;
    assert((sn_module_validate(request, request_size, shard, shard_size, &total) == NULL) ==
           (valid && is_shard(shard, shard_size, request, &(sn_geometry){0})));
    assert((sn_module_parse(&call, request, request_size) == NULL) == valid);
    if (valid) {
        assert(call.count == units - 1 && total == call.count);
        check_call(shard, shard_size, request, data[FLAGS_AT] & ADD);
    }
    free(request);
    free(shard);
    return 0;
}
