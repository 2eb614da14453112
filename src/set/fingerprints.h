/* The items of a mirrored filter, in the form in which a copy or a merge takes them in: tables of
 * fingerprints, and any Bloom layers that the filter has as its base. */
#ifndef SEEN_SET_FINGERPRINTS_H
#define SEEN_SET_FINGERPRINTS_H

#include "set/set.h"

typedef struct sn_fingerprint_table {
    uint64_t id;         /* random */
    uint64_t generation; /* the slice of time whose items it holds; 0 without a window */
    unsigned width;      /* a fingerprint is so many top bits of the `place` of an item's hash */
    uint64_t items;
} sn_fingerprint_table;

typedef struct sn_fingerprints sn_fingerprints;

struct sn_fingerprints {
    sn_stored *stored; /* the filter, whose chain of layers is its base; see bloom/base.h */
    const sn_fingerprint_table *tables; /* only those that are live */
    size_t table_count;
    /* Gives the fingerprints in one of the 256 sectors of a table, which are those whose top 8 bits
     * are `sector`. They are in rising order, each in the top bits of its number. The caller frees
     * them. Workers may be adding meanwhile, so there may be a few more than `items` said. */
    seen_status (*list)(const sn_fingerprints *from, const sn_fingerprint_table *table,
                        unsigned sector, uint64_t **keys, size_t *count);
};

#endif
