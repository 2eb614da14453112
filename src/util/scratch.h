/* Working memory that one batch hands to the next. malloc would give it back to the system each
 * time, and faulting it in again costs a quarter of the client's work. A much smaller batch frees
 * it. Threads may share one. */
#ifndef SEEN_UTIL_SCRATCH_H
#define SEEN_UTIL_SCRATCH_H

#include <stddef.h>

/* Zeroed, it is empty. */
typedef struct sn_scratch {
    _Atomic(struct sn_scratch_block *) spare;
} sn_scratch;

/* Uninitialised memory for `count` things, or NULL. */
void *sn_scratch_take(sn_scratch *scratch, size_t count, size_t size);
/* `memory` may be NULL. */
void sn_scratch_give(sn_scratch *scratch, void *memory);
void sn_scratch_free(sn_scratch *scratch);

#endif
