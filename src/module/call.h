/* What the module does to one shard for one request. This part knows nothing of Redis, so that a
 * fuzzer can run it without a server. core/module_wire.h has the layout of requests and replies.
 *
 * Each function returns NULL, or the error to reply with. Any client can send any request and store
 * any string, so no function trusts the bytes of either. */
#ifndef SEEN_MODULE_CALL_H
#define SEEN_MODULE_CALL_H

#include "core/kernel.h"
#include "core/module_wire.h"

typedef struct sn_module_call {
    /* Filled by sn_module_parse. */
    uint64_t stamp;
    uint64_t quota;
    size_t count;
    sn_hash hashes[SN_WIRE_MAX_HASHES];

    /* Filled by sn_module_apply. */
    sn_bitmap bitmap;
    size_t added;   /* this many hashes from the start were added, and the rest only checked */
    size_t changed; /* how many of the added hashes were absent */
    uint8_t absent[SN_WIRE_MAX_HASHES];
    uint8_t reply[SN_WIRE_BITMAP_AT + SN_WIRE_MAX_HASHES / 8];
} sn_module_call;

/* Returns the error that sn_module_parse or sn_module_apply would return, and changes nothing. It
 * adds the number of the request's hashes to `*total`, which counts them for the whole command. It
 * also prefetches their first blocks, so that the shards of one command wait for
 * memory together. */
const char *sn_module_validate(const uint8_t *request, size_t request_size, const uint8_t *shard,
                               size_t size, size_t *total);

const char *sn_module_parse(sn_module_call *call, const uint8_t *request, size_t size);

/* Checks the parsed hashes against the shard, and writes the reply. With `add` it also adds them,
 * unless the shard is sealed, and stops adding when the shard's count reaches the quota. */
const char *sn_module_apply(sn_module_call *call, uint8_t *shard, size_t size, bool add);

#endif
