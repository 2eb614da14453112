#include "set/fallback/fallback.h"

#include <stdlib.h>

#include "set/fallback/chain.h"
#include "set/native/state.h"
#include "set/subset.h"
#include "util/error.h"
#include "util/events.h"
#include "util/latch.h"

enum {
    IN_FALLBACK = 0x40 /* an answer for the time being: only a fallback knows the item */
};

#define NO_MARK UINT64_MAX

typedef struct with_fallbacks {
    sn_set set;
    sn_open_set own;
    sn_open_set given;
    sn_native *holder; /* where a fallback is stored; NULL for a foreign filter, or one in memory */
    uint64_t mark_at_open;
    bool promotes;
    bool settles_late;       /* its mirror tells the next add of an item what a lost reply said */
    atomic_bool had_failure; /* so there may be such items */
    _Atomic uint64_t only_in_fallback;

    /* While the holder's mark is this one, there is no fallback, and calls skip all the rest. */
    _Atomic uint64_t mark_of_none;
    sn_latch building;
    pthread_mutex_t chain_mutex; /* held only to take or replace `chain` */
    sn_fallback_chain *chain;    /* NULL until the first call on items */
} with_fallbacks;

static const sn_set_ops operations;

static uint64_t present_mark(const with_fallbacks *self) {
    return self->holder != NULL
               ? atomic_load_explicit(&self->holder->home->fallback_mark, memory_order_relaxed)
               : 0;
}

/* ---- Keeping the chain current ---- */

static sn_fallback_chain *take_chain(with_fallbacks *self) {
    pthread_mutex_lock(&self->chain_mutex);
    sn_fallback_chain *chain = self->chain;
    if (chain != NULL) {
        chain->users++;
    }
    pthread_mutex_unlock(&self->chain_mutex);
    return chain;
}

/* A fallback that was removed after this handle was opened stays removed. */
static bool must_store(const with_fallbacks *self, const sn_fallback_chain *chain) {
    return self->holder != NULL && chain->may_store && chain->members[0].mark <= self->mark_at_open;
}

static bool will_do(const with_fallbacks *self, const sn_fallback_chain *chain, bool writes) {
    return chain != NULL && sn_fallback_chain_is_current(chain) &&
           !(writes && must_store(self, chain));
}

/* A filter that is given as its own fallback, as one key of `seen serve` may be, stores none. */
static seen_status store_given(with_fallbacks *self, sn_fallback_chain *chain) {
    sn_fallback given;
    SN_TRY(sn_fallback_name(self->own.location, self->given, &given));
    if (!sn_fallback_names(&given, self->own, self->own)) {
        SN_TRY(sn_fallback_write(self->holder, &given));
        chain->stored = given;
        chain->members[0].mark = present_mark(self);
    }
    chain->may_store = false;
    return SEEN_OK;
}

static seen_status rebuild(with_fallbacks *self, bool writes) {
    if (writes && self->given.set != NULL) {
        /* Another worker may have stored a fallback while this one was idle. */
        SN_TRY(sn_fallback_refresh_mark(self->holder));
    }
    sn_fallback_chain *fresh;
    SN_TRY(sn_fallback_chain_build(self->own, self->given, &fresh));
    seen_status status = writes && must_store(self, fresh) ? store_given(self, fresh) : SEEN_OK;
    sn_fallback_chain *unused = fresh;
    if (status == SEEN_OK) {
        pthread_mutex_lock(&self->chain_mutex);
        unused = self->chain;
        self->chain = fresh;
        self->mark_of_none = fresh->count == 1 ? fresh->members[0].mark : NO_MARK;
        pthread_mutex_unlock(&self->chain_mutex);
    }
    sn_fallback_chain_release(unused);
    return status;
}

