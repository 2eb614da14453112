/* An Elias-Fano list is a sorted set of integers, the *values*, in about 2 + log2(range / count)
 * bits each. It never changes: a merge makes a new list.
 *
 * A value is cut into a *high* and a *low* part. The high part has as many bits as count - 1 has,
 * so there are one or two possible high parts for each value. The stored form is
 *
 *     count   4 bytes, little-endian
 *     highs   for each possible high part in turn, a 1 for each value that has it, and then a 0
 *     lows    the low part of each value in turn
 *
 * Both arrays of bits are in the order of bits.h, and are filled with zeros to a whole byte. In
 * memory an *index* comes before the stored form. For every 64th high part, it says how many values
 * have a smaller high part. */
#ifndef SEEN_SET_MIRROR_TABLE_ELIAS_FANO_H
#define SEEN_SET_MIRROR_TABLE_ELIAS_FANO_H

#include "seen.h"
#include "set/mirror/table/bits.h"

enum {
    SN_LIST_MAX_COUNT = INT32_MAX,
    SN_LIST_HIGHS_AT = 32, /* the bit of the stored form at which the highs start */
    SN_LIST_GROUP = 64     /* the high parts for each entry of the index */
};

typedef struct sn_list {
    uint32_t *index;  /* also the start of the list's memory */
    uint8_t *bytes;   /* the stored form */
    uint64_t lows_at; /* the bit of the stored form at which the lows start */
    uint32_t count;
    uint8_t value_bits; /* from 8 to 56 */
    uint8_t low_bits;
} sn_list;

/* An *edit* says that a value is to be present, or absent. Edits sort as their values do. */
static inline uint64_t sn_edit(uint64_t value, bool present) {
    return value << 1 | present;
}

/* ---- Whole lists ----
 *
 * A function that makes a list allocates its memory, and the caller frees `made->index`. */

/* The bytes of a list's stored form, and of all its memory. Neither falls as `count` rises. */
size_t sn_list_stored_size(unsigned value_bits, uint64_t count);
size_t sn_list_memory_size(unsigned value_bits, uint64_t count);

/* Makes a list from a stored form that is not trusted. No bytes at all give an empty list. */
seen_status sn_list_read(unsigned value_bits, seen_item bytes, bool fast, sn_list *made);

/* Makes the list that `edits` turn `list` into. The edits are sorted, and no value comes twice. */
seen_status sn_list_merge(const sn_list *list, const uint64_t *edits, size_t count, bool fast,
                          sn_list *made);

/* Tells the list that its memory has been copied or moved to `memory`. */
void sn_list_moved(sn_list *list, void *memory);

/* Writes the values in rising order. */
void sn_list_values(const sn_list *list, uint64_t *values);

/* ---- Finding a value ----
 *
 * A search reads the index, and then the highs and the lows. Each step is likely to miss the cache,
 * so each can be prefetched. Branches that depend on the value would be mispredicted, and there
 * are none on the usual path. */

static SN_INLINE void sn_list_prefetch_index(const sn_list *list, uint64_t value) {
    __builtin_prefetch(&list->index[(value >> list->low_bits) / SN_LIST_GROUP]);
}

/* Guesses the value's rank from the index, as if the values of a group were evenly spread. */
static SN_INLINE void sn_list_prefetch_bits(const sn_list *list, uint64_t value) {
    uint64_t high = value >> list->low_bits;
    const uint32_t *entry = &list->index[high / SN_LIST_GROUP];
    uint64_t rank = entry[0] + (entry[1] - entry[0]) * (high % SN_LIST_GROUP) / SN_LIST_GROUP;
    const uint8_t *highs = list->bytes + (entry[0] + high - high % SN_LIST_GROUP) / 8;
    const uint8_t *lows = list->bytes + (list->lows_at + rank * list->low_bits) / 8;
    __builtin_prefetch(highs + 3);
    __builtin_prefetch(highs + 25);
    __builtin_prefetch(lows - 8);
    __builtin_prefetch(lows + 20);
}

static SN_INLINE uint64_t sn_list_low(const sn_list *list, uint64_t rank) {
    return sn_read_bits(list->bytes, list->lows_at + rank * list->low_bits, list->low_bits);
}

/* Returns the bit of the stored form at which the 1s for a high part start. */
static SN_INLINE uint64_t sn_list_seek(const sn_list *list, uint64_t high, bool fast) {
    /* The search starts on the 0 that ends the group before. For the first group, the top bit of
     * the count serves as that 0. */
    unsigned skip = high % SN_LIST_GROUP;
    uint64_t at = SN_LIST_HIGHS_AT - 1 + list->index[high / SN_LIST_GROUP] + high - skip;
    for (;;) {
        /* Nearly every group lies within three words, so two are passed with no branch. */
        const uint8_t *bytes = list->bytes + at / 8;
        unsigned first = SN_BITS_AT_ONCE - sn_count_ones(sn_read_bits(bytes, at % 8, 56));
        unsigned second = SN_BITS_AT_ONCE - sn_count_ones(sn_read_bits(bytes + 7, at % 8, 56));
        unsigned past_first = -(unsigned)(skip >= first);
        unsigned past_second = -(unsigned)(skip >= first + second);
        skip -= (first & past_first) + (second & past_second);
        at += (SN_BITS_AT_ONCE & past_first) + (SN_BITS_AT_ONCE & past_second);
        uint64_t zeros = sn_low_bits(~sn_read_bits(list->bytes, at, 56), SN_BITS_AT_ONCE);
        if (__builtin_expect(skip < sn_count_ones(zeros), 1)) {
            return at + sn_select_one(zeros, skip, fast) + 1;
        }
    }
}

/* Does the work of sn_list_find for any number of values with the same high part. */
bool sn_list_find_among_many(const sn_list *list, uint64_t value, uint64_t *rank);

/* Returns whether the list has `value`, and sets `rank` to the number of smaller values. */
static SN_INLINE bool sn_list_find(const sn_list *list, uint64_t value, bool fast, uint64_t *rank) {
    uint64_t high = value >> list->low_bits;
    uint64_t low = sn_low_bits(value, list->low_bits);
    uint64_t at = sn_list_seek(list, high, fast);
    uint64_t first = at - SN_LIST_HIGHS_AT - high;
    unsigned sharing = (unsigned)__builtin_ctzll(~sn_read_bits(list->bytes, at, SN_BITS_AT_ONCE));
    unsigned smaller = 0;
    unsigned equal = 0;
#pragma GCC unroll 3
    for (unsigned i = 0; i < 3; i++) {
        uint64_t other = sn_list_low(list, first + i);
        smaller += other < low;
        equal |= (unsigned)(other == low) << i;
        smaller -= (other < low) & (i >= sharing);
    }
    *rank = first + smaller;
    if (__builtin_expect(smaller == 3, 0)) {
        return sn_list_find_among_many(list, value, rank);
    }
    return sn_low_bits(equal, sharing) != 0;
}

#endif
