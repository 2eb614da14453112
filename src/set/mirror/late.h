/* Settling a lost reply after its call has failed: the log still says what the entry won, and the
 * next add of such an item is told that it is new. */
#ifndef SEEN_SET_MIRROR_LATE_H
#define SEEN_SET_MIRROR_LATE_H

#include "set/mirror/state.h"

/* Keeps the hashes whose outcome is SEEN_NEW. What it cannot keep ends the mirror's `settles`. */
void sn_keep_late_wins(sn_mirror *mirror, const sn_hash *hashes, const seen_answer *outcomes,
                       size_t count);
/* Turns SEEN_OLD into SEEN_NEW, once for each. */
void sn_award_late_wins(sn_late_wins *late, const sn_pass *pass);

#endif
