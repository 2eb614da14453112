/* This file runs a call, on one of the scheduler's threads. It does all that the actions have in
 * common: it joins the operations' items, opens or creates the filter, runs the action, and
 * recovers if the filter turns out to be lost. Read it from call_run, at the end. */
#include "filters/call.h"

#include <string.h>
#include <uv.h>

/* ---- Helpers ---- */

seen_status call_record_status(call *self, seen_status status) {
    if (status == SEEN_OK) {
        return status;
    }
    const char *code = status == SEEN_ERR_FORMAT ? "WRONGTYPE" : "ERR";
    return outcome_fail(&self->outcome, status, "%s %s", code, seen_last_error());
}

seen_status call_open_key(const call *self, const seen_options *options, seen_filter **handle) {
    seen_item key = self->arguments->key;
    return seen_open_in(self->config->place, key.data, key.size, options, handle);
}

seen_status call_open_fallback(const call *self, seen_filter **fallback) {
    seen_item key = self->arguments->key;
    return seen_open_fallback(self->config->place, key.data, key.size, fallback);
}

void call_close_filter(call *self) {
    if (self->borrows) {
        return;
    }
    while (*self->is_lent) {
        uv_sleep(1);
    }
    offers_log(&self->filter.offers, self->config, self->filter.handle);
    seen_close(self->filter.handle);
    self->filter.handle = NULL;
    self->filter.offers = (offer_watch){0};
}

void call_record_policy(call *self) {
    self->outcome.policy.size = sizeof self->outcome.policy;
    (void)seen_get_queue_policy(self->filter.handle, &self->outcome.policy);
}

void call_watch_offers(call *self) {
    self->filter.offers.is_on = call_place_is(self, SEEN_PLACE_REDIS);
}

bool call_place_is(const call *self, uint32_t flag) {
    return (self->config->place_info.flags & flag) != 0;
}

seen_info cached_info(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    if (handle != NULL) {
        (void)seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    }
    return info;
}

static size_t count_repeats(const item_batch *items) {
    const seen_answer *answers = items->answers.data;
    size_t repeats = 0;
    for (size_t i = 0; i < item_batch_count(items); i++) {
        repeats += answers[i] == SEEN_OLD;
    }
    return repeats;
}

/* ---- Opening the filter ---- */

/* Returns whether the call should create its filter if that is missing and not known. */
static bool may_create(const call *self) {
    const arguments *asked = self->arguments;
    if (asked->action->access == ACCESS_CREATE) {
        return true;
    }
    bool may_come_first = asked->verb == SEEN_VERB_ADD || asked->verb == SEEN_VERB_CLAIM ||
                          asked->verb == SEEN_VERB_OFFER || asked->action->access == ACCESS_WRITE;
    return may_come_first && !asked->no_create && !self->config->no_create;
}

/* Changes the options of a filter that is yet to be created, so that the filter never grows.
 *
 * RedisBloom's NONSCALING filters refuse new items once they are full. The library has no such
 * flag, so here a NONSCALING filter is one whose max size is its size at its capacity. */
static void make_nonscaling(seen_options *options) {
    options->flags &= ~(uint32_t)SEEN_GROW;
    options->window_ms = options->expansion = 0;
    seen_info planned = {.size = sizeof planned};
    /* A capacity of 0 would imply growth, so the default capacity is spelled out. */
    const seen_options defaults = {.size = sizeof defaults};
    if (options->capacity == 0 && seen_plan(&defaults, &planned) == SEEN_OK) {
        options->capacity = planned.capacity;
    }
    /* Options that cannot be planned stay as they are, and creating the filter then says why. */
    if (seen_plan(options, &planned) == SEEN_OK) {
        options->max_size = planned.bytes;
    }
}

/* A mirrored filter takes memory as it fills, so only a plan gives its size at its capacity. */
static bool is_mirror_bound_to_capacity(const seen_info *info) {
    seen_options options = {.size = sizeof options,
                            .flags = SEEN_MIRRORED,
                            .capacity = info->capacity,
                            .error_rate = info->error_rate};
    seen_info planned = {.size = sizeof planned};
    return info->max_size != 0 && seen_plan(&options, &planned) == SEEN_OK &&
           info->max_size <= planned.bytes;
}

