/* Checks and adds items in a mirrored filter. */
#ifndef SEEN_SET_MIRROR_PASS_H
#define SEEN_SET_MIRROR_PASS_H

#include "store/store.h"

/* The `pass` of a mirror's table as a store. It takes at most SN_RECORD_ITEMS items. */
seen_status sn_mirror_pass(sn_store *store, sn_pass *pass);

#endif