/* Release the chain even on failure. */
static seen_status current_chain(with_fallbacks *self, bool writes, sn_fallback_chain **chain) {
    *chain = take_chain(self);
    if (will_do(self, *chain, writes)) {
        return SEEN_OK;
    }
    if (!sn_latch_take(&self->building, self->own.location->place->timeout_ms)) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "timed out waiting for another thread to open the fallback of %s",
                       self->own.location->display);
    }
    seen_status status = will_do(self, self->chain, writes) ? SEEN_OK : rebuild(self, writes);
    sn_fallback_chain_release(*chain);
    *chain = take_chain(self);
    sn_latch_give(&self->building);
    return status;
}

/* ---- Answering ---- */

/* Makes the request of `set` for the items whose answer is `wanted`. */
static seen_status ask_about(sn_set *set, const sn_request *request, const seen_item *items,
                             size_t count, seen_answer *answers, seen_answer wanted,
                             sn_subset *subset) {
    seen_status status = sn_subset_gather(items, sizeof *items, answers, count, wanted, subset);
    return status == SEEN_OK
               ? set->ops->answer(set, request, subset->elements, subset->count, subset->answers)
               : status;
}

/* Turns SEEN_NEW into IN_FALLBACK where a fallback knows the item, and into `unsure` where one
 * cannot say. An item that a fallback could not hold, as it is of another type, stays new. */
static seen_status ask_fallbacks(const sn_fallback_chain *chain, const seen_item *items,
                                 size_t count, seen_answer *answers, seen_answer unsure) {
    sn_failure failure = {0};
    for (size_t at = 1; at < chain->count && memchr(answers, SEEN_NEW, count) != NULL; at++) {
        const sn_chain_member *member = &chain->members[at];
        sn_subset asked;
        seen_status status = ask_about(member->filter.set, &(sn_request){.verb = SEEN_VERB_CHECK},
                                       items, count, answers, SEEN_NEW, &asked);
        sn_failure_keep(&failure, status);
        if (asked.count == 0) { /* they could not be gathered */
            sn_replace_answers(answers, count, SEEN_NEW, unsure);
        }
        uint64_t hits = 0;
        for (size_t i = 0; i < asked.count; i++) {
            seen_answer found = asked.answers[i];
            hits += found == SEEN_OLD;
            asked.answers[i] = found == SEEN_OLD       ? IN_FALLBACK
                               : found == SEEN_SKIPPED ? unsure
                                                       : SEEN_NEW;
        }
        sn_note(SN_FALLBACK_HIT, hits);
        sn_subset_finish(&asked, answers);
    }
    return sn_failure_restore(&failure);
}

/* Answers SEEN_OLD for what only a fallback knew, whatever comes of recording it. A promoted item
 * counts once, though it may have copies in the batch. */
static seen_status answer_known(with_fallbacks *self, const seen_item *items, size_t count,
                                seen_answer *answers, bool promote) {
    if (memchr(answers, IN_FALLBACK, count) == NULL) {
        return SEEN_OK;
    }
    sn_subset promoted = {0};
    seen_status status = promote ? ask_about(self->own.set, &(sn_request){.verb = SEEN_VERB_ADD},
                                             items, count, answers, IN_FALLBACK, &promoted)
                                 : SEEN_OK;
    uint64_t known = 0;
    for (size_t i = 0; i < count; i++) {
        known += promote ? i < promoted.count && promoted.answers[i] == SEEN_NEW
                         : answers[i] == IN_FALLBACK;
    }
    self->only_in_fallback += known;
    free(promoted.elements);
    sn_replace_answers(answers, count, IN_FALLBACK, SEEN_OLD);
    return status;
}

/* For items that the filter has already answered as new, and may have recorded. */
static seen_status review_winners(with_fallbacks *self, const sn_fallback_chain *chain,
                                  seen_verb verb, const seen_item *items, size_t count,
                                  seen_answer *answers) {
    seen_status status = ask_fallbacks(chain, items, count, answers,
                                       verb == SEEN_VERB_CHECK ? SEEN_SKIPPED : SEEN_UNKNOWN);
    (void)answer_known(self, items, count, answers, false);
    return status;
}

