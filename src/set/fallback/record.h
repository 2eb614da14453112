/* The record by which a stored filter names its fallback: how it is read and written, which filter
 * it names, and what becomes of it in a copy or a merge.
 *
 * The filter that has the record is its *holder*. A fallback is *beside* its holder if it is in the
 * same folder, or on the same server or Cluster. What is read from a store is not trusted, so a
 * record is followed only to a fallback that is beside its holder, and never to another server.
 *
 * Every set that these functions take is a filter alone, without its fallbacks. */
#ifndef SEEN_SET_FALLBACK_RECORD_H
#define SEEN_SET_FALLBACK_RECORD_H

#include "set/stored/stored.h"

static inline bool sn_has_fallback(const sn_fallback *record) {
    return record->address[0] != '\0';
}

/* The filter's id, or 0 for a foreign filter. */
static inline uint64_t sn_set_id(const sn_set *set) {
    return set->stored != NULL ? set->stored->root.id : 0;
}

/* ---- Reading and writing ---- */

/* The holder's mark SN_FALLBACK, which rises with each change of the record. This does no I/O: the
 * value is the one that the holder's last call met. It is 0 if there has never been a record. */
static inline uint64_t sn_fallback_mark(const sn_set *holder) {
    if (holder->stored == NULL) {
        return 0;
    }
    return atomic_load_explicit(&holder->stored->store->fallback_mark, memory_order_relaxed);
}

/* Asks the holder's store for that mark. */
seen_status sn_fallback_refresh_mark(sn_set *holder);

/* Gives the record, and the mark that it was read under. While the mark is 0, this does no I/O and
 * gives an empty record. */
seen_status sn_fallback_read(sn_set *holder, sn_fallback *record, uint64_t *mark);

/* Refreshes the mark, and then reads the record. */
seen_status sn_fallback_read_now(sn_set *holder, sn_fallback *record);

/* Stores the record; an empty address removes the fallback. This also upgrades the filter's format,
 * since older releases would ignore the record. */
seen_status sn_fallback_write(sn_stored *holder, const sn_fallback *record);

/* ---- Which filter a record names ---- */

/* Gives the record by which a filter at `holder` would name `older`. */
seen_status sn_fallback_record_for(const sn_location *holder, const sn_set *older,
                                   sn_fallback *record);

/* Gives the address at which to open the fallback. If that is beside the holder, the address has
 * the holder's present folder, or its servers and credentials. Free it even after a failure. */
seen_status sn_fallback_locate(const sn_fallback *record, const sn_location *holder,
                               sn_address *address);

/* Whether the record names the open filter `other`, by its address or by its id. */
bool sn_fallback_names(const sn_fallback *record, const sn_set *holder, const sn_set *other);

/* ---- Copies and merges ---- */

/* Rewrites the record of the filter at `from` so that it names the same fallback for a filter at
 * `to`. With the same location for both, it brings the record's address up to date. */
seen_status sn_fallback_relocate(const sn_location *from, const sn_location *to,
                                 sn_fallback *record);

/* Gives `copy`, which is a copy of the filter at `from`, the fallback of that filter's `record`. */
seen_status sn_fallback_copy(const sn_location *from, sn_fallback *record, sn_stored *copy);

/* Gives the record that `into` must have once it holds all the items of `from`. It then no longer
 * needs `from` as its fallback, but it does need the fallback of `from`. `*changes` says whether
 * the record must be written. If the two filters have different fallbacks, this fails with
 * SEEN_ERR_MISMATCH, unless `force` keeps the fallback of `into`. */
seen_status sn_fallback_after_merge(sn_set *from, sn_set *into, bool force, sn_fallback *record,
                                    bool *changes);

#endif
