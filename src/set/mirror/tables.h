/* The records by which a worker manages a filter's tables. The caller holds the mirror, which is
 * placed in the log. Each of these may fail at a gap; see log.h. */
#ifndef SEEN_SET_MIRROR_TABLES_H
#define SEEN_SET_MIRROR_TABLES_H

#include "set/mirror/state.h"

/* What the filter has at `now`, for sizing a table of this generation. */
sn_usage sn_usage_of(const sn_mirror *mirror, uint64_t now, uint64_t generation);

/* Whether there is an open table that has room, and is of the generation that `now` is in. */
bool sn_can_add(const sn_mirror *mirror, uint64_t now);

/* Takes one step towards that, usually by opening a table. The caller then looks again. The status
 * is SEEN_ERR_FULL if there is no room for a table. */
seen_status sn_make_room(sn_mirror *mirror, uint64_t now);

/* Fails if a generation begins so far after the present that some clock must be wrong. */
seen_status sn_check_generation(const sn_mirror *mirror, uint64_t generation, uint64_t now);

/* Lowers the open table's limit, if other tables or the base have taken more of the error rate or
 * of the max size than they had when it was opened. */
seen_status sn_fit_open_table(sn_mirror *mirror);

/* Whether that is clearly needed, as after a merge that was killed. This leaves the max size out,
 * since that would need the time. The caller need only have the read lock. */
bool sn_limit_is_too_high(const sn_mirror *mirror);

/* Whether this worker has counts to correct. Unless `all` is set, that is only where a table's
 * count is over 0.1% too high. With `all`, a whole mirror that has loaded a stray version also
 * raises the counts that are too low. The caller need only have the read lock. */
bool sn_has_surplus(const sn_mirror *mirror, bool all);
seen_status sn_log_surplus(sn_mirror *mirror, bool all);

/* ---- Merging fingerprints ---- */

/* Fingerprints from a table of another filter, or of former contents. */
typedef struct sn_incoming {
    sn_table_info from;
    uint64_t *keys; /* their sectors are loaded; the functions below may overwrite them */
    size_t count;
    /* Only for healing, and otherwise NULL. This removes from `keys` those that have been forgotten
     * since the gap, and sets `count`. Records then have a guard, so that none can pass a forget.
     */
    seen_status (*drop_forgotten)(void *context, unsigned width, uint64_t *keys, size_t *count);
    void *context;
} sn_incoming;

/* Leaves in `incoming` only the keys that the filter lacks. This does no I/O. */
void sn_keep_lacking(const sn_mirror *mirror, sn_incoming *incoming);

/* Logs the keys that the filter lacks, for a table of their generation and width, which this makes
 * if need be. It adds their number to `*logged`. */
seen_status sn_merge_keys(sn_mirror *mirror, sn_incoming *incoming, uint64_t *logged);

#endif
