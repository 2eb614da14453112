/* Helpers for unsigned integers: reading and writing them as stored bytes, and min, max and
 * division. */
#ifndef SEEN_CORE_BYTES_H
#define SEEN_CORE_BYTES_H

#include <endian.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* sn_get reads, and sn_put writes, an integer of 1 to 8 bytes at any alignment. The byte order is
 * big-endian, because that is how Redis's BITFIELD reads stored integers. */
static inline uint64_t sn_get(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy((uint8_t *)&value + 8 - size, bytes, size);
    return be64toh(value);
}

static inline void sn_put(uint8_t *bytes, size_t size, uint64_t value) {
    value = htobe64(value);
    memcpy(bytes, (uint8_t *)&value + 8 - size, size);
}

/* These two convert between a double and its IEEE 754 bits, which is how a rate is stored. */
static inline uint64_t sn_bits_of_double(double value) {
    uint64_t bits;
    memcpy(&bits, &value, 8);
    return bits;
}

static inline double sn_double_of_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

static inline uint64_t sn_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t sn_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t sn_divide_up(uint64_t a, uint64_t b) {
    return (a + b - 1) / b;
}

#endif
