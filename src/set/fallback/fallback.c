/* Answers for a filter together with its fallbacks. A call takes three steps:
 *
 *   1. Check the items in the filter itself, so that those it has cost the fallbacks nothing.
 *   2. Check the others in each fallback. An item that any of them has is SEEN_OLD.
 *   3. Add or claim, in the filter itself, the items that no one has.
 *
 * A forget checks every item in the fallbacks, and goes on only with those that none of them has.
 *
 * A call to the filter also reads the mark of its stored fallback, though a Cluster or a mirror
 * does so only every 100 ms. If that mark turns out to have changed, the list of fallbacks is built
 * again, and the call's new items are checked in it. */
#include "set/fallback/fallback.h"

#include <stdlib.h>

#include "set/fallback/list.h"
#include "set/subset.h"
#include "util/error.h"
#include "util/events.h"
#include "util/latch.h"

#define NO_MARK UINT64_MAX

typedef struct with_fallbacks {
    sn_set set;
    sn_set *own;
    sn_set *given;
    bool can_store; /* false for a foreign filter, and for a filter in memory */
    bool promotes;
    uint64_t mark_at_open;
    /* The filter is mirrored, and a call has failed. If that lost the reply to an add, the mirror
     * gives the win to the next add of the same item. */
    atomic_bool may_owe_wins;
    _Atomic uint64_t only_in_fallback; /* how many items were found only in a fallback */

    /* While the filter's mark has this value, it is known to have no fallback. Else NO_MARK. */
    _Atomic uint64_t mark_without_fallback;
    sn_latch building;          /* held while a new list is built, which does I/O */
    pthread_mutex_t list_mutex; /* held only to take or to replace `list` */
    sn_fallback_list *list;     /* NULL until it is first needed */
} with_fallbacks;

/* Some items, and the array for their answers. */
typedef struct batch {
    const seen_item *items;
    seen_answer *answers;
    size_t count;
} batch;

static const sn_set_ops operations;

/* ---- Keeping the list current ---- */

/* Returns the list, which the caller must release, or NULL if there is none yet. */
static sn_fallback_list *take_list(with_fallbacks *self) {
    pthread_mutex_lock(&self->list_mutex);
    sn_fallback_list *list = self->list;
    if (list != NULL) {
        list->users++;
    }
    pthread_mutex_unlock(&self->list_mutex);
    return list;
}

/* Whether a write must first store the given fallback. It must not if the record has changed since
 * this handle was opened, so that a fallback which someone has removed stays removed. */
static bool must_store_given(const with_fallbacks *self, const sn_fallback_list *list) {
    return self->can_store && list->given == SN_GIVEN_TO_STORE &&
           list->filters[0].mark <= self->mark_at_open;
}

static bool is_ready(const with_fallbacks *self, const sn_fallback_list *list, bool writes) {
    return list != NULL && sn_fallback_list_is_current(list) &&
           !(writes && must_store_given(self, list));
}

/* Stores the given fallback, and updates the list, which no other thread has yet. Nothing is stored
 * for a filter that was given as its own fallback, as one key of `seen serve` may be. */
static seen_status store_given(with_fallbacks *self, sn_fallback_list *list) {
    sn_fallback record;
    SN_TRY(sn_fallback_record_for(self->own->location, self->given, &record));
    if (!sn_fallback_names(&record, self->own, self->own)) {
        SN_TRY(sn_fallback_write(self->own->stored, &record));
        list->record = record;
        list->filters[0].mark = sn_fallback_mark(self->own);
    }
    list->given = SN_GIVEN_FITS;
    return SEEN_OK;
}

/* Builds a new list, and puts it in the place of the old list. The caller holds `building`. */
static seen_status rebuild_list(with_fallbacks *self, bool writes) {
    if (writes && self->given != NULL) {
        /* Another worker may have stored a fallback while this worker was idle. */
        SN_TRY(sn_fallback_refresh_mark(self->own));
    }
    sn_fallback_list *fresh;
    SN_TRY(sn_fallback_list_build(self->own, self->given, &fresh));
    if (writes && must_store_given(self, fresh)) {
        seen_status status = store_given(self, fresh);
        if (status != SEEN_OK) {
            sn_fallback_list_release(fresh);
            return status;
        }
    }
    pthread_mutex_lock(&self->list_mutex);
    sn_fallback_list *old = self->list;
    self->list = fresh;
    self->mark_without_fallback = fresh->count == 1 ? fresh->filters[0].mark : NO_MARK;
    pthread_mutex_unlock(&self->list_mutex);
    sn_fallback_list_release(old);
    return SEEN_OK;
}