bool is_nonscaling(const seen_info *info) {
    if ((info->flags & SEEN_INFO_MIRRORED) != 0) {
        return (info->flags & SEEN_INFO_GROWS) == 0 && is_mirror_bound_to_capacity(info);
    }
    bool is_foreign = info->id == 0;
    return (info->flags & SEEN_INFO_GROWS) == 0 && info->layers == 1 &&
           (info->max_size == info->bytes || is_foreign);
}

/* Returns the server's options for a new filter, overridden by any that the client gave. */
static seen_options creation_options(const serve_config *config, const arguments *asked) {
    seen_options options = config->options;
    if (asked->error_rate != 0) {
        options.error_rate = asked->error_rate;
    }
    if (asked->capacity != 0) {
        options.capacity = asked->capacity;
        options.flags |= SEEN_GROW;
    }
    options.expansion = asked->expansion;
    if (asked->nonscaling) {
        make_nonscaling(&options);
    }
    options.flags |= SEEN_CREATE;
    return options;
}

static seen_status create_filter(call *self) {
    seen_options options = creation_options(self->config, self->arguments);
    self->is_preparing = true;
    seen_status status = call_open_key(self, &options, &self->filter.handle);
    self->is_preparing = false;
    /* Another process has just created the filter with other parameters, so use it as it is. */
    if (status == SEEN_ERR_MISMATCH) {
        return call_open_key(self, NULL, &self->filter.handle);
    }
    self->events.created =
        status == SEEN_OK && (cached_info(self->filter.handle).flags & SEEN_INFO_CREATED) != 0;
    return status;
}

/* Opens the filter, or creates it where that is allowed. A known filter that is missing is
 * SEEN_ERR_LOST, and is never created again. */
static seen_status open_filter(call *self) {
    const arguments *asked = self->arguments;
    self->filter.is_mirror_saved = self->filter.is_mirror_loaded = false;
    self->filter.rollbacks = 0;
    /* Another server on this host may know the filter. Ask before opening: otherwise a filter which
     * that server creates between the two steps would look lost. */
    bool was_known = self->is_known || known_contains(self->known, asked->key);
    seen_status status = call_open_key(self, NULL, &self->filter.handle);
    self->outcome.filter.handle_number++;
    if (status == SEEN_ERR_NOT_FOUND) {
        if (was_known) {
            self->is_known = true;
            return outcome_fail(&self->outcome, SEEN_ERR_LOST,
                                "ERR the filter is lost: %s; restore it, or run 'seen create'",
                                seen_last_error());
        }
        /* A foreign key holds another program's history, so a mistyped key must be an error, and
         * must not read as an empty filter. */
        if (call_place_is(self, SEEN_PLACE_FOREIGN) && asked->action->access != ACCESS_PROBE) {
            return call_record_status(self, SEEN_ERR_ARGUMENT);
        }
        if (!may_create(self)) {
            return outcome_fail(&self->outcome, status, "ERR not found");
        }
        if (asked->nonscaling && self->config->options.window_ms != 0) {
            return outcome_fail(&self->outcome, SEEN_ERR_ARGUMENT,
                                "ERR this server has --window, and a filter with a window cannot "
                                "be NONSCALING");
        }
        status = create_filter(self);
    }
    self->info_before = cached_info(self->filter.handle);
    if (status == SEEN_OK || status == SEEN_ERR_LOST) {
        self->is_known = true;
        known_add(self->known, asked->key);
    }
    return call_record_status(self, status);
}

/* Loads the mirror of a mirrored filter, if the verb needs it. The library would load the mirror by
 * itself, but then a long load would look like a stalled store, and the clients would time out. */
