/* A mirror's use of the log. The caller holds the mirror.
 *
 * If the mirror meets a gap, these functions set its stage, and fail with SEEN_ERR_UNAVAILABLE.
 * sync.c then seeks a new position, and starts the work again. */
#ifndef SEEN_SET_MIRROR_LOG_H
#define SEEN_SET_MIRROR_LOG_H

#include "set/mirror/state.h"

/* Makes a log that starts at the state, and then raises SN_LOG_BEGUN. Unless `replace` is set, a
 * log that exists stays as it is. This needs no mirror. */
seen_status sn_log_begin(sn_stored *stored, const sn_log_state *state, bool replace);

/* Decodes a state on a page of the manifest. */
seen_status sn_log_state_on(const sn_mirror *mirror, const sn_log_page *page, size_t index,
                            sn_log_state *state);
/* Reads the manifest's first or last state. Any thread may call this, and the function above. */
seen_status sn_log_read_state(const sn_mirror *mirror, bool newest, sn_log_state *state);

/* Where a seek goes, and to what end. */
typedef enum sn_seek {
    SN_SEEK_NEWEST,  /* to the manifest's last state, to watch from there */
    SN_SEEK_START,   /* to the log's start, to watch all of it */
    SN_SEEK_CONTENTS /* to the log's start, with new contents; any old ones may become a former */
} sn_seek;

/* Gives the mirror a position. It has not read on from there yet. */
seen_status sn_log_seek(sn_mirror *mirror, sn_seek seek);

/* Reads the log to its end. If the mirror's last record is in doubt, this settles that. */
seen_status sn_log_read(sn_mirror *mirror);

/* Appends the record, in the term that the mirror's state has, and reads the log to its end. The
 * record's fate is then in `mirror->own`, even after a failure. It is SN_VOID if other records came
 * first and made it so, and the caller then makes a new record from the new state. The caller sets
 * `own.changes_when_absent` or `own.first_live` for a record with keys. No earlier record may be in
 * doubt, which holds after any of these functions has succeeded. */
seen_status sn_log_append(sn_mirror *mirror, sn_log_record record);

/* Likewise, but the record goes only to the server that the mirror has last read from. If that may
 * have changed, the record's fate is SN_VOID. */
seen_status sn_log_append_if_same_server(sn_mirror *mirror, sn_log_record record);

/* Appends a record that does not depend on the term, again in each new term until it counts. */
seen_status sn_log_announce(sn_mirror *mirror, sn_log_record record);

/* For work that needs a record of its own to take effect: fails once `round` is too high. */
seen_status sn_log_limit_rounds(const sn_mirror *mirror, int round);

/* Puts the mirror in one of the stages that follow a gap, and fails as at a gap. */
seen_status sn_log_leave(sn_mirror *mirror, sn_stage stage);

/* Fails with SEEN_ERR_MEMORY if this process cannot have so many bytes more. */
seen_status sn_check_memory(const sn_mirror *mirror, uint64_t bytes);

/* Frees contents that a failure has left unusable. The caller has the write lock. */
void sn_discard_contents(sn_mirror *mirror);

#endif
