#include "filters/filters.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "filters/keys.h"
#include "protocol/names.h"

enum {
    FULL_BATCH = 1 << 16
};

/* An entry outlives its handle, so that a filter which is gone when reopened is known as lost. */
typedef struct filter_entry {
    seen_item key; /* its bytes follow the entry */
    filters *all;
    seen_filter *handle; /* NULL while it is closed, or a call has it */
    uint64_t mirror_bytes;
    filter_facts facts;
    bool existed;
    bool mirror_saved;
    bool mirror_loaded;
    bool active; /* ready, or in a call */
    seen_status last_logged;
    uint64_t logged_bytes;
    const call *running; /* or NULL */
    task_list tasks;
    size_t pending_items; /* in `tasks` and in the running call */
    TAILQ_ENTRY(filter_entry) ready_link;
    TAILQ_ENTRY(filter_entry) resting_link;
} filter_entry;

static int compare_entries(const void *a, const void *b) {
    seen_item one = ((const filter_entry *)a)->key;
    seen_item other = ((const filter_entry *)b)->key;
    return one.size != other.size ? (int)one.size - (int)other.size
                                  : memcmp(one.data, other.data, one.size);
}

static void free_entry(void *context) {
    filter_entry *filter = context;
    seen_close(filter->handle);
    free(filter);
}

static filter_entry *find_entry(filters *self, seen_item key) {
    filter_entry **found = tfind(&(filter_entry){.key = key}, &self->by_name, compare_entries);
    if (found != NULL) {
        return *found;
    }
    filter_entry *fresh = malloc(sizeof *fresh + key.size);
    if (fresh == NULL) {
        return NULL;
    }
    *fresh = (filter_entry){.key = {memcpy(fresh + 1, key.data, key.size), key.size}, .all = self};
    TAILQ_INIT(&fresh->tasks);
    uv_mutex_lock(&self->mutex);
    found = tsearch(fresh, &self->by_name, compare_entries);
    uv_mutex_unlock(&self->mutex);
    if (found == NULL) {
        free_entry(fresh);
        return NULL;
    }
    return fresh;
}

static seen_filter *take_handle(filters *self, filter_entry *filter) {
    seen_filter *handle = filter->handle;
    if (handle != NULL) {
        TAILQ_REMOVE(&self->resting, filter, resting_link);
        self->resting_count--;
        filter->handle = NULL;
    }
    return handle;
}

static void keep_handle(filters *self, filter_entry *filter, seen_filter *handle) {
    filter->handle = handle;
    if (handle != NULL) {
        TAILQ_INSERT_TAIL(&self->resting, filter, resting_link);
        self->resting_count++;
    }
}

/* No two tasks are one client's, so taking some out of turn breaks no order. */
static size_t take_batch(filter_entry *filter, task_list *tasks) {
    task *first = TAILQ_FIRST(&filter->tasks);
    size_t items = 0;
    TAILQ_INIT(tasks);
    for (task *each = first, *next = NULL; each != NULL && items < FULL_BATCH; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each == first || orders_merge(&first->order, &each->order)) {
            TAILQ_REMOVE(&filter->tasks, each, link);
            TAILQ_INSERT_TAIL(tasks, each, link);
            each->in_call = true;
            items += each->answers.size;
        }
    }
    return items;
}

/* A mirror takes long to load again, so of the half that have rested longest, the one with the
 * smallest goes. */
static filter_entry *choose_to_close(filters *self) {
    filter_entry *chosen = TAILQ_FIRST(&self->resting);
    filter_entry *each = chosen;
    for (size_t i = 1; i < self->resting_count / 2 && chosen->mirror_bytes > 0; i++) {
        each = TAILQ_NEXT(each, resting_link);
        chosen = each->mirror_bytes < chosen->mirror_bytes ? each : chosen;
    }
    return chosen;
}

static void start_call(filters *self, filter_entry *filter, worker *thread) {
    call *work = &thread->call;
    *work = (call){.config = self->config,
                   .met = &self->met,
                   .outcome.filter = filter->facts,
                   .handle = take_handle(self, filter),
                   .existed = filter->existed,
                   .mirror_saved = filter->mirror_saved,
                   .mirror_loaded = filter->mirror_loaded};
    filter->running = work;
    size_t calls_under_way = self->worker_count - self->idle_count;
    if (self->resting_count + calls_under_way > MAX_OPEN_FILTERS) {
        work->evicted = take_handle(self, choose_to_close(self));
    }
    self->items += take_batch(filter, &work->tasks);
    task *first = TAILQ_FIRST(&work->tasks);
    if (first->order.verb == VERB_TAKE) {
        first->order.most = first->twin->reserve_take(first->twin->context);
    }
    self->calls++;
    thread->context = filter;
    worker_run(thread);
}

