#include "core/kernel.h"

#include "core/bytes.h"

/* The low 32 bits of XXH3-64 of the bytes {'a', lane} and {'b', lane}, made odd. */
const uint32_t sn_lane_factors[2][SN_MAX_LANES] = {
    {0x08237ddb, 0x4ff7a757, 0x53ca0aa5, 0x0854a8b3, 0x4c56ecb3, 0xcf435971, 0x6debe7d7,
     0x52319531, 0xde63be1d, 0x5cebea3d, 0x63849a19, 0xa42cb0b9, 0x7fa35665, 0xd359c939,
     0x58359717, 0xa09bb6ab, 0x7b057697, 0xc7d470e9, 0x96307d63, 0x65ebf1c1, 0x1f2d500b,
     0xb7271fa7, 0x9fdbdb2f, 0x2ee57747, 0xc588eb5d, 0xdb14e12b, 0x0f585265, 0xa26c9d3b,
     0xd0a5fe4f, 0xbfa437db, 0x3966c899, 0x5aa07b2f},
    {0x2163aebf, 0xec34117d, 0xad075ba5, 0x1af157bd, 0xc1741555, 0x5495ab23, 0x6f87e4b3,
     0x0908099f, 0xd508478b, 0x7fdc6705, 0x5838a84b, 0x9777cb2f, 0x166556f7, 0x15437acf,
     0xe94612bd, 0x9ce73591, 0x5adbabc3, 0x8746ff3b, 0x05efbdf3, 0x992d7933, 0xc9634d85,
     0x605c3fbf, 0x9f08d58d, 0x51fb387d, 0x03089333, 0xb10b763f, 0x96d46d3b, 0x82c0d5cd,
     0xd61f0765, 0xe5f82f11, 0xfd29b823, 0xf181a991}};

static inline uint32_t missing_lanes(const uint8_t *block, sn_hash hash, uint32_t lanes,
                                     uint32_t width) {
    uint32_t missing = 0;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        uint32_t bit = sn_lane_bit(hash, lane, width);
        missing |= ((~(uint32_t)block[bit / 8] >> (7 - bit % 8)) & 1) << lane;
    }
    return missing;
}

uint32_t sn_missing_lanes(const sn_geometry *geometry, const uint8_t *block, sn_hash hash) {
    return missing_lanes(block, hash, geometry->lanes, sn_lane_width(geometry));
}

size_t sn_kernel_portable(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                          uint8_t *absent) {
    const sn_bitmap local = *bitmap; /* so that writes to blocks cannot alias it */
    uint32_t width = sn_lane_width(&local.geometry);
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        sn_prefetch(&local, hashes, i, count);
        sn_hash hash = hashes[i];
        uint8_t *block = sn_block_of(&local, hash);
        bool is_absent = missing_lanes(block, hash, local.geometry.lanes, width) != 0;
        for (uint32_t lane = 0; add && is_absent && lane < local.geometry.lanes; lane++) {
            uint32_t bit = sn_lane_bit(hash, lane, width);
            block[bit / 8] |= (uint8_t)(0x80U >> (bit % 8));
        }
        absent[i] = is_absent;
        total += is_absent;
    }
    return total;
}

uint64_t sn_count_bits(const uint8_t *bytes, size_t size) {
    uint64_t total = 0;
    for (size_t at = 0; at + 8 <= size; at += 8) {
        total += (uint64_t)__builtin_popcountll(sn_get(bytes + at, 8));
    }
    return total;
}

void sn_or_bytes(uint8_t *restrict into, const uint8_t *restrict from, size_t size) {
    for (size_t at = 0; at < size; at++) {
        into[at] |= from[at];
    }
}
