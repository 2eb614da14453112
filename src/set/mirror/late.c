#include "set/mirror/late.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_LATE_WINS = 16 * SN_RECORD_ITEMS
};

static int compare(const void *a, const void *b) {
    return memcmp(a, b, sizeof(sn_hash));
}

void sn_keep_late_wins(sn_mirror *mirror, const sn_hash *hashes, const seen_answer *outcomes,
                       size_t count) {
    sn_late_wins *late = &mirror->late;
    if (memchr(outcomes, SEEN_NEW, count) == NULL) {
        return;
    }
    size_t kept = late->count;
    sn_hash *all =
        kept + count <= MAX_LATE_WINS ? realloc(late->hashes, (kept + count) * sizeof *all) : NULL;
    if (all == NULL) {
        mirror->settles = false;
        return;
    }
    for (size_t i = 0; i < count; i++) {
        all[kept] = hashes[i];
        kept += outcomes[i] == SEEN_NEW;
    }
    qsort(all, kept, sizeof *all, compare);
    late->hashes = all;
    late->count = kept;
}

void sn_award_late_wins(sn_late_wins *late, const sn_pass *pass) {
    for (size_t i = 0; i < pass->count && late->count > 0; i++) {
        bool answered = pass->answers[i] == SEEN_OLD || pass->answers[i] == SEEN_NEW;
        sn_hash *won =
            answered ? bsearch(&pass->hashes[i], late->hashes, late->count, sizeof *won, compare)
                     : NULL;
        if (won != NULL) {
            pass->answers[i] = SEEN_NEW;
            memmove(won, won + 1, (size_t)(late->hashes + --late->count - won) * sizeof *won);
        }
    }
}
