#include "set/subset.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"
#include "util/system.h"

seen_status sn_subset_gather(const void *elements, size_t size, const seen_answer *answers,
                             size_t count, seen_answer wanted, sn_subset *subset) {
    *subset = (sn_subset){.wanted = wanted};
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++) {
        chosen += answers[i] == wanted;
    }
    if (chosen == 0) {
        return SEEN_OK;
    }
    uint8_t *next = subset->elements = sn_allocate(chosen, size + sizeof(seen_answer));
    if (next == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == wanted) {
            next = mempcpy(next, (const uint8_t *)elements + i * size, size);
        }
    }
    subset->answers = memset(next, SEEN_SKIPPED, chosen);
    subset->count = chosen;
    return SEEN_OK;
}

void sn_subset_scatter(const sn_subset *subset, seen_answer *answers) {
    for (size_t next = 0; next < subset->count; answers++) {
        if (*answers == subset->wanted) {
            *answers = subset->answers[next++];
        }
    }
}

void sn_subset_finish(sn_subset *subset, seen_answer *answers) {
    sn_subset_scatter(subset, answers);
    free(subset->elements);
    *subset = (sn_subset){0};
}

void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to) {
    for (size_t i = 0; i < count; i++) {
        answers[i] = answers[i] == from ? to : answers[i];
    }
}
