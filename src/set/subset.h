/* A subset is some of a batch's items, packed into an array of their own so that a further request
 * can be made about them alone. Its answers are then copied back to their places in the batch. */
#ifndef SEEN_SET_SUBSET_H
#define SEEN_SET_SUBSET_H

#include "seen.h"

typedef struct sn_subset {
    size_t *indexes;      /* of each element in the batch */
    void *elements;       /* seen_item or sn_hash, as in the batch */
    seen_answer *answers; /* all SEEN_SKIPPED at first */
    size_t count;
    size_t element_size;
} sn_subset;

/* Makes an empty subset with room for `capacity` elements. A failure leaves it empty and valid. */
seen_status sn_subset_init(sn_subset *subset, size_t element_size, size_t capacity);

/* Appends element `index` of the batch's `elements`. */
void sn_subset_append(sn_subset *subset, const void *elements, size_t index);

/* Makes the subset of the batch's elements whose answer is `wanted`. */
seen_status sn_subset_gather(const void *elements, size_t element_size, const seen_answer *answers,
                             size_t count, seen_answer wanted, sn_subset *subset);

/* Copies the subset's answers to their places in the batch's `answers`, and frees the subset. */
void sn_subset_finish(sn_subset *subset, seen_answer *answers);

void sn_subset_free(sn_subset *subset);

/* Changes every answer that is `from` into `to`. */
void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to);

size_t sn_count_answers(const seen_answer *answers, size_t count, seen_answer wanted);

#endif