/* A check is no answer to an add of a repeat where that add must wait for replicas, or may be
 * handed the win of an earlier add whose reply was lost. */
static seen_status add_repeats(with_fallbacks *self, const sn_fallback_chain *chain,
                               const seen_item *items, size_t count, seen_answer *answers,
                               sn_subset *repeats) {
    if (self->own.location->place->wait_replicas == 0 &&
        !(self->settles_late && self->had_failure)) {
        return SEEN_OK;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, ask_about(self->own.set, &(sn_request){.verb = SEEN_VERB_ADD}, items,
                                        count, answers, SEEN_OLD, repeats));
    if (repeats->count == 0) {
        sn_replace_answers(answers, count, SEEN_OLD, SEEN_SKIPPED);
        return sn_failure_restore(&failure);
    }
    sn_failure_keep(&failure, review_winners(self, chain, SEEN_VERB_ADD, repeats->elements,
                                             repeats->count, repeats->answers));
    return sn_failure_restore(&failure);
}

static bool can_go_on(const sn_failure *failure) {
    return failure->status == SEEN_OK || failure->status == SEEN_ERR_UNAVAILABLE;
}

/* The filter is asked first, so that the items that it has cost a fallback nothing. */
static seen_status answer_in_order(with_fallbacks *self, const sn_fallback_chain *chain,
                                   const sn_request *request, const seen_item *items, size_t count,
                                   seen_answer *answers) {
    sn_set *own = self->own.set;
    sn_failure failure = {0};
    sn_failure_keep(&failure, own->ops->answer(own, &(sn_request){.verb = SEEN_VERB_CHECK}, items,
                                               count, answers));
    if (can_go_on(&failure)) {
        sn_failure_keep(&failure, ask_fallbacks(chain, items, count, answers, SEEN_SKIPPED));
    }
    sn_subset repeats = {0};
    sn_subset rest = {0};
    bool go_on = can_go_on(&failure);
    if (go_on && request->verb == SEEN_VERB_ADD) {
        sn_failure_keep(&failure, add_repeats(self, chain, items, count, answers, &repeats));
    }
    /* A caller that named no fallback expects its add to record every item, as in an import. */
    bool promote = self->promotes || (self->given.set == NULL && request->verb == SEEN_VERB_ADD);
    if (go_on && request->verb != SEEN_VERB_CHECK) {
        seen_status status = ask_about(own, request, items, count, answers, SEEN_NEW, &rest);
        /* What waiting cannot cure matters more than an outage of a fallback. */
        failure.status =
            status != SEEN_OK && status != SEEN_ERR_UNAVAILABLE ? SEEN_OK : failure.status;
        sn_failure_keep(&failure, status);
    }
    if (!go_on || (request->verb != SEEN_VERB_CHECK && rest.count == 0)) {
        sn_replace_answers(answers, count, SEEN_NEW, SEEN_SKIPPED);
    }
    /* Each subset goes back to the places that still have the answer that it was gathered by. */
    for (size_t i = 0, repeat = 0, fresh = 0; i < count; i++) {
        if (answers[i] == SEEN_OLD && repeat < repeats.count) {
            answers[i] = repeats.answers[repeat++];
        } else if (answers[i] == SEEN_NEW && fresh < rest.count) {
            answers[i] = rest.answers[fresh++];
        }
    }
    free(repeats.elements);
    free(rest.elements);
    sn_failure_keep(&failure,
                    answer_known(self, items, count, answers, promote && can_go_on(&failure)));
    return sn_failure_restore(&failure);
}

/* The filter's answer has brought word that another worker has changed its stored fallback. */
static seen_status catch_up(with_fallbacks *self, seen_status status, seen_verb verb,
                            const seen_item *items, size_t count, seen_answer *answers) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    sn_fallback_chain *chain;
    status = current_chain(self, false, &chain);
    if (status == SEEN_OK) {
        status = review_winners(self, chain, verb, items, count, answers);
    } else {
        sn_replace_answers(answers, count, SEEN_NEW,
                           verb == SEEN_VERB_CHECK ? SEEN_SKIPPED : SEEN_UNKNOWN);
    }
    sn_failure_keep(&failure, status);
    sn_fallback_chain_release(chain);
    return sn_failure_restore(&failure);
}

