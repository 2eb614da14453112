/* A sector's *recent edits* wait here until there are enough of them to merge into its list.
 *
 * This is a hash table of *buckets*, each of which is one cache line. A value's top bits choose its
 * *home* bucket. Each bucket is kept sorted, and a full bucket passes its largest edit on to the
 * next bucket. So the whole table is sorted, with gaps, and a merge has nothing to sort. */
#ifndef SEEN_SET_MIRROR_TABLE_RECENT_H
#define SEEN_SET_MIRROR_TABLE_RECENT_H

#include "set/mirror/table/elias_fano.h"

#define SN_NO_EDIT UINT64_MAX /* an empty slot, which sorts after every edit */

enum {
    SN_BUCKET_SLOTS = 8,
    SN_BUCKET_SIZE = SN_BUCKET_SLOTS * sizeof(uint64_t),
    /* Only values that are far from random overflow by more buckets than this. They bring the merge
     * forward, so that no search is long. */
    SN_MAX_OVERFLOW = 64
};

typedef struct sn_recent {
    uint64_t *slots;
    uint32_t buckets;
    uint32_t homes; /* the buckets after these only take what overflows */
    uint32_t room;  /* how many more edits it may take */
    bool has_edits;
    bool has_removals;
} sn_recent;

/* Makes an empty table in `buckets` buckets of memory. It needs at least one. */
static inline sn_recent sn_recent_make(void *memory, size_t buckets) {
    memset(memory, 0xff, buckets * SN_BUCKET_SIZE);
    return (sn_recent){.slots = memory,
                       .buckets = (uint32_t)buckets,
                       .homes = (uint32_t)(buckets - sn_min(buckets / 2, 3)),
                       .room = (uint32_t)buckets * (SN_BUCKET_SLOTS - 1)};
}

/* `top` is the top 32 bits of a value, which is filled up with zeros if it is shorter. */
static SN_INLINE uint64_t *sn_recent_home(const sn_recent *recent, uint32_t top) {
    return recent->slots + ((uint64_t)top * recent->homes >> 32) * SN_BUCKET_SLOTS;
}

/* Returns the bucket in which an edit of `value` belongs. The last slot of the table is always
 * empty, and ends the search. */
static SN_INLINE uint64_t *sn_recent_bucket(uint64_t *home, uint64_t value) {
    while (__builtin_expect(home[SN_BUCKET_SLOTS - 1] < sn_edit(value, false), 0)) {
        home += SN_BUCKET_SLOTS;
    }
    return home;
}

/* Returns the slot of that bucket that has the edit of `value`, if there is such an edit. */
static SN_INLINE uint64_t *sn_recent_slot(uint64_t *bucket, uint64_t value) {
    uint64_t least = sn_edit(value, false);
    uint64_t *slot = bucket + (size_t)(bucket[3] < least) * 4;
    slot += (size_t)(slot[1] < least) * 2;
    return slot + (slot[0] < least);
}

/* Puts an edit in its place in a bucket, and returns the largest edit, which no longer fits. */
static SN_INLINE uint64_t sn_recent_insert(uint64_t *bucket, uint64_t edit) {
#pragma GCC unroll 8
    for (size_t i = 0; i < SN_BUCKET_SLOTS; i++) {
        uint64_t other = bucket[i];
        bucket[i] = sn_min(other, edit);
        edit = sn_max(other, edit);
    }
    return edit;
}

/* Enters an edit, in place of any earlier edit of the same value. `room` must not be 0. */
static SN_INLINE void sn_recent_put(sn_recent *recent, uint64_t *home, uint64_t edit) {
    recent->has_edits = true;
    recent->has_removals |= (edit & 1) == 0;
    uint64_t *bucket = sn_recent_bucket(home, edit >> 1);
    uint64_t *slot = sn_recent_slot(bucket, edit >> 1);
    if (*slot >> 1 == edit >> 1) {
        *slot = edit;
        return;
    }
    edit = sn_recent_insert(bucket, edit);
    while (__builtin_expect(edit != SN_NO_EDIT, 0)) {
        bucket += SN_BUCKET_SLOTS;
        edit = sn_recent_insert(bucket, edit);
    }
    recent->room--;
    const uint64_t *last = recent->slots + (size_t)(recent->buckets - 1) * SN_BUCKET_SLOTS;
    if ((bucket == last && last[SN_BUCKET_SLOTS - 2] != SN_NO_EDIT) ||
        bucket - home > SN_MAX_OVERFLOW * SN_BUCKET_SLOTS) {
        recent->room = 0;
    }
}

/* Moves the edits to the front of `slots`, in order, and returns their number. The table must then
 * be made anew. */
static inline size_t sn_recent_pack(const sn_recent *recent) {
    uint64_t *slots = recent->slots;
    uint64_t *end = slots + (size_t)recent->buckets * SN_BUCKET_SLOTS;
    size_t count = 0;
    for (const uint64_t *slot = slots; slot < end; slot++) {
        uint64_t edit = *slot;
        slots[count] = edit;
        count += edit != SN_NO_EDIT;
    }
    return count;
}

#endif