static void on_call_done(worker *thread);

static bool add_worker(filters *self) {
    worker *fresh = &self->workers[self->worker_count];
    if (self->worker_count == MAX_WORKERS || !worker_start(fresh, self->loop, on_call_done)) {
        return false;
    }
    self->worker_count++;
    self->idle[self->idle_count++] = fresh;
    return true;
}

/* For a filter with no call and no task. */
static void deactivate(filters *self, filter_entry *filter) {
    filter->active = false;
    if (!filter->existed) {
        uv_mutex_lock(&self->mutex);
        tdelete(filter, &self->by_name, compare_entries);
        uv_mutex_unlock(&self->mutex);
        free_entry(filter);
    }
}

static void start_calls(filters *self) {
    while (!TAILQ_EMPTY(&self->ready) && (self->idle_count > 0 || add_worker(self))) {
        filter_entry *filter = TAILQ_FIRST(&self->ready);
        TAILQ_REMOVE(&self->ready, filter, ready_link);
        if (TAILQ_EMPTY(&filter->tasks)) { /* all were abandoned */
            deactivate(self, filter);
        } else {
            start_call(self, filter, self->idle[--self->idle_count]);
        }
    }
}

/* A window's generations come and go, so only a size that it has not logged is news. */
static void log_growth(const serve_config *config, filter_entry *filter, const seen_info *grown) {
    if (grown->bytes <= (grown->window_ms != 0 ? filter->logged_bytes : 0) || config->quiet) {
        return;
    }
    if ((grown->flags & SEEN_INFO_GROWS) != 0) {
        config->log("%s has grown to %" PRIu32 " layers, %" PRIu64 " bytes",
                    name_of_key(filter->key).text, grown->layers, grown->bytes);
    } else if (filter->logged_bytes == 0 && (grown->flags & SEEN_INFO_OVER_CAPACITY) == 0) {
        config->log("%s has passed its capacity of %" PRIu64
                    " items, and now grows to keep its error rate",
                    name_of_key(filter->key).text, grown->capacity);
    }
    filter->logged_bytes = grown->bytes;
}

/* A failure that goes on is logged once. */
static void log_call(const serve_config *config, filter_entry *filter, const call *work) {
    seen_status status = work->outcome.status;
    if (work->created && !config->quiet) {
        config->log("created the filter %s", name_of_key(filter->key).text);
    }
    log_growth(config, filter, &work->grown);
    if (work->overfull.current_error_rate > 0) {
        config->log("%s was filled over its capacity, so its error rate is %.2g, not %g; only a "
                    "new filter can have the lower rate",
                    name_of_key(filter->key).text, work->overfull.current_error_rate,
                    work->overfull.error_rate);
    }
    if (work->rolled_back) {
        config->log("%s was rolled back; %s", name_of_key(filter->key).text,
                    work->mirror_bytes > 0 ? "this server has put back what it knew, but others "
                                             "may have won those items meanwhile"
                                           : "the items that it forgot are new again");
    }
    if (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_EXISTS || status == SEEN_ERR_ARGUMENT ||
        status == filter->last_logged || !filter->existed) {
        return;
    }
    if (status != SEEN_OK) {
        config->log("%s: %s", name_of_key(filter->key).text, strchr(work->outcome.error, ' ') + 1);
    } else if (filter->last_logged == SEEN_ERR_FULL) {
        return; /* a full filter still answers for its repeats */
    }
    filter->last_logged = status;
}

/* In an outage, the tasks in a queue would otherwise each wait out a time-out in turn. */
static void give_up_overdue(filters *self, filter_entry *filter, task_list *failed) {
    uint64_t timeout_ms = self->config->place_info.timeout_ms;
    for (task *oldest = TAILQ_FIRST(&filter->tasks);
         oldest != NULL && uv_now(self->loop) - oldest->queued_at >= timeout_ms;
         oldest = TAILQ_FIRST(&filter->tasks)) {
        TAILQ_REMOVE(&filter->tasks, oldest, link);
        TAILQ_INSERT_TAIL(failed, oldest, link);
        oldest->in_call = true;
    }
}

static void enqueue(filters *self, filter_entry *filter, task *copy) {
    filter->pending_items += copy->answers.size;
    copy->in_call = false;
    copy->queued_at = uv_now(self->loop);
    TAILQ_INSERT_TAIL(&filter->tasks, copy, link);
}

static void finish_task(filters *self, filter_entry *filter, task *copy) {
    task *original = copy->twin;
    if (original != NULL) {
        task_return(copy);
        original->done(original->context);
    } else if (task_turn_back(copy)) {
        enqueue(self, filter, copy);
    } else {
        kept_add_from(self->kept, copy, 0, copy->answers.size);
        task_return(copy);
    }
}

