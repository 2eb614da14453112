/* The fallback that is stored with a filter, its holder: how it is named, read, written, and
 * carried along by a copy or a merge. What is read from a store is untrusted, and never leads to
 * another server. */
#ifndef SEEN_SET_FALLBACK_STORED_H
#define SEEN_SET_FALLBACK_STORED_H

#include "core/format.h"
#include "set/set.h"

/* An open filter, without its fallbacks. */
typedef struct sn_open_set {
    sn_set *set;
    const sn_location *location;
} sn_open_set;

/* 0 for a foreign layout. */
uint64_t sn_set_id(sn_set *set);

static inline bool sn_has_fallback(const sn_fallback *stored) {
    return stored->address[0] != '\0';
}

/* `mark` rises with each change of the record. It is the one that the holder's last call met, and
 * while it is 0 there is no record and so no I/O. A foreign filter has no fallback. */
seen_status sn_fallback_read(sn_set *holder, sn_fallback *stored, uint64_t *mark);

/* Reads the holder's marks from its store, so that it knows of any change. `holder` may be NULL. */
seen_status sn_fallback_refresh_mark(sn_native *holder);

/* As sn_fallback_read, after sn_fallback_refresh_mark. */
seen_status sn_fallback_read_now(sn_set *holder, sn_fallback *stored);

/* Also upgrades the filter, since older releases would ignore the record. An empty address removes
 * the fallback. */
seen_status sn_fallback_write(sn_native *holder, const sn_fallback *stored);

/* The record by which the filter at `holder` would name `older`. */
seen_status sn_fallback_name(const sn_location *holder, sn_open_set older, sn_fallback *stored);

/* Whether the record of `holder` names `other`, in any spelling that can be told without I/O. */
bool sn_fallback_names(const sn_fallback *stored, sn_open_set holder, sn_open_set other);

/* The same by its address alone, which needs no filter there. */
bool sn_fallback_is_at(const sn_fallback *stored, const sn_location *holder,
                       const sn_location *other);

/* The address of the fallback as the holder's worker would write it. For a fallback that is beside
 * the holder, it has the holder's own folder, or its servers and credentials. Free it even on
 * failure. */
seen_status sn_fallback_locate(const sn_fallback *stored, const sn_location *holder,
                               sn_address *address);

/* The record of the filter at `from`, as the filter at `to` must store it. */
seen_status sn_fallback_transfer(const sn_location *from, const sn_location *to,
                                 sn_fallback *stored);

/* The fallback that `into` must have once it holds all the items of `from`. It no longer needs
 * `from` as one, and it needs the one that `from` has. `*changes` says if that is not its present
 * one. Two different fallbacks are SEEN_ERR_MISMATCH, unless `force` keeps that of `into`. */
seen_status sn_fallback_after_merge(sn_open_set from, sn_open_set into, bool force,
                                    sn_fallback *stored, bool *changes);

#endif
