#include "filters/perform.h"

#include <string.h>

#include "filters/keys.h"
#include "filters/opening.h"
#include "filters/verbs.h"
#include "protocol/names.h"

/* A lost file is always opened anew: one put back from a backup has the same id. A loss in Redis
 * keeps its handle until another filter stands there, since a new one could not tell that a Java
 * key has shrunk, or that a server went back to an old snapshot. */
static bool is_replaced(const batch *self) {
    if (!place_is(self->call, SEEN_PLACE_REDIS)) {
        return true;
    }
    seen_filter *present = NULL;
    uint64_t id = cached_info(self->call->handle).id; /* a foreign key has none */
    bool replaced =
        id != 0 && open_key(self, NULL, &present) == SEEN_OK && cached_info(present).id != id;
    seen_close(present);
    return replaced;
}

/* Whether the loss was the fallback's alone, and one stands there again. */
static bool fallback_is_back(const batch *self) {
    seen_filter *handle = self->call->handle;
    seen_filter *older = NULL;
    seen_info info = {.size = sizeof info};
    bool back = open_fallback(self, &older) == SEEN_OK && older != NULL && handle != NULL &&
                seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK;
    seen_close(older);
    return back;
}

static void note_changes(batch *self) {
    call *work = self->call;
    seen_info now = cached_info(work->handle);
    if (work->handle != NULL) {
        filter_facts *facts = &work->outcome.filter;
        facts->id = now.id;
        facts->window_ms = now.window_ms;
        facts->type = now.type;
        facts->settles = (now.flags & SEEN_INFO_SETTLES) != 0;
    }
    work->rolled_back |= now.rollbacks > self->before.rollbacks;
    if ((now.flags & ~self->before.flags & SEEN_INFO_OVER_CAPACITY) != 0) {
        work->overfull = now;
        (void)seen_inspect(work->handle, SEEN_DETAIL_COUNTS, &work->overfull, NULL, NULL);
    }
    if (now.layers > self->before.layers) {
        work->grown = now;
    }
    uint64_t promoted = now.promoted - self->before.promoted;
    work->repeats = count_answers(self, SEEN_OLD);
    work->fallback_repeats += promoted;
}

/* The mirror may be all that is left of the filter, and it ends with the handle. */
static void save_lost_mirror(batch *self, seen_status status) {
    call *work = self->call;
    if (status == SEEN_ERR_LOST && !work->mirror_saved &&
        (cached_info(work->handle).flags & SEEN_INFO_MIRRORED) != 0 &&
        seen_load(work->handle, NULL, NULL) == SEEN_ERR_LOST) { /* or the loss is the fallback's */
        work->mirror_saved = true;
        work->config->save_mirror(work->config->context, work->handle,
                                  name_of_key(self->order->key).text);
    } else if (work->mirror_saved && status == SEEN_OK && any_answer(self, SEEN_NEW)) {
        work->mirror_saved = false; /* it has been repaired */
    }
}

static seen_status run_batch(batch *self) {
    if (self->order->verb == VERB_DROP) {
        return drop_filter(self);
    }
    if (self->order->verb == VERB_LIST) {
        return note_status(self,
                           seen_list_in(self->call->config->place, names_append, self->names));
    }
    bool was_open = self->call->handle != NULL;
    self->before = cached_info(self->call->handle);
    seen_status status = use_filter(self);
    note_changes(self);
    save_lost_mirror(self, status);
    if (status == SEEN_ERR_LOST && (fallback_is_back(self) || (was_open && is_replaced(self)))) {
        close_filter(self->call);
        /* Asking again must not cost anyone a win. */
        if (!any_answer(self, SEEN_NEW) && !any_answer(self, SEEN_YOURS) &&
            !any_answer(self, SEEN_UNKNOWN) && self->taken->count == 0) {
            self->before = (seen_info){0};
            status = use_filter(self);
            note_changes(self);
        }
    }
    bool missing = status == SEEN_ERR_NOT_FOUND && !self->call->existed;
    return missing && self->order->verb == VERB_CHECK ? check_missing(self) : status;
}

static seen_status run_joined(batch *self) {
    buffer items = {0};
    buffer details = {0};
    buffer answers = {0};
    task *each = NULL;
    TAILQ_FOREACH(each, &self->call->tasks, link) {
        buffer_append(&items, each->items.data, each->items.size);
        buffer_append(&details, each->details.data, each->details.size);
        buffer_append(&answers, each->answers.data, each->answers.size);
    }
    seen_status status = SEEN_ERR_MEMORY;
    if (items.failed || details.failed || answers.failed) {
        outcome_fail(&self->call->outcome, status, "ERR out of memory");
    } else {
        self->items = items.data;
        self->details = details.data;
        self->answers = answers.data;
        self->count = answers.size;
        status = run_batch(self);
        const seen_answer *next = answers.data;
        TAILQ_FOREACH(each, &self->call->tasks, link) {
            memcpy(each->answers.data, next, each->answers.size);
            next += each->answers.size;
        }
    }
    buffer_free(&items);
    buffer_free(&details);
    buffer_free(&answers);
    return status;
}

void perform_call(call *self) {
    seen_close(self->evicted);
    task *first = TAILQ_FIRST(&self->tasks);
    batch work = {.call = self,
                  .names = &first->names,
                  .order = &first->order,
                  .items = first->items.data,
                  .details = first->details.data,
                  .taken = &first->taken,
                  .answers = first->answers.data,
                  .count = first->answers.size};
    self->outcome.status = TAILQ_NEXT(first, link) == NULL ? run_batch(&work) : run_joined(&work);
    seen_info info = cached_info(self->handle);
    self->mirror_bytes = (info.flags & SEEN_INFO_MIRRORED) != 0 ? info.bytes : 0;
}
