/* Puts back what the store has lost, from the contents that a mirror had before a gap. */
#ifndef SEEN_SET_MIRROR_HEAL_H
#define SEEN_SET_MIRROR_HEAL_H

#include "set/mirror/state.h"

/* Heals from each of the mirror's formers, and frees them. The caller holds the mirror, whose new
 * contents have read the log to its end. After a failure, a later call goes on where this stopped.
 */
seen_status sn_heal(sn_mirror *mirror);

/* Frees the mirror's formers without healing. */
void sn_free_formers(sn_mirror *mirror);

#endif
