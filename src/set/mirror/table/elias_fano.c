/* Makes Elias-Fano lists: from a stored form, which it checks, and by a merge with edits. */
#include "set/mirror/table/elias_fano.h"

#include <inttypes.h>
#include <stdlib.h>

#include "util/error.h"
#include "util/system.h"

/* ---- The layout ---- */

static unsigned low_bits_for(unsigned value_bits, uint64_t count) {
    unsigned high_bits = count > 1 ? 64 - (unsigned)__builtin_clzll(count - 1) : 0;
    return value_bits - (unsigned)sn_min(high_bits, value_bits);
}

static uint64_t high_parts(const sn_list *list) {
    return UINT64_C(1) << (list->value_bits - list->low_bits);
}

static uint64_t highs_end(const sn_list *list) {
    return SN_LIST_HIGHS_AT + list->count + high_parts(list);
}

static uint64_t lows_end(const sn_list *list) {
    return list->lows_at + (uint64_t)list->count * list->low_bits;
}

/* The last entry is the count, so that every group has an entry after it. */
static size_t index_entries(const sn_list *list) {
    return sn_divide_up(high_parts(list), SN_LIST_GROUP) + 1;
}

static size_t memory_size(const sn_list *list) {
    return index_entries(list) * sizeof *list->index + sn_divide_up(lows_end(list), 8);
}

/* Returns a list with no memory yet. */
static sn_list lay_out(unsigned value_bits, unsigned low_bits, uint64_t count) {
    sn_list list = {
        .count = (uint32_t)count, .value_bits = (uint8_t)value_bits, .low_bits = (uint8_t)low_bits};
    list.lows_at = sn_divide_up(highs_end(&list), 8) * 8;
    return list;
}

size_t sn_list_stored_size(unsigned value_bits, uint64_t count) {
    sn_list list = lay_out(value_bits, low_bits_for(value_bits, count), count);
    return count > 0 ? sn_divide_up(lows_end(&list), 8) : 0;
}

size_t sn_list_memory_size(unsigned value_bits, uint64_t count) {
    sn_list list = lay_out(value_bits, low_bits_for(value_bits, count), count);
    return memory_size(&list);
}

void sn_list_moved(sn_list *list, void *memory) {
    list->index = memory;
    list->bytes = (uint8_t *)(list->index + index_entries(list));
}

/* Allocates a list, of which only the count is written. The index is zeroed. */
static seen_status allocate(unsigned value_bits, unsigned low_bits, uint64_t count, sn_list *made) {
    *made = lay_out(value_bits, low_bits, count);
    size_t size = memory_size(made);
    uint8_t *memory = count <= SN_LIST_MAX_COUNT ? sn_allocate(size + SN_BITS_PADDING, 1) : NULL;
    if (memory == NULL) {
        return sn_out_of_memory();
    }
    sn_list_moved(made, memory);
    made->lows_at_once = (uint8_t)(low_bits > 0 ? SN_BITS_AT_ONCE / low_bits : 0);
    for (unsigned i = 0; i < made->lows_at_once; i++) {
        made->low_starts = made->low_starts << low_bits | 1;
    }
    memset(memory, 0, (size_t)(made->bytes - memory) + 1);
    memset(memory + size, 0, SN_BITS_PADDING);
    sn_write_bits(made->bytes, 0, count);
    return SEEN_OK;
}

/* ---- Reading values ---- */

static SN_INLINE uint64_t low_part(const sn_list *list, uint64_t rank) {
    return sn_read_bits(list->bytes, list->lows_at + rank * list->low_bits, list->low_bits);
}

/* Returns the next word of the highs, with nothing of what follows them. */
static SN_INLINE uint64_t read_highs(const sn_list *list, uint64_t at) {
    return sn_read_bits(list->bytes, at, (unsigned)sn_min(SN_BITS_AT_ONCE, list->lows_at - at));
}

