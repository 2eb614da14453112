/* Merges one chain of Bloom layers into another. */
#ifndef SEEN_SET_BLOOM_MERGE_H
#define SEEN_SET_BLOOM_MERGE_H

#include "set/bloom/state.h"

/* Each of these is the entry of the same name in the set's table, where set.h describes it. */
seen_status sn_bloom_merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress);
seen_status sn_bloom_merge_from_bloom(sn_set *set, sn_bloom *from, bool force,
                                      sn_progress progress);

/* What the tables of a mirrored filter take of its error rate and of its max size. */
typedef struct sn_table_share {
    double (*error_rate)(const void *context, uint64_t generation);
    const void *context;
    uint64_t bytes;
} sn_table_share;

/* Merges the live layers of `from` into `to`. `tables` is NULL, or says what fingerprints `to` must
 * have room for besides. */
seen_status sn_merge_chains(sn_bloom *from, sn_bloom *to, const sn_table_share *tables, bool force,
                            sn_progress progress);

/* Each of these fails with SEEN_ERR_FULL if a merge would leave `to` with too much: a generation
 * with this error rate, or layers of so many bytes. */
seen_status sn_check_merged_rate(const sn_bloom *to, double error_rate);
seen_status sn_check_merged_size(const sn_bloom *to, uint64_t bytes);

#endif
