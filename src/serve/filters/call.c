#include "filters/call.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "filters/keys.h"

/* A call, with its jobs' items joined. */
typedef struct batch {
    call *call;
    const order *order;
    char *address;
    const seen_item *items;
    seen_answer *answers;
    size_t count;
} batch;

/* Words the library's last failure as a reply. */
static seen_status note(batch *self, seen_status status) {
    if (status == SEEN_OK) {
        return status;
    }
    return outcome_fail(&self->call->outcome, status, "%s %s",
                        status == SEEN_ERR_FORMAT ? "WRONGTYPE" : "ERR", seen_last_error());
}

static seen_status item_exists(batch *self) {
    return outcome_fail(&self->call->outcome, SEEN_ERR_EXISTS, "ERR item exists");
}

/* With no parameters, so that any filter matches. */
static seen_options opening_options(const serve_config *config) {
    return (seen_options){.size = sizeof(seen_options),
                          .timeout_ms = config->options.timeout_ms,
                          .wait_replicas = config->options.wait_replicas,
                          .password = config->options.password,
                          .fallback = config->options.fallback};
}

static seen_options creation_options(const serve_config *config, const order *asked) {
    seen_options options = config->options;
    if (asked->error_rate != 0) {
        options.error_rate = asked->error_rate;
    }
    if (asked->capacity != 0) {
        options.capacity = asked->capacity;
        options.flags |= SEEN_GROW;
    }
    if (asked->fixed || asked->verb == VERB_RESERVE) {
        options.window_ms = 0;
    }
    if (asked->fixed) {
        seen_info planned = {.size = sizeof planned};
        (void)seen_plan(&options, &planned);
        options.capacity = options.capacity != 0 ? options.capacity : planned.capacity;
        options.flags &= ~(uint32_t)SEEN_GROW;
    }
    options.flags |= SEEN_CREATE;
    return options;
}

static bool may_create(const batch *self) {
    const serve_config *config = self->call->config;
    verb action = self->order->verb;
    bool unasked = (action == VERB_ADD || action == VERB_CLAIM) && !self->order->no_create;
    return action == VERB_RESERVE || (unasked && !config->no_create);
}

static seen_info cached_info(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    (void)seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    return info;
}

static seen_status refuse_link(batch *self) {
    struct stat file;
    if (store_is_folder(self->call->config->store) && lstat(self->address, &file) == 0 &&
        S_ISLNK(file.st_mode)) {
        return outcome_fail(&self->call->outcome, SEEN_ERR_DENIED,
                            "ERR %s.seen is a symbolic link, which could lead out of the folder",
                            self->call->name);
    }
    return SEEN_OK;
}

static seen_status create_filter(batch *self) {
    call *work = self->call;
    seen_options options = creation_options(work->config, self->order);
    seen_status status = seen_open(self->address, &options, &work->handle);
    if (status == SEEN_ERR_MISMATCH) { /* another has just made it, differently */
        options = opening_options(work->config);
        return seen_open(self->address, &options, &work->handle);
    }
    work->created = status == SEEN_OK && (cached_info(work->handle).flags & SEEN_INFO_CREATED) != 0;
    return status;
}

static bool has_fallback(const batch *self) {
    return self->call->config->options.fallback != NULL;
}

/* Asks the fallback alone about the first `count` items. It may never be missing. */
static seen_status ask_fallback(batch *self, size_t count) {
    const seen_options *given = &self->call->config->options;
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = given->timeout_ms};
    seen_filter *older = NULL;
    seen_status status = seen_open(given->fallback, &options, &older);
    if (status == SEEN_OK) {
        status = seen_check(older, self->items, count, self->answers);
    }
    status = note(self, status == SEEN_ERR_NOT_FOUND ? SEEN_ERR_LOST : status);
    seen_close(older);
    return status;
}

