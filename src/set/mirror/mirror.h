/* Mirrored filters: each handle keeps the bits in its own memory, and the store only puts the adds
 * in order. docs/mirrors.md has the protocol. */
#ifndef SEEN_SET_MIRROR_MIRROR_H
#define SEEN_SET_MIRROR_MIRROR_H

#include "set/native/native.h"

/* Opens a native filter, behind a mirror if its root says so. */
sn_open_fn sn_open_mirrored_or_not;

/* Adds the log to the plan of a mirrored filter. */
void sn_mirror_plan(seen_info *info);

/* As seen_load and seen_save_mirror. `filter` may be any, or NULL. */
seen_status sn_mirror_load(sn_native *filter, seen_progress_fn progress, void *context);
seen_status sn_mirror_save(sn_native *filter, const sn_location *to, const sn_copy_plan *plan);

#endif
