/* Reads the checkpoint: to load a mirror's bits, and to check that Redis still has what it had. The
 * mirror must be locked. */
#ifndef SEEN_SET_MIRROR_LOAD_H
#define SEEN_SET_MIRROR_LOAD_H

#include "set/mirror/state.h"

/* Returns `status`, the result of some work on `layer`. But SEEN_ERR_LOST becomes SEEN_OK if the
 * marks, read anew, show that the layer has been retired. */
seen_status sn_unless_retired(sn_mirror *mirror, uint64_t layer, seen_status status);

/* Loads the shards that need it. It keeps reading the log meanwhile, since old segments may be
 * deleted at any moment. It ends early, with no error and `needs_load` still set, if the cursor
 * meets a gap or a shard's count has fallen. */
seen_status sn_load_marked_shards(sn_mirror *mirror);

/* For a mirror whose segment has been deleted, so that it has no tag to look for. Unless Redis was
 * rolled back, the checkpoint has all of such a mirror's bits. This reads every shard to see, and
 * sets `log_rolled_back` if a bit is missing. */
seen_status sn_verify_checkpoint(sn_mirror *mirror);

/* Surveys every shard of the checkpoint, if an audit is due. A lost shard is an error, and a count
 * that has fallen sets `must_restore`. */
seen_status sn_audit(sn_mirror *mirror);

#endif
