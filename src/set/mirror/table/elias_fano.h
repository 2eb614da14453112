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
    uint32_t *index;     /* also the start of the list's memory */
    uint8_t *bytes;      /* the stored form */
    uint64_t lows_at;    /* the bit of the stored form at which the lows start */
    uint64_t low_starts; /* a 1 where each of `lows_at_once` low parts starts in a word */
    uint32_t count;
    uint8_t value_bits; /* from 8 to 56 */
    uint8_t low_bits;
    uint8_t lows_at_once; /* how many low parts one load can reach; 0 if they have no bits */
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
 * A search reads the index, then the highs, and then the lows. Each step is likely to miss the
 * cache, so the caller can prefetch for it. A branch that depends on the value would be
 * mispredicted, so there is none on the usual path. */

static SN_INLINE const uint32_t *sn_list_entry(const sn_list *list, uint64_t value) {
    return &list->index[(value >> list->low_bits) / SN_LIST_GROUP];
}

/* Returns the bit of the 0 that ends the group before the value's group. For the first group, the
 * top bit of the count serves as that 0. */
static SN_INLINE uint64_t sn_list_group_at(const sn_list *list, uint64_t value) {
    uint64_t group = (value >> list->low_bits) / SN_LIST_GROUP;
    return SN_LIST_HIGHS_AT - 1 + group * SN_LIST_GROUP + list->index[group];
}

static SN_INLINE void sn_list_prefetch_highs(const sn_list *list, uint64_t value) {
    const uint8_t *highs = list->bytes + sn_list_group_at(list, value) / 8;
    __builtin_prefetch(highs);
    __builtin_prefetch(highs + 16);
}

static SN_INLINE void sn_list_prefetch_lows(const sn_list *list, uint64_t rank) {
    const uint8_t *lows = list->bytes + (list->lows_at + rank * list->low_bits) / 8;
    __builtin_prefetch(lows);
    __builtin_prefetch(lows + 7);
}

/* Guesses the value's rank from the index alone, as if a group's values were evenly spread. */
static SN_INLINE uint64_t sn_list_guess_rank(const sn_list *list, uint64_t value) {
    const uint32_t *entry = sn_list_entry(list, value);
    uint64_t skip = (value >> list->low_bits) % SN_LIST_GROUP;
    return entry[0] + (entry[1] - entry[0]) * skip / SN_LIST_GROUP;
}

/* The values that have one high part. A `count` above SN_BITS_AT_ONCE may be too low. */
typedef struct sn_run {
    uint32_t rank; /* the number of values with a smaller high part */
    uint32_t count;
} sn_run;

/* Returns the run in which `value` would be. */
static SN_INLINE sn_run sn_list_run(const sn_list *list, uint64_t value, bool fast) {
    uint64_t high = value >> list->low_bits;
    uint64_t start = sn_list_group_at(list, value);
    const uint8_t *bytes = list->bytes + start / 8;
    /* The run starts after the 0 that has `skip` others between `bytes` and itself. */
    uint64_t zeros = ~sn_read_word(bytes);
    uint64_t skip = high % SN_LIST_GROUP + sn_count_ones(sn_low_bits(zeros, start % 8));
    uint64_t passed = sn_count_ones(zeros);
    uint64_t is_later = -(uint64_t)(skip >= passed);
    bytes += 8 & is_later;
    skip -= passed & is_later;
    zeros = ~sn_read_word(bytes);
    while (__builtin_expect(skip >= sn_count_ones(zeros), 0)) {
        skip -= sn_count_ones(zeros);
        bytes += 8;
        zeros = ~sn_read_word(bytes);
    }
    uint64_t at = (uint64_t)(bytes - list->bytes) * 8 + sn_select_one(zeros, skip, fast) + 1;
    uint64_t ones = sn_read_from(list->bytes, at) & INT64_MAX;
    return (sn_run){(uint32_t)(at - SN_LIST_HIGHS_AT - high), (uint32_t)__builtin_ctzll(~ones)};
}

/* What a search of a run finds. */
typedef struct sn_spot {
    uint32_t rank; /* the number of smaller values in the list */
    bool found;
} sn_spot;

/* Does the work of sn_list_search for a run of any length. `rank` is that of the run. */
sn_spot sn_list_search_long(const sn_list *list, uint64_t value, uint64_t rank);

/* Searches the value's run. It compares all the low parts in one word at once. With each part's top
 * bit set on one side and cleared on the other, a subtraction cannot borrow from the next part. */
static SN_INLINE sn_spot sn_list_search(const sn_list *list, uint64_t value, sn_run run) {
    unsigned bits = list->low_bits;
    if (__builtin_expect(run.count > list->lows_at_once, 0)) {
        return sn_list_search_long(list, value, run.rank);
    }
    uint64_t lows = sn_read_from(list->bytes, list->lows_at + (uint64_t)run.rank * bits);
    uint64_t wanted = sn_low_bits(value, bits) * list->low_starts;
    uint64_t tops = sn_low_bits(list->low_starts << bits >> 1, run.count * bits);
    uint64_t differ = lows ^ wanted;
    uint64_t rest_is_smaller = ~((lows | tops) - (wanted & ~tops));
    uint64_t smaller = (differ & wanted) | (~differ & rest_is_smaller);
    uint64_t equal = (differ - list->low_starts) & ~differ;
    return (sn_spot){run.rank + sn_count_ones(smaller & tops), (equal & tops) != 0};
}

#endif
