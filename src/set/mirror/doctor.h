/* The mirrored filter's part of seen_doctor. */
#ifndef SEEN_SET_MIRROR_DOCTOR_H
#define SEEN_SET_MIRROR_DOCTOR_H

#include "set/mirror/state.h"

/* The `doctor` entry of the set's table. `examiner` is a second mirror of the same filter, which
 * has no position yet. The work is done with that, so that calls on the handle go on meanwhile, and
 * its own mirror is still there to put lost items back. */
seen_status sn_examine_mirror(sn_mirror *examiner, bool repair, const sn_reporter *reporter);

#endif