/* Gives a list that is up to date. The caller releases it, even after a failure. */
static seen_status take_current_list(with_fallbacks *self, bool writes, sn_fallback_list **list) {
    *list = take_list(self);
    if (is_ready(self, *list, writes)) {
        return SEEN_OK;
    }
    if (!sn_latch_take(&self->building, self->own->location->place->timeout_ms)) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "timed out waiting for another thread to open the fallback of %s",
                       self->own->location->display);
    }
    seen_status status = is_ready(self, self->list, writes) ? SEEN_OK : rebuild_list(self, writes);
    sn_fallback_list_release(*list);
    *list = take_list(self);
    sn_latch_give(&self->building);
    return status;
}

/* Like take_current_list, but refuses a write if the given and the stored fallback conflict. */
static seen_status take_usable_list(with_fallbacks *self, bool writes, sn_fallback_list **list) {
    SN_TRY(take_current_list(self, writes, list));
    if (writes && (*list)->given == SN_GIVEN_CONFLICTS) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s has the fallback %s, not %s; `seen fallback --remove` makes way for "
                       "another",
                       self->own->location->display, (*list)->record.address,
                       self->given->location->display);
    }
    return SEEN_OK;
}

/* Asks the store whether the fallback's record has changed since `mark`, after getting a list has
 * failed with `status`. A new record may have mended the cause, and a handle with no usable list
 * makes no other call on the filter that would show it. The last error stays as it was. */
static bool record_has_changed(with_fallbacks *self, uint64_t mark, seen_status status) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    (void)sn_fallback_refresh_mark(self->own);
    (void)sn_failure_restore(&failure);
    return sn_fallback_mark(self->own) != mark;
}

/* ---- Asking about some of the items ---- */

static batch batch_of(const sn_subset *subset) {
    return (batch){subset->elements, subset->answers, subset->count};
}

/* Gathers the items whose answer is `wanted`. If memory runs out, their answer becomes `unsure`. */
static seen_status gather(batch all, seen_answer wanted, seen_answer unsure, sn_subset *subset) {
    seen_status status =
        sn_subset_gather(all.items, sizeof *all.items, all.answers, all.count, wanted, subset);
    if (status != SEEN_OK) {
        sn_replace_answers(all.answers, all.count, wanted, unsure);
    }
    return status;
}

static seen_status ask(sn_set *set, const sn_request *request, batch asked) {
    return set->ops->answer(set, request, asked.items, asked.count, asked.answers);
}

/* Checks items, whose answers are all SEEN_SKIPPED, in one fallback. An item becomes SEEN_OLD if
 * the fallback has it, `unsure` if the fallback could not answer, and SEEN_NEW otherwise. An item
 * that the fallback calls invalid cannot be in it, and so is new. */
static seen_status check_one_fallback(sn_set *fallback, batch asked, seen_answer unsure) {
    seen_status status = ask(fallback, &(sn_request){.verb = SEEN_VERB_CHECK}, asked);
    sn_replace_answers(asked.answers, asked.count, SEEN_INVALID, SEEN_NEW);
    sn_replace_answers(asked.answers, asked.count, SEEN_SKIPPED, unsure);
    return status;
}

/* The same for all the list's fallbacks. The first gets the items as they are, and each later
 * fallback gets those that are still SEEN_NEW. */
static seen_status check_fallbacks(const sn_fallback_list *list, batch unseen, seen_answer unsure) {
    if (unseen.count == 0 || list->count == 1) {
        sn_replace_answers(unseen.answers, unseen.count, SEEN_SKIPPED, SEEN_NEW);
        return SEEN_OK;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, check_one_fallback(list->filters[1].set, unseen, unsure));
    for (size_t i = 2; i < list->count && memchr(unseen.answers, SEEN_NEW, unseen.count); i++) {
        sn_subset rest;
        seen_status status = gather(unseen, SEEN_NEW, unsure, &rest);
        if (status == SEEN_OK) {
            status = check_one_fallback(list->filters[i].set, batch_of(&rest), unsure);
        }
        sn_failure_keep(&failure, status);
        sn_subset_finish(&rest, unseen.answers);
    }
    return sn_failure_restore(&failure);
}

/* The answer for an item that the filter has called new, if the fallbacks cannot be asked. After a
 * check it can simply be asked again. After a write, the filter has changed. */