static void on_call_done(worker *thread) {
    filter_entry *filter = thread->context;
    filters *self = filter->all;
    call *work = &thread->call;
    if (filter->existed != work->existed) {
        uv_mutex_lock(&self->mutex);
        filter->existed = work->existed;
        uv_mutex_unlock(&self->mutex);
    }
    filter->mirror_saved = work->mirror_saved;
    filter->mirror_loaded = work->mirror_loaded;
    filter->running = NULL;
    filter->mirror_bytes = work->mirror_bytes;
    filter->facts = work->outcome.filter;
    self->repeats += work->repeats;
    self->fallback_repeats += work->fallback_repeats;
    keep_handle(self, filter, work->handle);
    log_call(self->config, filter, work);
    if (work->outcome.status == SEEN_ERR_UNAVAILABLE) {
        give_up_overdue(self, filter, &work->tasks);
    }
    const task *ended = NULL;
    TAILQ_FOREACH(ended, &work->tasks, link) {
        filter->pending_items -= ended->answers.size;
    }
    /* The filter stays active meanwhile, so these clients' next tasks make one batch. */
    for (task *each = TAILQ_FIRST(&work->tasks), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        each->outcome = work->outcome;
        finish_task(self, filter, each);
    }
    self->idle[self->idle_count++] = thread;
    if (TAILQ_EMPTY(&filter->tasks)) {
        deactivate(self, filter);
    } else {
        TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
    }
    start_calls(self);
}

static void recall_met(filters *self) {
    buffer keys = {0};
    size_t count = 0;
    met_list(&self->met, &keys);
    for (size_t end = keys.size; end > 0; count++) {
        filter_entry *filter = find_entry(self, names_before(&keys, &end));
        if (filter != NULL) {
            filter->existed = true;
        }
    }
    buffer_free(&keys);
    if (count > 0 && !self->config->quiet) {
        self->config->log("%zu filter%s met before, as noted in %s", count,
                          count == 1 ? " was" : "s were", self->met.path);
    }
}

bool filters_start(filters *self, const serve_config *config, uv_loop_t *loop, kept_wins *kept) {
    self->config = config;
    self->loop = loop;
    self->kept = kept;
    TAILQ_INIT(&self->ready);
    TAILQ_INIT(&self->resting);
    if (!met_open(&self->met, config)) {
        return false;
    }
    if (uv_mutex_init(&self->mutex) != 0 || !add_worker(self)) {
        config->log("cannot start a thread");
        met_close(&self->met);
        return false;
    }
    recall_met(self);
    return true;
}

static void name_if_met(const void *node, VISIT when, void *names) {
    const filter_entry *filter = *(filter_entry *const *)node;
    if ((when == postorder || when == leaf) && filter->existed) {
        names_append(names, &filter->key, 1);
    }
}

void filters_name_met(filters *self, buffer *names) {
    uv_mutex_lock(&self->mutex);
    twalk_r(self->by_name, name_if_met, names);
    uv_mutex_unlock(&self->mutex);
}

bool filters_submit(filters *self, task *work) {
    if (work->order.verb == VERB_LIST) {
        work->order.key = (seen_item){"", 0};
        filters_name_met(self, &work->names); /* as a lost one is in no listing */
    } else if (check_key(self->config, work->order.key, &work->outcome) != SEEN_OK) {
        return false;
    }
    filter_entry *filter = find_entry(self, work->order.key);
    task *copy = filter != NULL ? task_copy(work) : NULL;
    if (copy == NULL) {
        outcome_fail(&work->outcome, SEEN_ERR_MEMORY, "ERR out of memory");
        return false;
    }
    work->outcome.filter = filter->facts;
    enqueue(self, filter, copy);
    if (!filter->active) {
        filter->active = true;
        TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
        start_calls(self);
    }
    return true;
}

size_t filters_pending_items(filters *self, const task *work) {
    return find_entry(self, work->order.key)->pending_items;
}

bool filters_is_preparing(filters *self, const task *work) {
    const call *running = find_entry(self, work->order.key)->running;
    return running != NULL && running->is_preparing;
}

bool filters_abandon(filters *self, task *work) {
    task *copy = work->twin;
    bool has_begun = copy->in_call;
    work->twin = copy->twin = NULL;
    if (!has_begun && copy->order.verb != VERB_PUT_BACK) {
        filter_entry *filter = find_entry(self, copy->order.key);
        filter->pending_items -= copy->answers.size;
        TAILQ_REMOVE(&filter->tasks, copy, link);
        task_return(copy);
    }
    return has_begun;
}

void filters_stop(filters *self) {
    met_close(&self->met);
    for (size_t i = 0; i < self->worker_count; i++) {
        worker_stop(&self->workers[i]);
    }
    tdestroy(self->by_name, free_entry);
    uv_mutex_destroy(&self->mutex);
}