static seen_status open_filter(batch *self) {
    call *work = self->call;
    if (refuse_link(self) != SEEN_OK) {
        return work->outcome.status;
    }
    seen_options options = opening_options(work->config);
    seen_status status = seen_open(self->address, &options, &work->handle);
    if (status == SEEN_ERR_NOT_FOUND && has_fallback(self) && ask_fallback(self, 0) != SEEN_OK) {
        return work->outcome.status;
    }
    if (status == SEEN_ERR_NOT_FOUND && work->existed) {
        return outcome_fail(&work->outcome, SEEN_ERR_LOST,
                            "ERR the filter is lost: %s; restore it, or run 'seen create'",
                            seen_last_error());
    }
    /* A Java key is someone's history, so a mistyped one must not read as empty. */
    if (status == SEEN_ERR_NOT_FOUND && store_is_java(work->config->store) &&
        self->order->verb != VERB_FIND) {
        return note(self, SEEN_ERR_ARGUMENT);
    }
    if (status == SEEN_ERR_NOT_FOUND && may_create(self)) {
        status = create_filter(self);
    } else if (status == SEEN_ERR_NOT_FOUND) {
        return outcome_fail(&work->outcome, status, "ERR not found");
    }
    work->existed |= status == SEEN_OK || status == SEEN_ERR_LOST;
    return note(self, status);
}

static void close_filter(call *self) {
    seen_close(self->handle);
    self->handle = NULL;
}

static void replace_answers(batch *self, seen_answer from, seen_answer to) {
    for (size_t i = 0; i < self->count; i++) {
        self->answers[i] = self->answers[i] == from ? to : self->answers[i];
    }
}

static bool any_answer(const batch *self, seen_answer answer) {
    return self->count > 0 && memchr(self->answers, answer, self->count) != NULL;
}

static bool is_overfilled(const seen_info *info) {
    return (info->flags & (SEEN_INFO_OVER_CAPACITY | SEEN_INFO_GROWS)) == SEEN_INFO_OVER_CAPACITY;
}

