/* Checkpoints the log, a little at a time. The worker whose record closes a segment takes a *turn*:
 * it ORs the next few sectors of its mirror into the checkpoint, and deletes the segments whose
 * items every sector has. So the work is spread over all writers, no call waits long, and the log
 * stays about the same size. */
#ifndef SEEN_SET_MIRROR_CHECKPOINT_H
#define SEEN_SET_MIRROR_CHECKPOINT_H

#include "set/mirror/state.h"

/* The bytes of the mirror's layers, or of a first layer if none is loaded. */
uint64_t sn_mirror_size(const sn_mirror *mirror);
/* The size of each segment for a filter of `filter_size` bytes. */
uint64_t sn_segment_size(uint64_t filter_size);
/* The bytes that the log of such a filter takes while items are being added. */
uint64_t sn_usual_log_size(uint64_t filter_size);

/* Takes a turn if the mirror's cursor has closed a segment. The mirror must be locked. */
seen_status sn_checkpoint_if_due(sn_mirror *mirror);
/* Checkpoints every sector, and deletes all the segments before the cursor's segment. */
seen_status sn_checkpoint_all(sn_mirror *mirror);

#endif