static seen_answer unsure_after(seen_verb verb) {
    return verb == SEEN_VERB_CHECK ? SEEN_SKIPPED : SEEN_UNKNOWN;
}

/* For items that went to the filter without being checked in the fallbacks first: any that the
 * filter has called new becomes SEEN_OLD if a fallback has it. */
static seen_status recheck_new_items(with_fallbacks *self, const sn_fallback_list *list,
                                     seen_verb verb, batch answered) {
    sn_subset fresh;
    SN_TRY(gather(answered, SEEN_NEW, unsure_after(verb), &fresh));
    seen_status status = check_fallbacks(list, batch_of(&fresh), unsure_after(verb));
    size_t hits = sn_count_answers(fresh.answers, fresh.count, SEEN_OLD);
    sn_count_event(SN_FALLBACK_HIT, hits);
    self->only_in_fallback += hits;
    sn_subset_finish(&fresh, answered.answers);
    return status;
}

/* ---- The three steps ---- */

/* Step 1 has usually answered for the items that the filter has. But an add must still send them if
 * it has to wait for replicas to confirm them, or if the mirror may owe one of them a win. */
static seen_status add_repeats(with_fallbacks *self, const sn_fallback_list *list, batch all) {
    if (self->own->location->place->wait_replicas == 0 && !self->may_owe_wins) {
        return SEEN_OK;
    }
    sn_subset repeats;
    SN_TRY(gather(all, SEEN_OLD, SEEN_SKIPPED, &repeats));
    sn_failure failure = {0};
    sn_failure_keep(&failure,
                    ask(self->own, &(sn_request){.verb = SEEN_VERB_ADD}, batch_of(&repeats)));
    sn_failure_keep(&failure, recheck_new_items(self, list, SEEN_VERB_ADD, batch_of(&repeats)));
    sn_subset_finish(&repeats, all.answers);
    return sn_failure_restore(&failure);
}

/* Step 3: makes the caller's request of the filter, for the items that are still SEEN_NEW. */
static seen_status write_new_items(with_fallbacks *self, const sn_request *request, batch unseen) {
    sn_subset fresh;
    SN_TRY(gather(unseen, SEEN_NEW, SEEN_SKIPPED, &fresh));
    seen_status status = ask(self->own, request, batch_of(&fresh));
    sn_subset_finish(&fresh, unseen.answers);
    return status;
}

/* Adds to the filter the items that only a fallback has. They stay SEEN_OLD whatever comes of that.
 * Each is counted when it is first added, so its repeats in the same batch are not counted. */
static seen_status promote(with_fallbacks *self, const sn_subset *known) {
    seen_status status = ask(self->own, &(sn_request){.verb = SEEN_VERB_ADD}, batch_of(known));
    self->only_in_fallback += sn_count_answers(known->answers, known->count, SEEN_NEW);
    return status;
}

/* An outage may concern only some items, such as those of one master, so the others go on. */
static bool can_go_on(const sn_failure *failure) {
    return failure->status == SEEN_OK || failure->status == SEEN_ERR_UNAVAILABLE;
}

/* Keeps the failure that the caller most needs to hear of: the first, unless that is only an outage
 * and `status` is something that waiting cannot cure. */
static void keep_worst(sn_failure *failure, seen_status status) {
    if (failure->status == SEEN_ERR_UNAVAILABLE && status != SEEN_OK &&
        status != SEEN_ERR_UNAVAILABLE) {
        failure->status = SEEN_OK;
    }
    sn_failure_keep(failure, status);
}

