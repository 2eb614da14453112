/* Applies the log's records to a mirror's bits. */
#ifndef SEEN_SET_MIRROR_REPLAY_H
#define SEEN_SET_MIRROR_REPLAY_H

#include "set/mirror/state.h"

/* The reader for a cursor that is part of an sn_mirror. It does nothing while `bits` is NULL. */
extern const sn_log_reader sn_replay;

/* Makes the next sync survey every layer again, and load its shards on top of the present bits. */
void sn_mark_all_for_load(sn_mirror *mirror);

#endif
