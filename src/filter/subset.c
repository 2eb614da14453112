/* Packs the items of a batch that need another request, and puts their answers back. */
#include <stdlib.h>
#include <string.h>

#include "filter/filter.h"
#include "util/error.h"
#include "util/system.h"

seen_status sn_subset_select(const sn_hash *hashes, const seen_answer *answers, size_t count,
                             seen_answer wanted, sn_subset *subset) {
    *subset = (sn_subset){0};
    if (memchr(answers, wanted, count) == NULL) {
        return SEEN_OK;
    }
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++) {
        chosen += answers[i] == wanted;
    }
    subset->hashes = sn_allocate(chosen, sizeof(sn_hash) + sizeof(uint32_t) + sizeof(seen_answer));
    if (subset->hashes == NULL) {
        return sn_out_of_memory();
    }
    subset->origins = (uint32_t *)(subset->hashes + chosen);
    subset->answers = (seen_answer *)(subset->origins + chosen);
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == wanted) {
            subset->hashes[subset->count] = hashes[i];
            subset->origins[subset->count] = (uint32_t)i;
            subset->answers[subset->count++] = SEEN_SKIPPED;
        }
    }
    return SEEN_OK;
}

void sn_subset_finish(sn_subset *subset, seen_answer *answers) {
    for (size_t i = 0; answers != NULL && i < subset->count; i++) {
        answers[subset->origins[i]] = subset->answers[i];
    }
    free(subset->hashes);
    *subset = (sn_subset){0};
}

void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to) {
    for (size_t i = 0; i < count; i++) {
        answers[i] = answers[i] == from ? to : answers[i];
    }
}