static seen_status answer_in_steps(with_fallbacks *self, const sn_fallback_list *list,
                                   const sn_request *request, batch all) {
    bool adds = request->verb == SEEN_VERB_ADD;
    /* A caller that gave no fallback expects an add to record every item, as an import does. */
    bool promotes = self->promotes || (adds && self->given == NULL);
    sn_subset unseen = {0}; /* the items that the filter lacks */
    sn_subset known = {0};  /* those of them that a fallback has, if they are to be promoted */
    sn_failure failure = {0};

    sn_failure_keep(&failure, ask(self->own, &(sn_request){.verb = SEEN_VERB_CHECK}, all));
    keep_worst(&failure, gather(all, SEEN_NEW, SEEN_SKIPPED, &unseen));
    if (can_go_on(&failure)) {
        sn_failure_keep(&failure, check_fallbacks(list, batch_of(&unseen), SEEN_SKIPPED));
    }
    size_t only_in_fallback = sn_count_answers(unseen.answers, unseen.count, SEEN_OLD);
    sn_count_event(SN_FALLBACK_HIT, only_in_fallback);
    if (can_go_on(&failure) && promotes) {
        keep_worst(&failure, gather(batch_of(&unseen), SEEN_OLD, SEEN_OLD, &known));
    }

    if (!can_go_on(&failure)) {
        sn_replace_answers(unseen.answers, unseen.count, SEEN_NEW, SEEN_SKIPPED);
    } else if (request->verb != SEEN_VERB_CHECK) {
        sn_failure_keep(&failure, adds ? add_repeats(self, list, all) : SEEN_OK);
        keep_worst(&failure, write_new_items(self, request, batch_of(&unseen)));
    }
    if (known.count > 0 && can_go_on(&failure)) {
        sn_failure_keep(&failure, promote(self, &known));
    } else {
        self->only_in_fallback += only_in_fallback;
    }
    sn_subset_free(&known);
    sn_subset_finish(&unseen, all.answers);
    return sn_failure_restore(&failure);
}

/* ---- Forgetting ---- */

/* Of the items whose answer is `wanted`, those that a fallback has become SEEN_BUSY. */
static seen_status refuse_items_of_fallbacks(const sn_fallback_list *list, batch all,
                                             seen_answer wanted, seen_answer unsure) {
    sn_subset asked;
    SN_TRY(gather(all, wanted, unsure, &asked));
    seen_status status = check_fallbacks(list, batch_of(&asked), unsure);
    size_t refused = sn_count_answers(asked.answers, asked.count, SEEN_OLD);
    sn_replace_answers(asked.answers, asked.count, SEEN_OLD, SEEN_BUSY);
    sn_replace_answers(asked.answers, asked.count, SEEN_NEW, wanted);
    sn_subset_finish(&asked, all.answers);
    if (status == SEEN_OK && refused > 0) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s cannot forget an item that its fallback has, since a fallback is only "
                       "read",
                       list->filters[0].set->location->display);
    }
    return status;
}

/* The filter's own check comes first only to set aside the items that it calls invalid. */
static seen_status forget(with_fallbacks *self, const sn_fallback_list *list,
                          const sn_request *request, batch all) {
    SN_TRY(ask(self->own, request, (batch){0})); /* a filter that cannot forget says so */
    seen_status status = ask(self->own, &(sn_request){.verb = SEEN_VERB_CHECK}, all);
    sn_replace_answers(all.answers, all.count, SEEN_OLD, SEEN_NEW);
    if (status == SEEN_OK) {
        status = refuse_items_of_fallbacks(list, all, SEEN_NEW, SEEN_SKIPPED);
    }
    if (status != SEEN_OK && status != SEEN_ERR_UNSUPPORTED) {
        sn_replace_answers(all.answers, all.count, SEEN_NEW, SEEN_SKIPPED);
        return status;
    }
    sn_failure refusal = {0};
    sn_failure_keep(&refusal, status);
    SN_TRY(write_new_items(self, request, all));
    return sn_failure_restore(&refusal);
}

/* ---- A whole call ---- */

/* Gets the list, and answers by it. `*mark` is the filter's mark as the call began, and becomes the
 * mark that the answers are based on. */
static seen_status answer_by_list(with_fallbacks *self, const sn_request *request, batch all,
                                  uint64_t *mark) {
    bool forgets = request->verb == SEEN_VERB_FORGET;
    bool writes = request->verb != SEEN_VERB_CHECK && !forgets; /* so it stores the fallback */
    sn_fallback_list *list;
    seen_status status = take_usable_list(self, writes, &list);
    if (status != SEEN_OK && status != SEEN_ERR_UNAVAILABLE &&
        record_has_changed(self, *mark, status)) {
        sn_fallback_list_release(list);
        status = take_usable_list(self, writes, &list);
    }
    if (status != SEEN_OK) {
        *mark = sn_fallback_mark(self->own);
    } else {
        *mark = list->filters[0].mark;
        status = all.count == 0 ? ask(self->own, request, all)
                 : forgets      ? forget(self, list, request, all)
                                : answer_in_steps(self, list, request, all);
    }
    sn_fallback_list_release(list);
    return status;
}

/* The call that has just ended with `status` has shown that another worker changed the stored
 * fallback. So the items that it called new, or that it forgot, are checked in the new list. */
