/* Folding the log into the checkpoint, a little at a time. Whoever closes a segment ORs the next
 * few sectors of its mirror into the checkpoint, and deletes the segments that no sector needs. So
 * the work is spread over all writers, no call waits long, and the log keeps one size. */
#ifndef SEEN_SET_MIRROR_FOLD_H
#define SEEN_SET_MIRROR_FOLD_H

#include "set/mirror/state.h"

/* The bytes of its layers, or of a first one until it has loaded them. */
uint64_t sn_mirror_size(const sn_mirror *mirror);
/* For a filter of so many bytes. */
uint64_t sn_segment_size(uint64_t filter_size);
uint64_t sn_usual_log_size(uint64_t filter_size);

/* Takes the turn that is due if the cursor has closed a segment. */
seen_status sn_fold_turn(sn_mirror *mirror);
/* Folds every sector, so that the segments before the cursor's can go. */
seen_status sn_fold_all(sn_mirror *mirror);

#endif
