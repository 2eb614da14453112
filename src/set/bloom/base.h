/* The *base* of a mirrored filter: Bloom layers that take no new items.
 *
 * Bloom bits cannot be turned into fingerprints. So a mirrored filter that is made from a Bloom
 * filter keeps that filter's layers, as an ordinary chain under its own root, and adds fingerprints
 * on top. Only a merge from a Bloom filter, a clear, or the passing of a window changes a base.
 * Most mirrored filters have none: their chain has no layers. */
#ifndef SEEN_SET_BLOOM_BASE_H
#define SEEN_SET_BLOOM_BASE_H

#include "set/bloom/merge.h"

/* Whether the marks list any layer. */
static inline bool sn_has_base(const sn_marks *marks) {
    return marks->at[SN_RETIRED] < marks->at[SN_MADE];
}

/* ---- The base in a worker's memory ----
 *
 * Its shards are loaded when they are first needed. Any threads may call the functions that take a
 * const base, even while one thread is calling the others. */

typedef struct sn_base sn_base;

/* Reads the layers' records and their shards' counts, but no bits. `stored` outlives the base. */
seen_status sn_base_open(sn_stored *stored, sn_base **base);
/* `base` may be NULL. */
void sn_base_free(sn_base *base);

/* Whether the base has the layers that the marks list. If not, it must be opened again. */
bool sn_base_matches(const sn_base *base, const sn_marks *marks);

/* Looks the hashes up in the layers that are live at `now`, with no I/O. It sets each answer to
 * SEEN_OLD or SEEN_NEW, or to SEEN_SKIPPED if that needs a shard which is not loaded. */
void sn_base_check(const sn_base *base, uint64_t now, const sn_hash *hashes, size_t count,
                   seen_answer *answers);

/* Loads the shards that these hashes need. A layer that has been retired meanwhile is no error, and
 * counts as loaded and empty. */
seen_status sn_base_load(sn_base *base, const sn_hash *hashes, size_t count);
/* Loads about `bytes` more, and at least one shard if any is left. */
seen_status sn_base_load_more(sn_base *base, uint64_t bytes);
uint64_t sn_base_unloaded_bytes(const sn_base *base);

/* The bytes of the layers that are live at `now`, and the error rate that the layers of one
 * generation have with the items that they hold. */
uint64_t sn_base_size(const sn_base *base, uint64_t now);
double sn_base_error_rate(const sn_base *base, uint64_t generation);

/* Reads the shards' counts again. If a loaded shard has lost items in the store, as by a rollback
 * or a repair, this ORs its bits back in, and sets `*restored`. A lost shard is SEEN_ERR_LOST. */
seen_status sn_base_audit(sn_base *base, bool *restored);

/* Writes a base that is wholly loaded into the new filter `to`, without asking its own store. */
seen_status sn_base_save(const sn_base *base, sn_stored *to);

/* ---- The base in its store ----
 *
 * Each of these also works if there is no base. After a change, the caller tells the workers. */

/* Gives the figures of the live layers as seen_inspect does, which are 0 if there are none. With
 * SEEN_DETAIL_CACHED there is no I/O, and so it gives only the filter's parameters. */
seen_status sn_base_describe(sn_stored *stored, seen_detail detail, seen_info *info,
                             seen_layer_fn each_layer, void *context);
/* Reports on lost shards, and with `repair` puts empty shards in their place and sets `*changed`.
 * It also examines what else the store keeps, such as the checksum of a file. */
seen_status sn_base_doctor(sn_stored *stored, bool repair, const sn_reporter *reporter,
                           bool *changed);

/* Deletes the layers that have expired by `now`. */
seen_status sn_base_expire(sn_stored *stored, uint64_t now);
/* Deletes every layer. */
seen_status sn_base_clear(sn_stored *stored);

/* Copies the live layers into the new filter `to`. */
seen_status sn_base_copy(sn_stored *from, sn_stored *to, sn_progress progress);

/* Merges the live layers of `from` into the base of `into`. `from` is a Bloom filter, or a mirrored
 * filter whose base is meant. Unless `force` is set, this is SEEN_ERR_FULL, and changes nothing, if
 * the base and `tables` would together pass a generation's error rate or the max size. */
seen_status sn_base_merge(sn_stored *from, sn_stored *into, sn_table_share tables, bool force,
                          sn_progress progress);

#endif
