/* Loads sectors from the checkpoint into a mirror's contents. The caller holds the mirror, which
 * has contents. A load reads the log between its steps, so it may fail at a gap; see log.h. */
#ifndef SEEN_SET_MIRROR_LOAD_H
#define SEEN_SET_MIRROR_LOAD_H

#include "set/mirror/state.h"

/* What to load. Leave zero in the fields that are not needed. */
typedef struct sn_load {
    bool wanted[SN_SECTORS]; /* those that are loaded already are skipped */

    /* A sector is *lost* if it has no sound version that the log can bring up to date. That is
     * SEEN_ERR_LOST, unless it `may_be_lost`. It is then loaded from the newest sound version, or
     * as empty, and its `was_lost` is set. */
    bool may_be_lost[SN_SECTORS];
    bool was_lost[SN_SECTORS];

    /* For a repair of a log that cannot be read. The load then does not read the log, and adds to
     * `adopted` the tables that it finds. */
    sn_tables *adopted;
    sn_version newest; /* of the versions that it has met */
} sn_load;

seen_status sn_load_sectors(sn_mirror *mirror, sn_load *load);

/* About how many bytes of sectors, and perhaps of the base, are not loaded. That is 0 only if none
 * are. */
uint64_t sn_unloaded_bytes(const sn_mirror *mirror, bool with_base);

/* Loads as much of that as takes about a fifth of a second. */
seen_status sn_load_more(sn_mirror *mirror, bool with_base);

/* Loads the sectors of one group. */
seen_status sn_load_group(sn_mirror *mirror, unsigned group);

/* Whether every sector and the base are loaded. The caller need only have the read lock. */
bool sn_is_loaded(const sn_mirror *mirror);

/* Whether a version has all that the log lacks, if the log is read from `start` on. */
static inline bool sn_version_suffices(sn_version version, sn_position start) {
    return version.entry >= start.entry && !sn_version_is_before(version, sn_version_at(start));
}

/* Fails with SEEN_ERR_LOST, and names the sector. */
seen_status sn_lost_sector(const sn_mirror *mirror, unsigned sector);

#endif
