/* Merges a mirror's bits into a checkpoint that has lost some of them, as by a rollback. */
#ifndef SEEN_SET_MIRROR_REFILL_H
#define SEEN_SET_MIRROR_REFILL_H

#include "set/bloom/state.h"

/* Merges `bits` into the filter that `remote` keeps, and appends any layers that the filter has
 * lost. So that it never undoes a clear, it stops, with no error, once SN_CLEARED is above
 * `cleared_mark`. */
seen_status sn_refill(sn_store *remote, sn_bloom *bits, uint64_t cleared_mark);

#endif
