/* Settles an add whose call failed after its record was sent. The log still shows which items the
 * record won. Those are *unreported wins*: no caller has been told of them. The handle keeps them,
 * and answers SEEN_NEW at its next add of such an item. */
#ifndef SEEN_SET_MIRROR_UNREPORTED_H
#define SEEN_SET_MIRROR_UNREPORTED_H

#include "set/mirror/state.h"

/* Keeps the hashes whose answer is SEEN_NEW. If there is no room, it clears `mirror->settles`. */
void sn_keep_unreported_wins(sn_mirror *mirror, const sn_hash *hashes, const seen_answer *answers,
                             size_t count);
/* Answers SEEN_NEW for each answered item of the pass that is among the wins, and forgets that win,
 * so that it is reported only once. */
void sn_report_wins(sn_unreported_wins *wins, const sn_pass *pass);

#endif