static seen_status catch_up(with_fallbacks *self, seen_status status, seen_verb verb, batch all) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    sn_fallback_list *list;
    status = take_current_list(self, false, &list);
    if (status != SEEN_OK) {
        sn_replace_answers(all.answers, all.count, SEEN_NEW, unsure_after(verb));
    } else if (verb == SEEN_VERB_FORGET) {
        sn_failure_keep(&failure, refuse_items_of_fallbacks(list, all, SEEN_NEW, SEEN_UNKNOWN));
        status = refuse_items_of_fallbacks(list, all, SEEN_OLD, SEEN_UNKNOWN);
    } else {
        status = recheck_new_items(self, list, verb, all);
    }
    sn_failure_keep(&failure, status);
    sn_fallback_list_release(list);
    return sn_failure_restore(&failure);
}

/* ---- The table ---- */

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    with_fallbacks *self = (with_fallbacks *)set;
    batch all = {.items = items, .count = count};
    all.answers = answers;
    if (request->verb == SEEN_VERB_RELEASE) {
        return ask(self->own, request, all);
    }
    uint64_t mark = sn_fallback_mark(self->own);
    bool has_none =
        mark == atomic_load_explicit(&self->mark_without_fallback, memory_order_relaxed);
    seen_status status =
        has_none ? ask(self->own, request, all) : answer_by_list(self, request, all, &mark);
    if (sn_fallback_mark(self->own) != mark && count > 0) {
        status = catch_up(self, status, request->verb, all);
    }
    if (status != SEEN_OK && request->verb != SEEN_VERB_FORGET && self->own->stored != NULL &&
        self->own->stored->root.mirrored) {
        self->may_owe_wins = true;
    }
    return status;
}

/* The figures are the filter's own, but a rollback of a fallback counts as the filter's too. */
static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    with_fallbacks *self = (with_fallbacks *)set;
    SN_TRY(self->own->ops->describe(self->own, detail, info, each_layer, context));
    info->promoted = self->only_in_fallback;
    sn_fallback_list *list = self->mark_without_fallback == NO_MARK ? take_list(self) : NULL;
    for (size_t i = 1; list != NULL && i < list->count; i++) {
        sn_set *older = list->filters[i].set;
        seen_info figures = {0};
        (void)older->ops->describe(older, SEEN_DETAIL_CACHED, &figures, NULL, NULL);
        info->rollbacks += figures.rollbacks;
        info->flags |= (figures.flags & SEEN_INFO_ROLLED_BACK) | SEEN_INFO_FALLBACK;
    }
    sn_fallback_list_release(list);
    return SEEN_OK;
}

static void close_set(sn_set *set) {
    with_fallbacks *self = (with_fallbacks *)set;
    sn_fallback_list_release(self->list);
    sn_set_close(self->own);
    free(self);
}

static const sn_set_ops operations = {.answer = answer, .describe = describe, .close = close_set};

seen_status sn_with_fallbacks(sn_set *own, sn_set *given, bool promotes, sn_set **set) {
    bool can_store = own->stored != NULL && own->location->place->address.kind != SN_ADDRESS_MEMORY;
    if (!can_store && given == NULL) {
        *set = own;
        return SEEN_OK;
    }
    with_fallbacks *self = malloc(sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (with_fallbacks){.set = {.ops = &operations, .location = own->location},
                             .own = own,
                             .given = given,
                             .can_store = can_store,
                             .promotes = promotes,
                             .mark_at_open = sn_fallback_mark(own),
                             .mark_without_fallback = given == NULL ? 0 : NO_MARK,
                             .building = SN_LATCH(false),
                             .list_mutex = PTHREAD_MUTEX_INITIALIZER};
    *set = &self->set;
    return SEEN_OK;
}

/* ---- Reports ---- */

void sn_fallback_last_read(sn_set *set, sn_fallback *record) {
    sn_fallback_list *list = set->ops == &operations ? take_list((with_fallbacks *)set) : NULL;
    *record = list != NULL ? list->record : (sn_fallback){0};
    sn_fallback_list_release(list);
}

seen_status sn_fallback_error_rate(sn_set *set, double *rate) {
    *rate = 0;
    if (set->ops != &operations) {
        return SEEN_OK;
    }
    sn_fallback_list *list;
    seen_status status = take_current_list((with_fallbacks *)set, false, &list);
    if (status == SEEN_OK) {
        status = sn_fallback_list_error_rate(list, rate);
    }
    sn_fallback_list_release(list);
    return status;
}
