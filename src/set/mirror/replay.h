/* What the log's entries do to a mirror. */
#ifndef SEEN_SET_MIRROR_REPLAY_H
#define SEEN_SET_MIRROR_REPLAY_H

#include "set/mirror/state.h"

extern const sn_log_reader sn_replay;

/* Makes it load every layer again, on top of what it has. */
void sn_want_all(sn_mirror *mirror);

#endif
