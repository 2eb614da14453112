/* Writes a mirror's sectors to the checkpoint, audits the checkpoint, and trims the log. Except
 * where it says so, the caller does not hold the mirror. These functions hold it only for moments,
 * so calls on items go on meanwhile. */
#ifndef SEEN_SET_MIRROR_CHECKPOINT_H
#define SEEN_SET_MIRROR_CHECKPOINT_H

#include "set/mirror/state.h"

/* The group that should be checkpointed next, or SN_GROUPS if none is due. The caller holds the
 * mirror, or has the read lock. */
unsigned sn_due_group(const sn_mirror *mirror);

/* About how many bytes are logged from one turn to the next. Likewise. */
uint64_t sn_bytes_per_turn(const sn_mirror *mirror);

/* What became of an attempt at a turn. */
typedef struct sn_turn_result {
    bool was_due;
    bool was_taken;   /* by this worker, which has saved a group */
    uint64_t wait_ms; /* otherwise: how long the worker of the last turn has asked others to wait */
} sn_turn_result;

/* Checkpoints the group that is due, unless another worker has the turn, and trims the log. To
 * `hurry` is to skip the pause between turns, and to keep little more of the log than its usual
 * length.
 */
seen_status sn_take_turn(sn_mirror *mirror, bool hurry, sn_turn_result *result);

/* Frees the buffers that a turn leaves for the next, which spare that a fifth of its work. */
void sn_free_turn_buffers(sn_mirror *mirror);

/* Hurries through the turns that are due, up to `most`, until another worker has the turn. */
seen_status sn_take_turns(sn_mirror *mirror, uint64_t most, sn_turn_result *last);

/* Deletes the start of the log, as far as the checkpoint allows. A hurry may take 300 ms, since
 * it waits until the entries that it would delete are that old. */
seen_status sn_trim_log(sn_mirror *mirror, bool hurry);

/* What an audit found. */
typedef struct sn_audit {
    bool is_outdated[SN_SECTORS]; /* it lacks the version that the log names */
    bool is_lost[SN_SECTORS];     /* and has none that the log can bring up to date */
    unsigned lost_count;
} sn_audit;

/* Looks for the versions that the state names, in one group, or for SN_GROUPS in all. It reads no
 * fingerprints, and changes nothing. */
seen_status sn_audit_sectors(const sn_mirror *mirror, const sn_log_state *state, unsigned group,
                             sn_audit *audit);

/* Makes the sector's group due, until the log names a later version than `state` does. The caller
 * holds the mirror. */
void sn_mark_for_saving(sn_mirror *mirror, const sn_log_state *state, unsigned sector);

/* ---- A whole checkpoint at once ---- */

/* Sets the `bytes` and `size` of a sector. The caller frees the bytes. */
typedef seen_status sn_encode_fn(void *context, sn_sector *sector);

/* Writes every sector to a filter that no one else is checkpointing, as the version at the state's
 * position, and reads it back to verify it. It then names that version in the state. */
seen_status sn_write_checkpoint(sn_stored *to, sn_log_state *state, sn_encode_fn *encode,
                                void *context);

#endif