/* Counts again before it says yes, since the filter may have been cleared. */
static bool is_full(const call *self) {
    seen_info info = cached_info(self->handle);
    return is_overfilled(&info) && !store_is_java(self->config->store) &&
           seen_inspect(self->handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK &&
           is_overfilled(&info);
}

static seen_status add(batch *self) {
    seen_filter *handle = self->call->handle;
    if (!is_full(self->call)) {
        return note(self, seen_add(handle, self->items, self->count, self->answers));
    }
    seen_status status = note(self, seen_check(handle, self->items, self->count, self->answers));
    if (status == SEEN_OK && any_answer(self, SEEN_NEW)) {
        status =
            outcome_fail(&self->call->outcome, SEEN_ERR_FULL, "ERR non scaling filter is full");
    }
    replace_answers(self, SEEN_NEW, SEEN_SKIPPED);
    return status;
}

static seen_status lease(batch *self) {
    const order *asked = self->order;
    char owner[MAX_OWNER + 1] = "";
    memcpy(owner, asked->owner.data, asked->owner.size);
    return note(self, (asked->verb == VERB_CLAIM ? seen_claim : seen_release)(
                          self->call->handle, self->items, self->count, owner, asked->duration_ms,
                          self->answers));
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
    if (info->layers > 1) {
        info->capacity = capacity;
    }
    return note(self, status);
}

static seen_status use_filter(batch *self) {
    call *work = self->call;
    seen_status status = work->handle != NULL ? SEEN_OK : open_filter(self);
    if (status != SEEN_OK) {
        return status;
    }
    switch (self->order->verb) {
    case VERB_ADD:
        return add(self);
    case VERB_CHECK:
        return note(self, seen_check(work->handle, self->items, self->count, self->answers));
    case VERB_CLAIM:
    case VERB_RELEASE:
        return lease(self);
    case VERB_RESERVE:
        status = work->created ? SEEN_OK : inspect(self);
        return status == SEEN_OK && !work->created ? item_exists(self) : status;
    default:
        return inspect(self);
    }
}

/* A filter that does not exist yet knows what its fallback knows. */
static seen_status check_missing(batch *self) {
    if (has_fallback(self)) {
        seen_status status = ask_fallback(self, self->count);
        replace_answers(self, SEEN_INVALID, SEEN_NEW); /* what it cannot hold, it has not seen */
        return status;
    }
    replace_answers(self, SEEN_SKIPPED, SEEN_NEW);
    return SEEN_OK;
}

static seen_status drop(batch *self) {
    call *work = self->call;
    if (refuse_link(self) != SEEN_OK) {
        return work->outcome.status;
    }
    seen_options options = opening_options(work->config);
    options.fallback = NULL;
    seen_status status = note(self, seen_drop(self->address, &options));
    if (status == SEEN_OK || status == SEEN_ERR_NOT_FOUND) {
        close_filter(work);
        work->existed = false;
    }
    return status;
}

/* A lost file is always opened anew: one put back from a backup has the same id. A loss in Redis
 * keeps its handle until another filter stands there, since a new one could not tell that a Java
 * key has shrunk, or that a server went back to an old snapshot. */
static bool is_replaced(const batch *self) {
    const call *work = self->call;
    const char *fallback = work->config->options.fallback;
    if (store_is_folder(work->config->store)) {
        seen_info info = {.size = sizeof info};
        return fallback == NULL || strstr(fallback, "://") == NULL ||
               seen_inspect(work->handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_ERR_LOST;
    }
    seen_options options = opening_options(work->config);
    options.fallback = NULL;
    seen_filter *present = NULL;
    uint64_t id = cached_info(work->handle).id; /* a Java key has none */
    bool replaced = id != 0 && seen_open(self->address, &options, &present) == SEEN_OK &&
                    cached_info(present).id != id;
    seen_close(present);
    return replaced;
}

static seen_status run_batch(batch *self) {
    if (self->order->verb == VERB_DROP) {
        return drop(self);
    }
    bool was_open = self->call->handle != NULL;
    seen_status status = use_filter(self);
    if (was_open && status == SEEN_ERR_LOST && is_replaced(self)) {
        close_filter(self->call);
        /* Asking again must not cost anyone a win. */
        if (!any_answer(self, SEEN_NEW) && !any_answer(self, SEEN_YOURS) &&
            !any_answer(self, SEEN_UNKNOWN)) {
            status = use_filter(self);
        }
    }
    bool missing = status == SEEN_ERR_NOT_FOUND && !self->call->existed;
    return missing && self->order->verb == VERB_CHECK ? check_missing(self) : status;
}

static seen_status run_joined(batch *self) {
    buffer items = {0};
    buffer answers = {0};
    job *each = NULL;
    TAILQ_FOREACH(each, &self->call->jobs, link) {
        buffer_append(&items, each->items.data, each->items.size);
        buffer_append(&answers, each->answers.data, each->answers.size);
    }
    seen_status status = SEEN_ERR_MEMORY;
    if (!items.failed && !answers.failed) {
        self->items = items.data;
        self->answers = answers.data;
        self->count = answers.size;
        status = run_batch(self);
        const seen_answer *next = answers.data;
        TAILQ_FOREACH(each, &self->call->jobs, link) {
            memcpy(each->answers.data, next, each->answers.size);
            next += each->answers.size;
        }
    }
    buffer_free(&items);
    buffer_free(&answers);
    return status;
}

void call_run(call *self) {
    seen_close(self->evicted);
    job *first = TAILQ_FIRST(&self->jobs);
    batch work = {.call = self,
                  .order = &first->order,
                  .address = key_address(self->config->store, self->name),
                  .items = first->items.data,
                  .answers = first->answers.data,
                  .count = first->answers.size};
    seen_status status = SEEN_ERR_MEMORY;
    if (work.address != NULL) {
        status = TAILQ_NEXT(first, link) == NULL ? run_batch(&work) : run_joined(&work);
    }
    if (status == SEEN_ERR_MEMORY) {
        outcome_fail(&self->outcome, status, "ERR out of memory");
    }
    self->outcome.status = status;
    free(work.address);
}
