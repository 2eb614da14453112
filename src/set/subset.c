/* Packs some of a batch's items, and puts their answers back; see subset.h. */
#include "set/subset.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"
#include "util/system.h"

/* The three arrays share one allocation, in order of falling alignment. */
seen_status sn_subset_init(sn_subset *subset, size_t element_size, size_t capacity) {
    *subset = (sn_subset){.element_size = element_size};
    if (capacity == 0) {
        return SEEN_OK;
    }
    subset->indexes = sn_allocate(capacity, sizeof(size_t) + element_size + sizeof(seen_answer));
    if (subset->indexes == NULL) {
        return sn_out_of_memory();
    }
    subset->elements = subset->indexes + capacity;
    subset->answers = (seen_answer *)subset->elements + capacity * element_size;
    memset(subset->answers, SEEN_SKIPPED, capacity);
    return SEEN_OK;
}

void sn_subset_append(sn_subset *subset, const void *elements, size_t index) {
    size_t size = subset->element_size;
    memcpy((char *)subset->elements + subset->count * size, (const char *)elements + index * size,
           size);
    subset->indexes[subset->count++] = index;
}

/* Fills in the subset's elements from the batch's, by its indexes. */
static inline void copy_elements(const sn_subset *subset, const char *elements, size_t size) {
    char *packed = subset->elements;
    const size_t *indexes = subset->indexes;
    for (size_t i = 0, count = subset->count; i < count; i++) {
        memcpy(packed + i * size, elements + indexes[i] * size, size);
    }
}

seen_status sn_subset_gather(const void *elements, size_t element_size, const seen_answer *answers,
                             size_t count, seen_answer wanted, sn_subset *subset) {
    size_t chosen = sn_count_answers(answers, count, wanted);
    SN_TRY(sn_subset_init(subset, element_size, chosen));
    /* This has no branch on the answer, since new items and repeats come in no regular order. */
    size_t *indexes = subset->indexes;
    for (size_t i = 0, next = 0; next < chosen; i++) {
        indexes[next] = i;
        next += answers[i] == wanted;
    }
    subset->count = chosen;
    /* A copy of a constant size needs no call. On a 64-bit CPU, an item is as large as a hash. */
    if (element_size == sizeof(seen_item)) {
        copy_elements(subset, elements, sizeof(seen_item));
    } else {
        copy_elements(subset, elements, element_size);
    }
    return SEEN_OK;
}

void sn_subset_finish(sn_subset *subset, seen_answer *answers) {
    const sn_subset packed = *subset; /* a local copy, which the stores below cannot change */
    for (size_t i = 0; i < packed.count; i++) {
        answers[packed.indexes[i]] = packed.answers[i];
    }
    sn_subset_free(subset);
}

void sn_subset_free(sn_subset *subset) {
    free(subset->indexes);
    *subset = (sn_subset){0};
}

void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to) {
    for (size_t i = 0; i < count; i++) {
        answers[i] = answers[i] == from ? to : answers[i];
    }
}

size_t sn_count_answers(const seen_answer *answers, size_t count, seen_answer wanted) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += answers[i] == wanted;
    }
    return found;
}
