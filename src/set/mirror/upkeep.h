/* The background thread of a handle whose mirror has contents. No answer depends on it: it keeps
 * the mirror from falling behind while no call uses that, and keeps checkpoints out of the calls'
 * way. */
#ifndef SEEN_SET_MIRROR_UPKEEP_H
#define SEEN_SET_MIRROR_UPKEEP_H

#include "set/mirror/state.h"

/* Starts the thread, unless it has been started. */
seen_status sn_upkeep_start(sn_mirror *mirror);

/* Does the thread's work that is due, and returns how many milliseconds it may then sleep. */
uint64_t sn_upkeep_round(sn_mirror *mirror);

/* After an append: wakes the thread if a checkpoint has become due. The caller holds the mirror. */
void sn_wake_for_checkpoint(sn_mirror *mirror);

/* Ends the thread, and then does the handle's share of the checkpoints that are due. */
void sn_upkeep_finish(sn_mirror *mirror);

#endif
