#include "util/scratch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "util/system.h"

enum {
    ALWAYS_KEPT = 2 << 20
};

typedef struct sn_scratch_block {
    size_t size;
    max_align_t memory[];
} block;

void *sn_scratch_take(sn_scratch *scratch, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size) {
        return NULL;
    }
    block *taken = atomic_exchange(&scratch->spare, NULL);
    size_t needed = count * size;
    if (taken == NULL || taken->size < needed ||
        (taken->size > ALWAYS_KEPT && taken->size / 4 > needed)) {
        free(taken);
        needed += needed / 8; /* the next batch may be a little larger */
        taken = sn_allocate(1, sizeof *taken + needed);
        if (taken == NULL) {
            return NULL;
        }
        taken->size = needed;
    }
    return taken->memory;
}

void sn_scratch_give(sn_scratch *scratch, void *memory) {
    if (memory != NULL) {
        block *given = (block *)((char *)memory - offsetof(block, memory));
        free(atomic_exchange(&scratch->spare, given));
    }
}

void sn_scratch_free(sn_scratch *scratch) {
    free(atomic_exchange(&scratch->spare, NULL));
}
