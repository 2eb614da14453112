/* Scratch memory: a buffer that one batch hands on to the next batch.
 *
 * malloc would give a large buffer back to the system after each batch, and faulting its pages in
 * again costs a quarter of the client's work. Threads may share an sn_scratch. It keeps one buffer,
 * so a thread that finds the buffer in use allocates another. */
#ifndef SEEN_UTIL_MEMORY_H
#define SEEN_UTIL_MEMORY_H

#include <stddef.h>

/* It starts zeroed. */
typedef struct sn_scratch {
    _Atomic(struct sn_scratch_block *) spare;
} sn_scratch;

/* Returns uninitialised memory for `count` elements of `size` bytes, or NULL if there is none. */
void *sn_scratch_take(sn_scratch *scratch, size_t count, size_t size);

/* Gives back what sn_scratch_take returned, for the next batch. `memory` may be NULL. */
void sn_scratch_give(sn_scratch *scratch, void *memory);

void sn_scratch_free(sn_scratch *scratch);

#endif
