/* Checks one request of the Redis module, and runs the kernel on its shard. */
#include "module/call.h"

#include "core/format.h"

/* Checks the size of a request, and adds the number of its hashes to `*total`. */
static const char *count_hashes(size_t size, size_t *total) {
    if (size < SN_WIRE_HASHES_AT || (size - SN_WIRE_HASHES_AT) % SN_WIRE_HASH_SIZE != 0) {
        return "ERR the request must be 16 bytes, and 16 more for each hash";
    }
    *total += (size - SN_WIRE_HASHES_AT) / SN_WIRE_HASH_SIZE;
    return *total > SN_WIRE_MAX_HASHES ? "ERR too many hashes: the limit is 4096" : NULL;
}

/* Checks that the string is a whole shard with the expected stamp, and reads its geometry. */
static const char *read_header(const uint8_t *shard, size_t size, uint64_t stamp,
                               sn_geometry *geometry) {
    bool matches = sn_header_decode(shard, size, geometry) &&
                   sn_stamp_matches(sn_get(shard + SN_STAMP_AT, 8), stamp);
    return matches ? NULL : "NOSHARD the key does not hold that shard";
}

const char *sn_module_validate(const uint8_t *request, size_t request_size, const uint8_t *shard,
                               size_t size, size_t *total) {
    size_t before = *total;
    sn_geometry geometry;
    const char *error = count_hashes(request_size, total);
    if (error == NULL) {
        error = read_header(shard, size, sn_get(request, 8), &geometry);
    }
    if (error != NULL) {
        return error;
    }
    for (size_t i = 0; i < *total - before && i < SN_PREFETCH_BURST; i++) {
        sn_hash hash = sn_wire_get_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE);
        const uint8_t *block = shard + SN_HEADER_SIZE + sn_block_offset(&geometry, hash);
        for (uint32_t line = 0; line < geometry.block_size; line += 64) {
            __builtin_prefetch(block + line, 0, 2);
        }
    }
    return NULL;
}

const char *sn_module_parse(sn_module_call *call, const uint8_t *request, size_t size) {
    size_t count = 0;
    const char *error = count_hashes(size, &count);
    if (error != NULL) {
        return error;
    }
    call->count = count;
    call->stamp = sn_get(request, 8);
    call->quota = sn_get(request + SN_WIRE_QUOTA_AT, 8);
    for (size_t i = 0; i < count; i++) {
        call->hashes[i] = sn_wire_get_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE);
    }
    return NULL;
}

static void write_reply(sn_module_call *call, const uint8_t *shard) {
    memcpy(call->reply + SN_WIRE_STAMP_AT, shard + SN_STAMP_AT, 8);
    memcpy(call->reply + SN_WIRE_COUNT_AT, shard + SN_COUNT_AT, 8);
    sn_put(call->reply + SN_WIRE_ADDED_AT, 4, call->added);
    uint8_t *bitmap = call->reply + SN_WIRE_BITMAP_AT;
    memset(bitmap, 0, sn_divide_up(call->count, 8));
    for (size_t i = 0; i < call->count; i++) {
        bitmap[i / 8] |= (uint8_t)(call->absent[i] << (7 - i % 8));
    }
}

const char *sn_module_apply(sn_module_call *call, uint8_t *shard, size_t size, bool add) {
    sn_bitmap *bitmap = &call->bitmap;
    const char *error = read_header(shard, size, call->stamp, &bitmap->geometry);
    if (error != NULL) {
        return error;
    }
    bitmap->blocks = shard + SN_HEADER_SIZE;
    bitmap->stride = 0;
    uint64_t stored = sn_get(shard + SN_COUNT_AT, 8);
    bool may_add = add && shard[SN_SEAL_AT] == 0 && stored < call->quota;
    uint64_t room = may_add ? call->quota - stored : 0;
    call->added = call->changed = 0;
    /* Each step adds no more hashes than there is room for, even if they are all absent. */
    while (call->added < call->count && call->changed < room) {
        size_t step = sn_min(call->count - call->added, room - call->changed);
        call->changed += sn_kernel_run(bitmap, call->hashes + call->added, step, true,
                                       call->absent + call->added);
        call->added += step;
    }
    sn_kernel_run(bitmap, call->hashes + call->added, call->count - call->added, false,
                  call->absent + call->added);
    if (call->changed > 0) {
        sn_put(shard + SN_COUNT_AT, 8, stored + call->changed);
    }
    write_reply(call, shard);
    return NULL;
}
