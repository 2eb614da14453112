#include "filters/verbs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "filters/opening.h"
#include "filters/room.h"

static seen_status item_exists(batch *self) {
    return outcome_fail(&self->call->outcome, SEEN_ERR_EXISTS, "ERR item exists");
}

static seen_status add(batch *self) {
    call *work = self->call;
    seen_status status =
        note_status(self, add_or_refuse(work->handle, self->items, self->count, self->answers));
    return status == SEEN_OK && any_answer(self, ANSWER_FULL)
               ? outcome_fail(&work->outcome, SEEN_ERR_FULL, FULL_ERROR)
               : status;
}

static seen_status lease(batch *self) {
    const order *asked = self->order;
    char owner[MAX_OWNER + 1] = "";
    memcpy(owner, asked->owner.data, asked->owner.size);
    return note_status(self, (asked->verb == VERB_CLAIM ? seen_claim : seen_release)(
                                 self->call->handle, self->items, self->count, owner,
                                 asked->duration_ms, self->answers));
}

static seen_status offer(batch *self) {
    seen_item *payloads = malloc(self->count * sizeof *payloads);
    if (payloads == NULL) {
        return outcome_fail(&self->call->outcome, SEEN_ERR_MEMORY, "ERR out of memory");
    }
    for (size_t i = 0; i < self->count; i++) {
        payloads[i] = self->details[i].payload;
    }
    seen_status status = seen_offer(self->call->handle, self->items, payloads, self->count,
                                    &self->order->terms, self->answers);
    free(payloads);
    return note_status(self, status);
}

static seen_status take(batch *self) {
    taken *got = self->taken;
    free(got->attempts);
    return note_status(self, seen_take(self->call->handle, self->order->most, &self->order->terms,
                                       &got->attempts, &got->count));
}

static seen_status put_back(batch *self) {
    const taken *got = self->taken;
    seen_answer *answers = malloc(got->count + 1);
    seen_status status =
        answers != NULL ? note_status(self, seen_put_back(self->call->handle, got->attempts,
                                                          got->count, answers))
                        : outcome_fail(&self->call->outcome, SEEN_ERR_MEMORY, "ERR out of memory");
    free(answers);
    return status;
}

static void add_capacity(void *total, const seen_info *layer) {
    *(uint64_t *)total += layer->capacity;
}

static seen_status inspect(batch *self) {
    seen_info *info = &self->call->outcome.info;
    uint64_t capacity = 0;
    *info = (seen_info){.size = sizeof *info};
    seen_status status =
        seen_inspect(self->call->handle, SEEN_DETAIL_COUNTS, info, add_capacity, &capacity);
    if (info->layers > 1 && capacity != 0) {
        info->capacity = capacity;
    }
    return note_status(self, status);
}

seen_status use_filter(batch *self) {
    call *work = self->call;
    seen_status status = work->handle != NULL ? SEEN_OK : open_filter(self);
    verb action = self->order->verb;
    if (status == SEEN_OK && (verb_has_wins(action) || action == VERB_CHECK)) {
        status = load_mirror(self);
    }
    if (status != SEEN_OK) {
        return status;
    }
    switch (action) {
    case VERB_ADD:
        return add(self);
    case VERB_CHECK:
        return note_status(self, seen_check(work->handle, self->items, self->count, self->answers));
    case VERB_CLAIM:
    case VERB_RELEASE:
        return lease(self);
    case VERB_OFFER:
        return offer(self);
    case VERB_EXTEND:
    case VERB_FAIL:
        return note_status(self, (self->order->verb == VERB_EXTEND ? seen_extend : seen_fail)(
                                     work->handle, self->details, self->count, &self->order->terms,
                                     self->answers));
    case VERB_DONE:
        return note_status(self,
                           seen_done(work->handle, self->details, self->count, self->answers));
    case VERB_TAKE:
        return take(self);
    case VERB_PUT_BACK:
        return put_back(self);
    case VERB_COUNT_QUEUE:
        work->outcome.queue.size = sizeof work->outcome.queue;
        return note_status(self,
                           seen_inspect_queue(work->handle, &work->outcome.queue, NULL, NULL));
    case VERB_RESERVE:
        status = work->created ? SEEN_OK : inspect(self);
        return status == SEEN_OK && !work->created ? item_exists(self) : status;
    default:
        return inspect(self);
    }
}

seen_status check_missing(batch *self) {
    seen_filter *older = NULL;
    seen_status status = open_fallback(self, &older);
    if (older != NULL) {
        status = seen_check(older, self->items, self->count, self->answers);
    }
    seen_close(older);
    self->call->repeats = self->call->fallback_repeats = count_answers(self, SEEN_OLD);
    /* What it cannot hold, it has not seen. */
    replace_answers(self, older == NULL && status == SEEN_OK ? SEEN_SKIPPED : SEEN_INVALID,
                    SEEN_NEW);
    return note_status(self, status);
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat one;
    struct stat other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* A copy may have the same id. */
static bool is_the_fallback(const batch *self) {
    seen_filter *older = NULL;
    seen_filter *own = NULL;
    bool same =
        open_fallback(self, &older) == SEEN_OK && older != NULL &&
        open_key(self, &(seen_options){.size = sizeof(seen_options), .flags = SEEN_READ_ONLY},
                 &own) == SEEN_OK;
    if (same) {
        seen_info one = cached_info(own);
        seen_info other = cached_info(older);
        same = one.id == other.id && one.name != NULL && other.name != NULL &&
               (place_is(self->call, SEEN_PLACE_REDIS) ? strcmp(one.name, other.name) == 0
                                                       : is_same_file(one.name, other.name));
    }
    seen_close(own);
    seen_close(older);
    return same;
}

seen_status drop_filter(batch *self) {
    if (self->order->spares_fallback && is_the_fallback(self)) {
        return SEEN_OK;
    }
    call *work = self->call;
    seen_item key = self->order->key;
    seen_status status = note_status(self, seen_drop_in(work->config->place, key.data, key.size));
    if (status == SEEN_OK || status == SEEN_ERR_NOT_FOUND) {
        close_filter(work);
        work->existed = false;
        met_remove(work->met, key);
    }
    return status;
}