static seen_status load_mirror_if_needed(call *self) {
    seen_verb verb = self->arguments->verb;
    if (self->filter.is_mirror_loaded || (self->info_before.flags & SEEN_INFO_MIRRORED) == 0 ||
        !(verb_has_wins(verb) || verb == SEEN_VERB_CHECK || verb == SEEN_VERB_FORGET)) {
        return SEEN_OK;
    }
    /* The clients are kept waiting only if the store has just proved that it answers. */
    seen_info info = {.size = sizeof info};
    self->is_preparing =
        seen_inspect(self->filter.handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK;
    seen_status status = seen_load(self->filter.handle, NULL, NULL);
    self->is_preparing = false;
    self->filter.is_mirror_loaded = status == SEEN_OK;
    return call_record_status(self, status);
}

/* ---- Running the action on the open filter ---- */

/* Records the filter's identity, and the events that show in what the handle has learned. */
static void record_changes(call *self) {
    const seen_info *before = &self->info_before;
    seen_info after = cached_info(self->filter.handle);
    if (self->filter.handle != NULL) {
        filter_identity *identity = &self->outcome.filter;
        identity->id = after.id;
        identity->window_ms = after.window_ms;
        identity->type = after.type;
        identity->settles = (after.flags & SEEN_INFO_SETTLES) != 0;
    }
    call_events *events = &self->events;
    if (after.rollbacks > self->filter.rollbacks) {
        events->rolled_back = true;
        self->filter.rollbacks = after.rollbacks;
    }
    uint32_t new_flags = after.flags & ~before->flags;
    if ((new_flags & SEEN_INFO_OVER_CAPACITY) != 0) {
        events->overfull = after;
        (void)seen_inspect(self->filter.handle, SEEN_DETAIL_COUNTS, &events->overfull, NULL, NULL);
    }
    if (after.layers > before->layers) {
        events->grown = after;
    }
    events->repeats = self->arguments->verb != SEEN_VERB_FORGET ? count_repeats(&self->batch) : 0;
    events->fallback_repeats += after.promoted - before->promoted;
}

static seen_status open_and_run_action(call *self) {
    self->info_before = cached_info(self->filter.handle);
    seen_status status = self->filter.handle != NULL ? SEEN_OK : open_filter(self);
    if (status == SEEN_OK) {
        status = load_mirror_if_needed(self);
    }
    if (status == SEEN_OK) {
        status = self->arguments->action->run(self);
    }
    record_changes(self);
    return status;
}

/* ---- Filters that are lost or missing ---- */

/* Saves the mirror once for each loss of a mirrored filter. The mirror may be all that is left of
 * the filter, and it would end with the handle. `status` is what the action returned. */
static void save_mirror_if_lost(call *self, seen_status status) {
    filter_state *filter = &self->filter;
    if (filter->is_mirror_saved) {
        bool is_repaired = status == SEEN_OK && item_batch_has_answer(&self->batch, SEEN_NEW);
        filter->is_mirror_saved = !is_repaired;
        return;
    }
    /* If only the fallback is lost, then seen_load succeeds. */
    if (status == SEEN_ERR_LOST && (cached_info(filter->handle).flags & SEEN_INFO_MIRRORED) != 0 &&
        seen_load(filter->handle, NULL, NULL) == SEEN_ERR_LOST) {
        filter->is_mirror_saved = true;
        self->config->save_mirror(self->config->context, filter->handle,
                                  key_to_print(self->arguments->key).text);
    }
}

/* After a loss, returns whether the filter itself is whole and its fallback exists again. */
static bool is_fallback_restored(const call *self) {
    seen_filter *handle = self->filter.handle;
    seen_filter *fallback = NULL;
    seen_info info = {.size = sizeof info};
    bool restored = call_open_fallback(self, &fallback) == SEEN_OK && fallback != NULL &&
                    handle != NULL &&
                    seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK;
    seen_close(fallback);
    return restored;
}

/* After a loss, returns whether a different filter may now stand under the key.
 *
 * For a file that is always so, since a file that is restored from a backup has the same id. In
 * Redis the old handle stays until a filter with another id is there, because a new handle could
 * not tell that a Java key has shrunk, or that the server went back to an old snapshot. */
static bool may_be_replaced(const call *self) {
    if (!call_place_is(self, SEEN_PLACE_REDIS)) {
        return true;
    }
    seen_filter *present = NULL;
    uint64_t id = cached_info(self->filter.handle).id; /* 0 for a foreign key */
    bool replaced =
        id != 0 && call_open_key(self, NULL, &present) == SEEN_OK && cached_info(present).id != id;
    seen_close(present);
    return replaced;
}

/* Returns whether the action can run again without overwriting a win or a task that it has got. */
static bool can_run_again(const call *self) {
    return !item_batch_has_answer(&self->batch, SEEN_NEW) &&
           !item_batch_has_answer(&self->batch, SEEN_YOURS) &&
           !item_batch_has_answer(&self->batch, SEEN_UNKNOWN) &&
           taken_tasks_count(&self->first->taken) == 0;
}

/* Answers a check on a filter that does not exist yet. An item is old if the key's fallback has it,
 * and otherwise new. */
static seen_status check_fallback_alone(call *self) {
    seen_answer *answers = self->batch.answers.data;
    size_t count = item_batch_count(&self->batch);
    seen_filter *fallback = NULL;
    seen_status status = call_open_fallback(self, &fallback);
    if (fallback != NULL) {
        status = seen_check(fallback, self->batch.items.data, count, answers);
    }
    /* With no fallback, every item is still SEEN_SKIPPED, and is new. An item that a fallback calls
     * SEEN_INVALID, such as text that is no infohash, cannot be in it, and is new too. */
    bool has_no_fallback = status == SEEN_OK && fallback == NULL;
    seen_answer means_new = has_no_fallback ? SEEN_SKIPPED : SEEN_INVALID;
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == means_new) {
            answers[i] = SEEN_NEW;
        }
    }
    seen_close(fallback);
    self->events.repeats = self->events.fallback_repeats = count_repeats(&self->batch);
    return call_record_status(self, status);
}