void sn_list_values(const sn_list *list, uint64_t *values) {
    const sn_list local = *list; /* the compiler then knows that the writes cannot change it */
    uint64_t rank = 0;
    for (uint64_t at = SN_LIST_HIGHS_AT; at < local.lows_at; at += SN_BITS_AT_ONCE) {
        for (uint64_t ones = read_highs(&local, at); ones != 0; ones &= ones - 1, rank++) {
            uint64_t high = at - SN_LIST_HIGHS_AT + (unsigned)__builtin_ctzll(ones) - rank;
            values[rank] = high << local.low_bits | low_part(&local, rank);
        }
    }
}

sn_spot sn_list_search_long(const sn_list *list, uint64_t value, uint64_t rank) {
    uint64_t low = sn_low_bits(value, list->low_bits);
    uint64_t at = SN_LIST_HIGHS_AT + (value >> list->low_bits) + rank;
    uint64_t end = rank;
    for (unsigned ones = SN_BITS_AT_ONCE; ones == SN_BITS_AT_ONCE; at += ones, end += ones) {
        ones = (unsigned)__builtin_ctzll(~sn_read_bits(list->bytes, at, SN_BITS_AT_ONCE));
    }
    for (uint64_t left = end - rank; left > 0; left /= 2) {
        rank += (left + 1) / 2 * (low_part(list, rank + (left - 1) / 2) < low);
    }
    return (sn_spot){(uint32_t)rank, rank < end && low_part(list, rank) == low};
}

/* ---- Checking a stored form ---- */

/* Fills in the index from the highs, which must have the right number of 1s. */
static SN_INLINE void build_index(const sn_list *list, bool fast) {
    size_t last = index_entries(list) - 1;
    size_t group = 1;
    uint64_t zeros_before = 0;
    for (uint64_t at = SN_LIST_HIGHS_AT; group < last; at += SN_BITS_AT_ONCE) {
        uint64_t zeros = sn_low_bits(~read_highs(list, at), SN_BITS_AT_ONCE);
        uint64_t high = group * SN_LIST_GROUP;
        if (zeros_before + sn_count_ones(zeros) >= high) {
            uint64_t end = at + sn_select_one(zeros, (unsigned)(high - 1 - zeros_before), fast);
            list->index[group++] = (uint32_t)(end + 1 - SN_LIST_HIGHS_AT - high);
        }
        zeros_before += sn_count_ones(zeros);
    }
    list->index[last] = list->count;
}

/* Only neighbours with the same high part can be out of order. They show as two 1s in a row. */
static SN_INLINE bool values_rise(const sn_list *list) {
    bool rise = true;
    uint64_t before = 0;
    uint64_t carry = 0;
    for (uint64_t at = SN_LIST_HIGHS_AT; at < list->lows_at; at += SN_BITS_AT_ONCE) {
        uint64_t ones = read_highs(list, at);
        for (uint64_t seconds = ones & (ones << 1 | carry); seconds != 0; seconds &= seconds - 1) {
            uint64_t rank = before + sn_count_ones(ones & (seconds - 1) & ~seconds);
            rise &= low_part(list, rank - 1) < low_part(list, rank);
        }
        before += sn_count_ones(ones);
        carry = ones >> (SN_BITS_AT_ONCE - 1);
    }
    return rise;
}

/* Returns what is wrong with a list of the right size, or else builds its index and returns NULL.
 * Each check relies on the checks before it to stay inside the list. */
static SN_INLINE const char *check(const sn_list *list, bool fast) {
    uint64_t ones = 0;
    for (uint64_t at = SN_LIST_HIGHS_AT; at < list->lows_at; at += SN_BITS_AT_ONCE) {
        ones += sn_count_ones(read_highs(list, at));
    }
    if (ones != list->count) {
        return "its high bits do not match its count";
    }
    if (read_highs(list, highs_end(list) - 1) != 0) {
        return "a fingerprint is out of range";
    }
    if (sn_read_bits(list->bytes, lows_end(list), -lows_end(list) % 8) != 0) {
        return "its spare bits are not zero";
    }
    if (!values_rise(list)) {
        return "its fingerprints are out of order";
    }
    build_index(list, fast);
    return NULL;
}

