#include "set/fallback/fallback.h"

#include <stdlib.h>

#include "core/hash.h"
#include "set/subset.h"
#include "util/error.h"
#include "util/events.h"

enum {
    UNHEARD_OF = 0x40 /* an answer for the time being: the older set lacks the item */
};

typedef struct pair {
    sn_set set;
    sn_set *newer;
    sn_set *older;
    seen_type type; /* the newer one's */
    bool promotes;
    _Atomic uint64_t promoted;
} pair;

/* An old filter that is full says yes to much, which must not hide a bad item. */
static seen_answer answer_known(const pair *self, const seen_item *item) {
    sn_hash hash;
    seen_answer answer;
    return sn_hash_items(self->type, item, 1, &hash, &answer) ? SEEN_OLD : SEEN_INVALID;
}

/* The answers stand whatever comes of this: the older set still knows the items. */
static seen_status promote(pair *self, const seen_item *items, size_t count,
                           const seen_answer *answers) {
    sn_subset known;
    SN_TRY(sn_subset_gather(items, sizeof *items, answers, count, SEEN_OLD, &known));
    if (known.count == 0) {
        return SEEN_OK;
    }
    seen_status status = self->newer->ops->answer(self->newer, &(sn_request){.verb = SN_ADD},
                                                  known.elements, known.count, known.answers);
    uint64_t promoted = 0;
    for (size_t i = 0; i < known.count; i++) {
        promoted += known.answers[i] == SEEN_NEW;
    }
    self->promoted += promoted;
    free(known.elements);
    return status;
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    pair *self = (pair *)set;
    if (request->verb == SN_RELEASE) {
        return self->newer->ops->answer(self->newer, request, items, count, answers);
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, self->older->ops->answer(self->older, &(sn_request){.verb = SN_CHECK},
                                                       items, count, answers));
    uint64_t hits = 0;
    for (size_t i = 0; i < count; i++) {
        answers[i] = answers[i] == SEEN_OLD       ? answer_known(self, &items[i])
                     : answers[i] == SEEN_SKIPPED ? SEEN_SKIPPED
                                                  : UNHEARD_OF;
        hits += answers[i] == SEEN_OLD;
    }
    sn_note(SN_FALLBACK_HIT, hits);
    sn_subset rest = {0};
    seen_status status = failure.status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : failure.status;
    if (status == SEEN_OK && self->promotes) {
        sn_failure_keep(&failure, promote(self, items, count, answers));
    }
    if (status == SEEN_OK) {
        status = sn_subset_gather(items, sizeof *items, answers, count, UNHEARD_OF, &rest);
    }
    if (status == SEEN_OK) {
        status =
            self->newer->ops->answer(self->newer, request, rest.elements, rest.count, rest.answers);
    }
    sn_subset_finish(&rest, answers);
    sn_replace_answers(answers, count, UNHEARD_OF, SEEN_SKIPPED);
    return status == SEEN_OK ? sn_failure_restore(&failure) : status;
}

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    pair *self = (pair *)set;
    SN_TRY(self->newer->ops->describe(self->newer, detail, info, each_layer, context));
    info->promoted = self->promoted;
    seen_info older;
    SN_TRY(self->older->ops->describe(self->older, SEEN_DETAIL_CACHED, &older, NULL, NULL));
    info->rollbacks += older.rollbacks;
    info->flags |= older.flags & SEEN_INFO_ROLLED_BACK;
    return SEEN_OK;
}

static sn_native *layers(sn_set *set) {
    sn_set *newer = ((pair *)set)->newer;
    return newer->ops->layers(newer);
}

static void close_pair(sn_set *set) {
    sn_set *newer = ((pair *)set)->newer;
    newer->ops->close(newer);
    free(set);
}

seen_status sn_fall_back(sn_set **set, sn_set *older, bool promotes) {
    static const sn_set_ops operations = {answer, describe, layers, close_pair};
    seen_info info;
    SN_TRY((*set)->ops->describe(*set, SEEN_DETAIL_CACHED, &info, NULL, NULL));
    pair *self = malloc(sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (pair){{&operations}, *set, older, (seen_type)info.type, promotes, 0};
    *set = &self->set;
    return SEEN_OK;
}