/* Runs the action on the call's batch. If the filter is lost but may have been restored, closes the
 * handle and tries once more with a new handle. */
static seen_status run_with_recovery(call *self) {
    const action *wanted = self->arguments->action;
    if (wanted->access == ACCESS_NONE || self->borrows) {
        return wanted->run(self);
    }
    bool was_open = self->filter.handle != NULL;
    seen_status status = open_and_run_action(self);
    save_mirror_if_lost(self, status);
    if (status == SEEN_ERR_LOST &&
        (is_fallback_restored(self) || (was_open && may_be_replaced(self)))) {
        call_close_filter(self);
        if (can_run_again(self)) {
            status = open_and_run_action(self);
        }
    }
    if (status == SEEN_ERR_NOT_FOUND && !self->is_known &&
        self->arguments->verb == SEEN_VERB_CHECK) {
        return check_fallback_alone(self);
    }
    return status;
}

/* ---- The whole call ---- */

/* Runs several operations as one batch, and copies each operation's answers back to it. */
static seen_status run_joined(call *self) {
    submission *each = NULL;
    TAILQ_FOREACH(each, &self->submissions, link) {
        item_batch_append(&self->batch, &each->operation.batch);
    }
    seen_status status;
    if (item_batch_is_out_of_memory(&self->batch)) {
        status = outcome_out_of_memory(&self->outcome);
    } else {
        status = run_with_recovery(self);
        const seen_answer *next = self->batch.answers.data;
        TAILQ_FOREACH(each, &self->submissions, link) {
            const item_batch *own = &each->operation.batch;
            memcpy(own->answers.data, next, own->answers.size);
            next += item_batch_count(own);
        }
    }
    item_batch_free(&self->batch);
    return status;
}

/* Throws away the results of a call whose file was cut short under it, since the library then read
 * zeros in the file's place. The next call opens the file again. */
static void discard_results(call *self) {
    submission *each = NULL;
    TAILQ_FOREACH(each, &self->submissions, link) {
        const buffer *answers = &each->operation.batch.answers;
        if (answers->size > 0) {
            bool wrote_nothing = self->arguments->verb == SEEN_VERB_CHECK;
            memset(answers->data, wrote_nothing ? SEEN_SKIPPED : SEEN_UNKNOWN, answers->size);
        }
    }
    /* The tasks' items may have been seen already, so the tasks are left to their leases' end. */
    taken_tasks_free(&self->first->taken);
    call_close_filter(self);
    self->events.rolled_back = false;
    /* No kept win must match the file's new content: an item that is old there was not won here. */
    self->outcome.filter.id = 0;
    outcome_fail(&self->outcome, SEEN_ERR_LOST,
                 "ERR the file was cut short or overwritten while in use, or its disk failed");
}

void call_run(call *self) {
    self->config->enter_call(false);
    (void)offers_check_last_time(&self->evicted.offers, self->config, self->evicted.handle);
    seen_close(self->evicted.handle);
    submission *first = TAILQ_FIRST(&self->submissions);
    self->first = &first->operation;
    self->arguments = &first->operation.arguments;
    if (TAILQ_NEXT(first, link) == NULL) {
        self->batch = first->operation.batch; /* shares the arrays, and copies no item */
        self->outcome.status = run_with_recovery(self);
    } else {
        self->outcome.status = run_joined(self);
    }
    if (!self->borrows) {
        offers_log(&self->filter.offers, self->config, self->filter.handle);
    }
    seen_info info = cached_info(self->filter.handle);
    self->filter.is_mirrored = (info.flags & SEEN_INFO_MIRRORED) != 0;
    self->filter.mirror_bytes = info.worker_bytes;
    if (!self->config->leave_call()) {
        discard_results(self);
    }
}
