/* Keeps a handle's unreported wins in a sorted array; see unreported.h. */
#include "set/mirror/unreported.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_UNREPORTED_WINS = 16 * SN_RECORD_ITEMS
};

static int compare_hashes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(sn_hash));
}

void sn_keep_unreported_wins(sn_mirror *mirror, const sn_hash *hashes, const seen_answer *answers,
                             size_t count) {
    sn_unreported_wins *wins = &mirror->unreported;
    if (memchr(answers, SEEN_NEW, count) == NULL) {
        return;
    }
    size_t kept = wins->count;
    sn_hash *all = kept + count <= MAX_UNREPORTED_WINS
                       ? realloc(wins->hashes, (kept + count) * sizeof *all)
                       : NULL;
    if (all == NULL) {
        mirror->settles = false;
        return;
    }
    for (size_t i = 0; i < count; i++) {
        all[kept] = hashes[i];
        kept += answers[i] == SEEN_NEW;
    }
    qsort(all, kept, sizeof *all, compare_hashes);
    wins->hashes = all;
    wins->count = kept;
}

void sn_report_wins(sn_unreported_wins *wins, const sn_pass *pass) {
    for (size_t i = 0; i < pass->count && wins->count > 0; i++) {
        bool answered = pass->answers[i] == SEEN_OLD || pass->answers[i] == SEEN_NEW;
        sn_hash *won = answered ? bsearch(&pass->hashes[i], wins->hashes, wins->count, sizeof *won,
                                          compare_hashes)
                                : NULL;
        if (won != NULL) {
            pass->answers[i] = SEEN_NEW;
            memmove(won, won + 1, (size_t)(wins->hashes + --wins->count - won) * sizeof *won);
        }
    }
}
