/* Reads, writes and copies runs of bits. Bit `at` of an array is the bit of value 1 << at % 8 in
 * byte at / 8, on every CPU.
 *
 * For speed these functions touch whole words, and so reach past the bits that they are asked for.
 * Every array must be followed by SN_BITS_PADDING more bytes, and is written from front to back. */
#ifndef SEEN_SET_MIRROR_TABLE_BITS_H
#define SEEN_SET_MIRROR_TABLE_BITS_H

#include <stdbool.h>

#include "core/bytes.h"

/* The table's inner loops are compiled twice: for any CPU, and, inside a function that is marked
 * SN_FAST, for a CPU of which sn_cpu_is_fast is true. Their parameter `fast` says which. */
#define SN_INLINE inline __attribute__((always_inline))

#if defined(__x86_64__)
#define SN_FAST __attribute__((target("avx2,bmi,bmi2,popcnt")))
#else
#define SN_FAST
#endif

static inline bool sn_cpu_is_fast(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
#else
    return false;
#endif
}

enum {
    SN_BITS_AT_ONCE = 56, /* the most bits that one load or store can reach, at any alignment */
    SN_BITS_PADDING = 192
};

static SN_INLINE uint64_t sn_low_bits(uint64_t word, unsigned count) {
    return word & ((UINT64_C(1) << count) - 1);
}

static SN_INLINE unsigned sn_count_ones(uint64_t word) {
    return (unsigned)__builtin_popcountll(word);
}

/* Returns where the 1 of `word` is that has `skip` others below it. There must be such a 1. */
static SN_INLINE unsigned sn_select_one(uint64_t word, unsigned skip, bool fast) {
#if defined(__x86_64__)
    if (fast) {
        /* The intrinsic for pdep would not compile in the portable copy of this function. */
        __asm__("pdep %2, %1, %0" : "=r"(word) : "r"(UINT64_C(1) << skip), "r"(word));
        return (unsigned)__builtin_ctzll(word);
    }
#endif
    (void)fast;
    unsigned at = 0;
    for (unsigned half = 32; half > 0; half /= 2) {
        unsigned below = sn_count_ones(sn_low_bits(word >> at, half));
        unsigned is_above = -(unsigned)(skip >= below);
        skip -= below & is_above;
        at += half & is_above;
    }
    return at;
}

static SN_INLINE uint64_t sn_read_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    return le64toh(word);
}

/* Returns the bits from bit `at` on: more than SN_BITS_AT_ONCE of them, and then zeros. */
static SN_INLINE uint64_t sn_read_from(const uint8_t *bytes, uint64_t at) {
    return sn_read_word(bytes + at / 8) >> at % 8;
}

static SN_INLINE uint64_t sn_read_bits(const uint8_t *bytes, uint64_t at, unsigned count) {
    return sn_low_bits(sn_read_from(bytes, at), count);
}

/* Writes as much of `value` as fits in the 8 bytes that start with bit `at`'s byte. */
static SN_INLINE void sn_write_bits(uint8_t *bytes, uint64_t at, uint64_t value) {
    uint64_t word = htole64(sn_low_bits(bytes[at / 8], at % 8) | value << at % 8);
    memcpy(bytes + at / 8, &word, 8);
}

/* Copies 32 bytes that start `shift` bits into `from`. */
static SN_INLINE void sn_copy_shifted(uint8_t *into, const uint8_t *from, uint64_t shift) {
    typedef uint64_t vector __attribute__((vector_size(32)));
    vector words;
    vector next;
    memcpy(&words, from, sizeof words);
    memcpy(&next, from + 1, sizeof next);
#if BYTE_ORDER == LITTLE_ENDIAN
    words = words >> shift | next << (8 - shift);
#else
    for (size_t i = 0; i < 4; i++) {
        words[i] = htole64(le64toh(words[i]) >> shift | le64toh(next[i]) << (8 - shift));
    }
#endif
    memcpy(into, &words, sizeof words);
}

/* Writes the `lead_bits` bits of `lead`, and then `count` bits of `from`, and leaves rubbish after
 * them. It copies `step` bytes at a time, which is a multiple of 32 up to 128. If most calls need
 * only one step, the CPU can predict the end of the loop. */
static SN_INLINE void sn_copy_bits(uint8_t *into, uint64_t into_at, uint64_t lead,
                                   unsigned lead_bits, const uint8_t *from, uint64_t from_at,
                                   uint64_t count, size_t step) {
    sn_write_bits(into, into_at, lead | sn_read_from(from, from_at) << lead_bits);
    /* That has filled up the last byte of the lead. What follows are whole bytes. */
    uint64_t done = -(into_at + lead_bits) % 8;
    into += (into_at + lead_bits + done) / 8;
    from += (from_at + done) / 8;
    uint64_t shift = (from_at + done) % 8;
    do {
#pragma GCC unroll 4
        for (size_t i = 0; i < step; i += 32) {
            sn_copy_shifted(into + i, from + i, shift);
        }
        into += step;
        from += step;
        done += step * 8;
    } while (done < count);
}

#endif
