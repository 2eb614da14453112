/* This file and queue_actions.c hold the actions: what each kind of operation asks of the library.
 * They run on the scheduler's threads. Unless an action has ACCESS_NONE, call.c has opened
 * the filter for it. Each returns a status, and records any failure in the call's outcome. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "filters/call.h"

/* ---- Verbs on items ---- */

/* After an add has failed with SEEN_ERR_FULL, returns whether the cause is a NONSCALING filter at
 * its capacity. The other cause is a store that has no memory or disk left. */
static bool is_nonscaling_and_full(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    if (seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL) != SEEN_OK ||
        !is_nonscaling(&info) || info.id == 0) { /* a foreign key has no id, and is never full */
        return false;
    }
    return seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK &&
           info.items >= info.capacity;
}

/* An add stops at the first item that a full filter refuses, and leaves later items SEEN_SKIPPED.
 * This function checks the skipped items and answers the repeats, so that if it succeeds, only new
 * items are still SEEN_SKIPPED. */
static seen_status answer_skipped_repeats(seen_filter *handle, const seen_item *items, size_t count,
                                          seen_answer *answers) {
    enum {
        CHUNK = 4096
    };
    seen_status status = SEEN_OK;
    for (size_t first = 0; first < count && status == SEEN_OK; first += CHUNK) {
        seen_answer checked[CHUNK];
        size_t size = MIN(count - first, CHUNK);
        status = seen_check(handle, items + first, size, checked);
        for (size_t i = 0; i < size; i++) {
            if (answers[first + i] == SEEN_SKIPPED && checked[i] != SEEN_NEW) {
                answers[first + i] = checked[i];
            }
        }
    }
    return status;
}

static seen_status add_items(call *self) {
    seen_filter *handle = self->filter.handle;
    const seen_item *items = self->batch.items.data;
    seen_answer *answers = self->batch.answers.data;
    size_t count = item_batch_count(&self->batch);
    seen_status status = seen_add(handle, items, count, answers);
    if (status != SEEN_ERR_FULL || !is_nonscaling_and_full(handle)) {
        return call_record_status(self, status);
    }
    /* As in RedisBloom, a full NONSCALING filter still answers for its repeats. */
    status = answer_skipped_repeats(handle, items, count, answers);
    if (status != SEEN_OK || !item_batch_has_answer(&self->batch, SEEN_SKIPPED)) {
        return call_record_status(self, status);
    }
    outcome_fail(&self->outcome, SEEN_ERR_FULL, "ERR non scaling filter is full");
    self->outcome.is_nonscaling_full = true;
    return SEEN_ERR_FULL;
}

static seen_status claim_or_release(call *self) {
    const arguments *asked = self->arguments;
    const seen_item *items = self->batch.items.data;
    seen_answer *answers = self->batch.answers.data;
    size_t count = item_batch_count(&self->batch);
    char owner[MAX_OWNER + 1] = "";
    memcpy(owner, asked->owner.data, asked->owner.size);
    seen_status status =
        asked->verb == SEEN_VERB_CLAIM
            ? seen_claim(self->filter.handle, items, count, owner, asked->duration_ms, answers)
            : seen_release(self->filter.handle, items, count, owner, asked->duration_ms, answers);
    return call_record_status(self, status);
}

/* The library takes a reason as a C string, so any NUL in the client's reason becomes a space. */
static seen_status fail_tasks(call *self, const seen_task *tasks, size_t count) {
    seen_item given = self->arguments->reason;
    char reason[MAX_REASON + 1] = "";
    for (size_t i = 0; i < given.size; i++) {
        reason[i] = ((const char *)given.data)[i];
        if (reason[i] == '\0') {
            reason[i] = ' ';
        }
    }
    seen_terms terms = self->arguments->terms;
    terms.reason = reason;
    return seen_fail(self->filter.handle, tasks, count, &terms, self->batch.answers.data);
}

/* Carries out an extend, a fail or a done. The library takes their items and tokens as tasks. */
static seen_status update_tasks(call *self) {
    const arguments *asked = self->arguments;
    const seen_item *items = self->batch.items.data;
    const uint64_t *tokens = self->batch.tokens.data;
    seen_answer *answers = self->batch.answers.data;
    size_t count = item_batch_count(&self->batch);
    seen_task *tasks = malloc(count * sizeof *tasks);
    if (tasks == NULL) {
        return outcome_out_of_memory(&self->outcome);
    }
    bool has_tokens = self->batch.tokens.size > 0;
    for (size_t i = 0; i < count; i++) {
        tasks[i] = (seen_task){.item = items[i], .token = has_tokens ? tokens[i] : 0};
    }
    seen_status status;
    if (asked->verb == SEEN_VERB_EXTEND) {
        status = seen_extend(self->filter.handle, tasks, count, &asked->terms, answers);
        call_record_policy(self);
    } else if (asked->verb == SEEN_VERB_FAIL) {
        status = fail_tasks(self, tasks, count);
    } else {
        status = seen_done(self->filter.handle, tasks, count, answers);
    }
    free(tasks);
    return call_record_status(self, status);
}

