/* What `doctor` does with a mirrored filter's log. */
#ifndef SEEN_SET_MIRROR_REPAIR_H
#define SEEN_SET_MIRROR_REPAIR_H

#include "store/store.h"

/* The `examine` of a mirror's table as a store. It reads the whole log, and reports any loss. */
seen_status sn_examine_log(sn_store *store, bool repair, const sn_reporter *reporter);

#endif