static SN_FAST const char *check_fast(sn_list list) {
    return check(&list, true);
}

static const char *check_portable(sn_list list) {
    return check(&list, false);
}

seen_status sn_list_read(unsigned value_bits, seen_item bytes, bool fast, sn_list *made) {
    uint32_t count = 0;
    if (bytes.size >= sizeof count) {
        memcpy(&count, bytes.data, sizeof count);
        count = le32toh(count);
    }
    if (count > sn_min(SN_LIST_MAX_COUNT, UINT64_C(1) << value_bits) ||
        bytes.size != sn_list_stored_size(value_bits, count)) {
        return sn_fail(SEEN_ERR_FORMAT, "its %zu bytes do not match its count of %" PRIu32,
                       bytes.size, count);
    }
    SN_TRY(allocate(value_bits, low_bits_for(value_bits, count), count, made));
    if (count == 0) {
        return SEEN_OK;
    }
    memcpy(made->bytes, bytes.data, bytes.size);
    const char *fault = fast ? check_fast(*made) : check_portable(*made);
    if (fault != NULL) {
        free(made->index);
        return sn_fail(SEEN_ERR_FORMAT, "%s", fault);
    }
    return SEEN_OK;
}

/* ---- Merging ----
 *
 * Edits are few beside the values, so a merge does not decode the values. It finds where each edit
 * falls, and copies the runs of bits in between. */

/* An edit, and where it falls in the old list. */
typedef struct splice {
    uint64_t edit;
    sn_run run;
    uint32_t rank; /* the number of smaller values */
} splice;

/* Keeps the edits that make a difference, and returns their number. It sets `total` to the count of
 * the new list. Two short loops are faster than one, as the CPU overlaps more of their steps. */
static SN_INLINE size_t find_splices(const sn_list *list, const uint64_t *edits, size_t count,
                                     bool fast, splice *splices, uint64_t *total) {
    for (size_t i = 0; i < count; i++) {
        splices[i].run = sn_list_run(list, edits[i] >> 1, fast);
    }
    size_t kept = 0;
    uint64_t added = 0;
    for (size_t i = 0; i < count; i++) {
        bool present = edits[i] & 1;
        sn_spot spot = sn_list_search(list, edits[i] >> 1, splices[i].run);
        if (spot.found != present) {
            splices[kept].edit = edits[i];
            splices[kept++].rank = spot.rank;
            added += present;
        }
    }
    *total = list->count + added - (kept - added);
    return kept;
}

/* Splices the highs, or else the lows. A value takes `size` bits there. Each copy leads with the
 * bits that the splice before it adds. */
static SN_INLINE void splice_bits(const sn_list *list, const splice *splices, size_t count,
                                  bool is_highs, const sn_list *made) {
    unsigned size = is_highs ? 1 : list->low_bits;
    size_t step = is_highs ? 32 : 128;
    uint64_t start = is_highs ? SN_LIST_HIGHS_AT : list->lows_at;
    uint64_t from = start;
    uint64_t into = is_highs ? SN_LIST_HIGHS_AT : made->lows_at;
    uint64_t lead = 0;
    unsigned lead_bits = 0;
    for (const splice *each = splices; each < splices + count; each++) {
        uint64_t value = each->edit >> 1;
        uint64_t at =
            start + (uint64_t)each->rank * size + (is_highs ? value >> list->low_bits : 0);
        sn_copy_bits(made->bytes, into, lead, lead_bits, list->bytes, from, at - from, step);
        into += lead_bits + at - from;
        lead_bits = size & -(unsigned)(each->edit & 1);
        lead = is_highs ? lead_bits : sn_low_bits(value, lead_bits);
        from = at + size - lead_bits;
    }
    uint64_t rest = (is_highs ? highs_end(list) : lows_end(list)) - from;
    sn_copy_bits(made->bytes, into, lead, lead_bits, list->bytes, from, rest, step);
    sn_write_bits(made->bytes, into + lead_bits + rest, 0);
}

