#include "core/bytes.h"
#include "core/kernel.h"

enum {
    RUN = 2048,
    LANES = 3, /* in one stage; each halves the survivors of a full layer */
    STAGES = 2
};

typedef struct survivors {
    size_t count;
    sn_hash hashes[RUN];
    uint16_t origins[RUN];
} survivors;

/* `hashes` may be the survivors' own. Without `origins` they are the first of the run. */
static inline __attribute__((always_inline)) void try_lanes(const sn_bitmap *bitmap,
                                                            const sn_hash *hashes,
                                                            const uint16_t *origins, size_t count,
                                                            uint32_t first, survivors *left) {
    const uint8_t *blocks[RUN];
    uint32_t width = sn_lane_width(&bitmap->geometry);
    size_t start = first * width / 8;
    size_t last = ((first + LANES) * width - 1) / 8;
    uint8_t passed[RUN];
    for (size_t i = 0; i < count; i++) {
        blocks[i] = sn_block_of(bitmap, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t next = i == 0 ? 0 : i + SN_PREFETCH_DISTANCE;
             next <= i + SN_PREFETCH_DISTANCE && next < count; next++) {
            __builtin_prefetch(blocks[next] + start);
            __builtin_prefetch(blocks[next] + last);
        }
        uint32_t all_set = 0x80;
        for (uint32_t lane = first; lane < first + LANES; lane++) {
            uint32_t bit = sn_lane_bit(hashes[i], lane, width);
            all_set &= (uint32_t)blocks[i][bit / 8] << bit % 8;
        }
        passed[i] = (uint8_t)(all_set >> 7);
    }
    /* Apart, as a store whose address waits for a miss holds up the loads after it. */
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        left->hashes[kept] = hashes[i];
        left->origins[kept] = origins != NULL ? origins[i] : (uint16_t)i;
        kept += passed[i];
    }
    left->count = kept;
}

void sn_kernel_sift(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, uint8_t *absent) {
    const sn_bitmap local = *bitmap; /* so that the writes below cannot alias it */
    if (local.geometry.lanes <= STAGES * LANES || count < SN_PREFETCH_BURST) {
        (void)sn_kernel_run(bitmap, hashes, count, false, absent);
        return;
    }
    memset(absent, 1, count);
    for (size_t first = 0; first < count; first += RUN) {
        survivors left;
        uint8_t ruled_out[RUN];
        try_lanes(&local, hashes + first, NULL, sn_min(RUN, count - first), 0, &left);
        try_lanes(&local, left.hashes, left.origins, left.count, LANES, &left);
        (void)sn_kernel_run(&local, left.hashes, left.count, false, ruled_out);
        for (size_t i = 0; i < left.count; i++) {
            absent[first + left.origins[i]] = ruled_out[i];
        }
    }
}
