/* The items of a batch that have one answer so far, packed for another request. */
#ifndef SEEN_SET_SUBSET_H
#define SEEN_SET_SUBSET_H

#include "seen.h"

typedef struct sn_subset {
    void *elements;       /* items, or their hashes */
    seen_answer *answers; /* SEEN_SKIPPED at first */
    size_t count;
    seen_answer wanted;
} sn_subset;

/* Packs the elements, of `size` bytes each, whose answer is `wanted`. */
seen_status sn_subset_gather(const void *elements, size_t size, const seen_answer *answers,
                             size_t count, seen_answer wanted, sn_subset *subset);
/* Puts its answers in their places, which must still hold `wanted`. */
void sn_subset_scatter(const sn_subset *subset, seen_answer *answers);
/* Scatters, and frees it. */
void sn_subset_finish(sn_subset *subset, seen_answer *answers);

void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to);

#endif
