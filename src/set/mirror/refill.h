/* Merging a mirror into a checkpoint that has gone back. It appends any layers that were lost. */
#ifndef SEEN_SET_MIRROR_REFILL_H
#define SEEN_SET_MIRROR_REFILL_H

#include "set/bloom/state.h"

/* It stops short once SN_CLEARED has passed `cleared`, so that it never undoes a clear. */
seen_status sn_refill(sn_store *remote, sn_bloom *bits, uint64_t cleared);

#endif