static seen_status usable_chain(with_fallbacks *self, bool writes, sn_fallback_chain **chain) {
    SN_TRY(current_chain(self, writes, chain));
    return writes && (*chain)->conflicts
               ? sn_fail(SEEN_ERR_MISMATCH,
                         "%s has the fallback %s, not %s; `seen fallback --remove` makes way for "
                         "another",
                         self->own.location->display, (*chain)->stored.address,
                         self->given.location->display)
               : SEEN_OK;
}

/* A handle that has no usable chain asks the filter nothing, so it must look for itself whether the
 * stored fallback has changed. It keeps the last error. */
static bool has_changed_since(with_fallbacks *self, uint64_t mark, seen_status status) {
    if (status == SEEN_OK || status == SEEN_ERR_UNAVAILABLE || self->holder == NULL) {
        return false;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    (void)sn_fallback_refresh_mark(self->holder);
    (void)sn_failure_restore(&failure);
    return present_mark(self) != mark;
}

/* Updates `*mark` to that of the stored fallback by which it has answered. */
static seen_status answer_with_fallbacks(with_fallbacks *self, const sn_request *request,
                                         const seen_item *items, size_t count, seen_answer *answers,
                                         uint64_t *mark) {
    bool writes = request->verb != SEEN_VERB_CHECK;
    sn_fallback_chain *chain;
    seen_status status = usable_chain(self, writes, &chain);
    if (has_changed_since(self, *mark, status)) {
        sn_fallback_chain_release(chain);
        status = usable_chain(self, writes, &chain);
    }
    *mark = status == SEEN_OK ? chain->members[0].mark : present_mark(self);
    if (status == SEEN_OK) {
        status = count > 0 ? answer_in_order(self, chain, request, items, count, answers)
                           : self->own.set->ops->answer(self->own.set, request, items, 0, answers);
    }
    sn_fallback_chain_release(chain);
    return status;
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    with_fallbacks *self = (with_fallbacks *)set;
    sn_set *own = self->own.set;
    if (request->verb == SEEN_VERB_RELEASE) {
        return own->ops->answer(own, request, items, count, answers);
    }
    uint64_t mark = present_mark(self);
    seen_status status = mark == atomic_load_explicit(&self->mark_of_none, memory_order_relaxed)
                             ? own->ops->answer(own, request, items, count, answers)
                             : answer_with_fallbacks(self, request, items, count, answers, &mark);
    if (present_mark(self) != mark && count > 0) {
        status = catch_up(self, status, request->verb, items, count, answers);
    }
    if (status != SEEN_OK && self->settles_late) {
        self->had_failure = true;
    }
    return status;
}

/* ---- The rest of the table ---- */

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    with_fallbacks *self = (with_fallbacks *)set;
    SN_TRY(self->own.set->ops->describe(self->own.set, detail, info, each_layer, context));
    info->promoted = self->only_in_fallback;
    sn_fallback_chain *chain = self->mark_of_none == NO_MARK ? take_chain(self) : NULL;
    for (size_t at = 1; chain != NULL && at < chain->count; at++) {
        sn_set *older = chain->members[at].filter.set;
        seen_info figures = {0};
        (void)older->ops->describe(older, SEEN_DETAIL_CACHED, &figures, NULL, NULL);
        info->rollbacks += figures.rollbacks;
        info->flags |= (figures.flags & SEEN_INFO_ROLLED_BACK) | SEEN_INFO_FALLBACK;
    }
    sn_fallback_chain_release(chain);
    return SEEN_OK;
}

static sn_native *layers(sn_set *set) {
    sn_set *own = ((with_fallbacks *)set)->own.set;
    return own->ops->layers(own);
}

