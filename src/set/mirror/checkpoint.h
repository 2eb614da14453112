/* Reading the checkpoint: to load a mirror, and to see that it has kept what it had. */
#ifndef SEEN_SET_MIRROR_CHECKPOINT_H
#define SEEN_SET_MIRROR_CHECKPOINT_H

#include "set/mirror/state.h"

/* Returns `status`, but a layer that has been retired meanwhile is no loss. */
seen_status sn_unless_retired(sn_mirror *mirror, uint64_t layer, seen_status status);

/* Loads the shards that are wanted. It keeps up with the log meanwhile, whose start may be deleted
 * at any moment; a gap there ends it early, and so does a shard that has gone back. */
seen_status sn_load_wanted(sn_mirror *mirror);

/* For a mirror that is behind the log's start, and so has no tag to look for: unless the store has
 * gone back, the checkpoint has all its bits. If not, this sets `log_went_back`. */
seen_status sn_find_own_bits(sn_mirror *mirror);

/* Checks every shard, if that is due. One that has gone back sets `must_restore`. */
seen_status sn_audit(sn_mirror *mirror);

#endif