/* First the new index collects how much each group gains. A loss wraps around, as it should. */
static SN_INLINE void splice_index(const sn_list *list, const splice *splices, size_t count,
                                   const sn_list *made) {
    for (size_t i = 0; i < count; i++) {
        uint64_t high = splices[i].edit >> 1 >> list->low_bits;
        made->index[high / SN_LIST_GROUP + 1] += (uint32_t)(splices[i].edit & 1) * 2 - 1;
    }
    uint32_t gained = 0;
    for (size_t group = 0; group < index_entries(list); group++) {
        gained += made->index[group];
        made->index[group] = list->index[group] + gained;
    }
}

/* Makes a list of the same values, cut into high and low parts as their count now demands. */
static SN_INLINE seen_status recut(const sn_list *list, bool fast, sn_list *made) {
    unsigned low_bits = low_bits_for(list->value_bits, list->count);
    SN_TRY(allocate(list->value_bits, low_bits, list->count, made));
    const sn_list cut = *made;
    memset(cut.bytes + SN_LIST_HIGHS_AT / 8, 0, (cut.lows_at - SN_LIST_HIGHS_AT) / 8 + 1);
    uint64_t rank = 0;
    for (uint64_t at = SN_LIST_HIGHS_AT; at < list->lows_at; at += SN_BITS_AT_ONCE) {
        for (uint64_t ones = read_highs(list, at); ones != 0; ones &= ones - 1, rank++) {
            uint64_t high = at - SN_LIST_HIGHS_AT + (unsigned)__builtin_ctzll(ones) - rank;
            uint64_t value = high << list->low_bits | low_part(list, rank);
            uint64_t one_at = SN_LIST_HIGHS_AT + (value >> low_bits) + rank;
            cut.bytes[one_at / 8] |= (uint8_t)(1U << one_at % 8);
            sn_write_bits(cut.bytes, cut.lows_at + rank * low_bits, sn_low_bits(value, low_bits));
        }
    }
    build_index(&cut, fast);
    return SEEN_OK;
}

static SN_INLINE seen_status merge(const sn_list *list, const uint64_t *edits, size_t count,
                                   bool fast, sn_list *made) {
    splice *splices = sn_allocate(count, sizeof *splices);
    if (splices == NULL) {
        return sn_out_of_memory();
    }
    uint64_t total;
    count = find_splices(list, edits, count, fast, splices, &total);
    seen_status status = allocate(list->value_bits, list->low_bits, total, made);
    const sn_list spliced = *made;
    if (status == SEEN_OK) {
        splice_bits(list, splices, count, true, &spliced);
        splice_bits(list, splices, count, false, &spliced);
        splice_index(list, splices, count, &spliced);
    }
    free(splices);
    if (status == SEEN_OK && list->low_bits != low_bits_for(list->value_bits, total)) {
        status = recut(&spliced, fast, made);
        free(spliced.index);
    }
    return status;
}

/* The list is passed by value, so that the compiler knows that the writes cannot change it. */
static SN_FAST seen_status merge_fast(sn_list list, const uint64_t *edits, size_t count,
                                      sn_list *made) {
    return merge(&list, edits, count, true, made);
}

static seen_status merge_portable(sn_list list, const uint64_t *edits, size_t count,
                                  sn_list *made) {
    return merge(&list, edits, count, false, made);
}

seen_status sn_list_merge(const sn_list *list, const uint64_t *edits, size_t count, bool fast,
                          sn_list *made) {
    return fast ? merge_fast(*list, edits, count, made) : merge_portable(*list, edits, count, made);
}
