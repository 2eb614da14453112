/* One call of the module on one shard, apart from the server. */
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
    size_t added;   /* the hashes before this were added, and the rest only checked */
    size_t changed; /* how many of those were absent */
    uint8_t absent[SN_WIRE_MAX_HASHES];
    uint8_t reply[SN_WIRE_BITMAP_AT + SN_WIRE_MAX_HASHES / 8];
} sn_module_call;

/* Each returns NULL, or the error to reply with. Neither trusts a byte of its input. */
const char *sn_module_parse(sn_module_call *call, const uint8_t *request, size_t size);
const char *sn_module_apply(sn_module_call *call, uint8_t *shard, size_t size, bool add);

/* What those two would say, with nothing changed. It adds the request's hashes to `total`, and
 * starts to fetch their blocks, so that the shards of one command wait for memory together. */
const char *sn_module_foresee(const uint8_t *request, size_t request_size, const uint8_t *shard,
                              size_t size, size_t *total);

#endif