static seen_status apply_verb(call *self) {
    seen_filter *handle = self->filter.handle;
    const seen_item *items = self->batch.items.data;
    seen_answer *answers = self->batch.answers.data;
    size_t count = item_batch_count(&self->batch);
    switch (self->arguments->verb) {
    case SEEN_VERB_ADD:
        return add_items(self);
    case SEEN_VERB_CHECK:
        return call_record_status(self, seen_check(handle, items, count, answers));
    case SEEN_VERB_FORGET:
        return call_record_status(self, seen_forget(handle, items, count, answers));
    case SEEN_VERB_CLAIM:
    case SEEN_VERB_RELEASE:
        return claim_or_release(self);
    case SEEN_VERB_OFFER:
        call_watch_offers(self);
        return call_record_status(self, seen_offer(handle, items, self->batch.payloads.data, count,
                                                   &self->arguments->terms, answers));
    default:
        return update_tasks(self);
    }
}

const action items_action = {.run = apply_verb, .access = ACCESS_OPEN, .has_items = true};

/* ---- Whole filters ---- */

static void add_layer_capacity(void *total, const seen_info *layer) {
    *(uint64_t *)total += layer->capacity;
}

/* RedisBloom reports the capacity of all layers together, so that replaces the first layer's. A
 * mirrored filter's first table may have room for billions, which a client that reserved less does
 * not expect to hear of until it has added more. */
static seen_status inspect_filter(call *self) {
    seen_info *info = &self->outcome.info;
    uint64_t capacity = 0;
    *info = (seen_info){.size = sizeof *info};
    seen_status status =
        seen_inspect(self->filter.handle, SEEN_DETAIL_COUNTS, info, add_layer_capacity, &capacity);
    bool is_mirrored = (info->flags & SEEN_INFO_MIRRORED) != 0;
    if (capacity != 0 && (is_mirrored ? info->items > info->capacity : info->layers > 1)) {
        info->capacity = capacity;
    }
    return call_record_status(self, status);
}

/* Opening has created the filter if it was missing. Otherwise the handle may be an old one, so the
 * filter is inspected to tell whether it still exists or is lost. */
static seen_status reserve_filter(call *self) {
    if (self->events.created) {
        return SEEN_OK;
    }
    seen_status status = inspect_filter(self);
    if (status != SEEN_OK) {
        return status;
    }
    return outcome_fail(&self->outcome, SEEN_ERR_EXISTS, "ERR item exists");
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat one;
    struct stat other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* A copy of a filter may have the same id, so the names or the files must match too. */
static bool is_same_filter(const call *self, const seen_info *one, const seen_info *other) {
    if (one->id != other->id || one->name == NULL || other->name == NULL) {
        return false;
    }
    return call_place_is(self, SEEN_PLACE_REDIS) ? strcmp(one->name, other->name) == 0
                                                 : is_same_file(one->name, other->name);
}

/* Finds out whether the call's key names the very filter that the server uses as its fallback. If
 * either is missing, lost or no filter, they differ. After any other error the answer is unknown,
 * so the function fails. */
static seen_status compare_with_fallback(call *self, bool *same) {
    const seen_options read_only = {.size = sizeof read_only, .flags = SEEN_READ_ONLY};
    seen_filter *fallback = NULL;
    seen_filter *named = NULL;
    *same = false;
    seen_status status = call_open_fallback(self, &fallback);
    if (status == SEEN_OK && fallback != NULL) {
        status = call_open_key(self, &read_only, &named);
    }
    if (named != NULL) {
        seen_info named_info = cached_info(named);
        seen_info fallback_info = cached_info(fallback);
        *same = is_same_filter(self, &named_info, &fallback_info);
    }
    if (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT) {
        status = SEEN_OK;
    }
    status = call_record_status(self, status);
    seen_close(named);
    seen_close(fallback);
    return status;
}

/* Deletes the filter, for DEL and FLUSHDB. Only FLUSHDB spares the server's fallback. Afterwards
 * the key is no longer known, so it can be used afresh. A missing filter's key is forgotten too,
 * which is how DEL clears a lost filter. */
static seen_status drop_filter(call *self) {
    if (self->arguments->spare_fallback) {
        bool is_fallback;
        seen_status compared = compare_with_fallback(self, &is_fallback);
        if (compared != SEEN_OK || is_fallback) {
            return compared;
        }
    }
    seen_item key = self->arguments->key;
    seen_status status =
        call_record_status(self, seen_drop_in(self->config->place, key.data, key.size));
    if (status == SEEN_OK || status == SEEN_ERR_NOT_FOUND) {
        call_close_filter(self);
        self->is_known = false;
        known_remove(self->known, key);
    }
    return status;
}

static seen_status list_filters(call *self) {
    return call_record_status(self,
                              seen_list_in(self->config->place, names_push, &self->first->names));
}

const action inspect_action = {.run = inspect_filter, .access = ACCESS_OPEN};
const action exists_action = {.run = inspect_filter, .access = ACCESS_PROBE};
const action reserve_action = {
    .run = reserve_filter, .access = ACCESS_CREATE, .creates_or_deletes = true};
const action drop_action = {.run = drop_filter, .access = ACCESS_NONE, .creates_or_deletes = true};
const action list_action = {.run = list_filters, .access = ACCESS_NONE};