static void close_set(sn_set *set) {
    with_fallbacks *self = (with_fallbacks *)set;
    sn_fallback_chain_release(self->chain);
    self->own.set->ops->close(self->own.set);
    free(self);
}

static const sn_set_ops operations = {answer, describe, layers, close_set};

seen_status sn_fall_back(sn_open_set own, sn_open_set given, bool promotes, sn_set **set) {
    sn_native *filter = own.set->ops->layers(own.set);
    bool can_store = filter != NULL && own.location->place->address.kind != SN_ADDRESS_MEMORY;
    if (!can_store && given.set == NULL) {
        *set = own.set;
        return SEEN_OK;
    }
    with_fallbacks *self = malloc(sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (with_fallbacks){.set = {&operations},
                             .own = own,
                             .given = given,
                             .holder = can_store ? filter : NULL,
                             .promotes = promotes,
                             .settles_late = filter != NULL && filter->root.mirrored,
                             .mark_of_none = given.set == NULL ? 0 : NO_MARK,
                             .building = SN_LATCH(false),
                             .chain_mutex = PTHREAD_MUTEX_INITIALIZER};
    self->mark_at_open = present_mark(self);
    *set = &self->set;
    return SEEN_OK;
}

void sn_fallback_last_read(sn_set *set, sn_fallback *stored) {
    sn_fallback_chain *chain = set->ops == &operations ? take_chain((with_fallbacks *)set) : NULL;
    *stored = chain != NULL ? chain->stored : (sn_fallback){0};
    sn_fallback_chain_release(chain);
}

/* For the Java layout it is a lower bound, and for RedisBloom's NaN. */
static seen_status measure_error_rate(const sn_fallback_chain *chain, double *rate) {
    *rate = 0;
    for (size_t at = 1; at < chain->count; at++) {
        sn_set *older = chain->members[at].filter.set;
        seen_info figures;
        SN_TRY(older->ops->describe(older, SEEN_DETAIL_FILL, &figures, NULL, NULL));
        *rate += figures.current_error_rate * (1 - *rate);
    }
    return SEEN_OK;
}

seen_status sn_fallback_error_rate(sn_set *set, double *rate) {
    *rate = 0;
    if (set->ops != &operations) {
        return SEEN_OK;
    }
    sn_fallback_chain *chain;
    seen_status status = current_chain((with_fallbacks *)set, false, &chain);
    status = status == SEEN_OK ? measure_error_rate(chain, rate) : status;
    sn_fallback_chain_release(chain);
    return status;
}

seen_status sn_fallback_doctor(sn_open_set own, const sn_reporter *reporter) {
    sn_fallback stored;
    sn_fallback_chain *chain = NULL;
    double rate = 0;
    seen_status status = sn_fallback_read_now(own.set, &stored);
    if (status == SEEN_OK && sn_has_fallback(&stored)) {
        status = sn_fallback_chain_build(own, (sn_open_set){0}, &chain);
        status = status == SEEN_OK ? measure_error_rate(chain, &rate) : status;
    }
    sn_fallback_chain_release(chain);
    if (status == SEEN_ERR_MISMATCH) {
        sn_report(reporter, SEEN_FINE, "fallback", "%s", seen_last_error());
    } else if (status != SEEN_OK && status != SEEN_ERR_UNAVAILABLE && status != SEEN_ERR_MEMORY) {
        sn_report(reporter, SEEN_BROKEN, "fallback", "%s", seen_last_error());
    } else if (status == SEEN_OK && rate > own.set->ops->layers(own.set)->root.error_rate) {
        sn_report(reporter, SEEN_RISK, "fallback",
                  "its workers fall back on %s, whose error rate of %.2g adds to the filter's "
                  "until `seen fallback --remove`",
                  stored.address, rate);
    } else if (status == SEEN_OK && sn_has_fallback(&stored)) {
        sn_report(reporter, SEEN_FINE, "fallback", "its workers fall back on %s", stored.address);
    } else {
        return status;
    }
    return SEEN_OK;
}
