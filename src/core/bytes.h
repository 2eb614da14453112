/* Unsigned integers: in a fixed byte order at any alignment, and the arithmetic that C lacks. */
#ifndef SEEN_CORE_BYTES_H
#define SEEN_CORE_BYTES_H

#include <endian.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Big-endian, as Redis's BITFIELD reads them. `size` is 1 to 8. */
static inline uint64_t sn_get(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy((uint8_t *)&value + 8 - size, bytes, size);
    return be64toh(value);
}

static inline void sn_put(uint8_t *bytes, size_t size, uint64_t value) {
    value = htobe64(value);
    memcpy(bytes, (uint8_t *)&value + 8 - size, size);
}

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
