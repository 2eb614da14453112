/* The doctor's look at the log. A repair folds what is left of it, and starts it after the loss. */
#ifndef SEEN_SET_MIRROR_REPAIR_H
#define SEEN_SET_MIRROR_REPAIR_H

#include "store/store.h"

seen_status sn_examine_log(sn_store *store, bool repair, const sn_reporter *reporter);

#endif
