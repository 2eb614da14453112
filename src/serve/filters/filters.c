#include "filters/filters.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "filters/keys.h"

enum {
    FULL_BATCH = 1 << 16,
    DEFAULT_TIMEOUT_MS = 10000
};

/* An entry outlives its handle, so that a filter which is gone when reopened is known as lost. */
typedef struct filter_entry {
    char *name;
    filters *all;
    seen_filter *handle; /* NULL while it is closed, or a call has it */
    bool existed;
    bool active; /* ready, or in a call */
    seen_status last_logged;
    job_list jobs;
    TAILQ_ENTRY(filter_entry) ready_link;
    TAILQ_ENTRY(filter_entry) resting_link;
} filter_entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const filter_entry *)a)->name, ((const filter_entry *)b)->name);
}

static void free_entry(void *context) {
    filter_entry *filter = context;
    seen_close(filter->handle);
    free(filter->name);
    free(filter);
}

static filter_entry *find_entry(filters *self, char *name) {
    filter_entry **found = tfind(&(filter_entry){.name = name}, &self->by_name, compare_entries);
    if (found != NULL) {
        return *found;
    }
    filter_entry *fresh = malloc(sizeof *fresh);
    if (fresh == NULL) {
        return NULL;
    }
    *fresh = (filter_entry){.name = strdup(name), .all = self};
    TAILQ_INIT(&fresh->jobs);
    if (fresh->name == NULL || tsearch(fresh, &self->by_name, compare_entries) == NULL) {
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

/* No two jobs are one client's, so taking some out of turn breaks no order. */
static size_t take_batch(filter_entry *filter, job_list *batch) {
    job *first = TAILQ_FIRST(&filter->jobs);
    size_t items = 0;
    TAILQ_INIT(batch);
    for (job *each = first, *next = NULL; each != NULL && items < FULL_BATCH; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each == first || orders_merge(&first->order, &each->order)) {
            TAILQ_REMOVE(&filter->jobs, each, link);
            TAILQ_INSERT_TAIL(batch, each, link);
            items += each->answers.size;
        }
    }
    return items;
}

static void start_call(filters *self, filter_entry *filter, worker *thread) {
    call *work = &thread->call;
    *work = (call){.config = self->config,
                   .name = filter->name,
                   .handle = take_handle(self, filter),
                   .existed = filter->existed};
    size_t calls_under_way = self->worker_count - self->idle_count;
    if (self->resting_count + calls_under_way > MAX_OPEN_FILTERS) {
        work->evicted = take_handle(self, TAILQ_FIRST(&self->resting));
    }
    self->items += take_batch(filter, &work->jobs);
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

static void start_calls(filters *self) {
    while (!TAILQ_EMPTY(&self->ready) && (self->idle_count > 0 || add_worker(self))) {
        filter_entry *filter = TAILQ_FIRST(&self->ready);
        TAILQ_REMOVE(&self->ready, filter, ready_link);
        start_call(self, filter, self->idle[--self->idle_count]);
    }
}

/* A failure that goes on is logged once. */
static void log_call(const serve_config *config, filter_entry *filter, const call *work) {
    seen_status status = work->outcome.status;
    if (work->created && !config->quiet) {
        config->log("created the filter %s", filter->name);
    }
    if (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_EXISTS || status == SEEN_ERR_ARGUMENT ||
        status == filter->last_logged || !filter->existed) {
        return;
    }
    if (status != SEEN_OK) {
        config->log("%s: %s", filter->name, strchr(work->outcome.error, ' ') + 1);
    } else if (filter->last_logged == SEEN_ERR_FULL) {
        return; /* a full filter still answers for its repeats */
    }
    filter->last_logged = status;
}

/* In an outage, the jobs in a queue would otherwise each wait out a time-out in turn. */
static void give_up_overdue(filters *self, filter_entry *filter, job_list *failed) {
    uint64_t timeout_ms = self->config->options.timeout_ms;
    timeout_ms = timeout_ms != 0 ? timeout_ms : DEFAULT_TIMEOUT_MS;
    for (job *oldest = TAILQ_FIRST(&filter->jobs);
         oldest != NULL && uv_now(self->loop) - oldest->queued_at >= timeout_ms;
         oldest = TAILQ_FIRST(&filter->jobs)) {
        TAILQ_REMOVE(&filter->jobs, oldest, link);
        TAILQ_INSERT_TAIL(failed, oldest, link);
    }
}

static void on_call_done(worker *thread) {
    filter_entry *filter = thread->context;
    filters *self = filter->all;
    call *work = &thread->call;
    filter->existed = work->existed;
    keep_handle(self, filter, work->handle);
    log_call(self->config, filter, work);
    if (work->outcome.status == SEEN_ERR_UNAVAILABLE) {
        give_up_overdue(self, filter, &work->jobs);
    }
    /* The filter stays active meanwhile, so these clients' next jobs make one batch. */
    for (job *each = TAILQ_FIRST(&work->jobs), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        each->outcome = work->outcome;
        each->done(each->context);
    }
    self->idle[self->idle_count++] = thread;
    filter->active = !TAILQ_EMPTY(&filter->jobs);
    if (filter->active) {
        TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
    } else if (!filter->existed) {
        tdelete(filter, &self->by_name, compare_entries);
        free_entry(filter);
    }
    start_calls(self);
}

bool filters_start(filters *self, const serve_config *config, uv_loop_t *loop) {
    self->config = config;
    self->loop = loop;
    TAILQ_INIT(&self->ready);
    TAILQ_INIT(&self->resting);
    return add_worker(self);
}

bool filters_submit(filters *self, job *task) {
    char name[NAME_SIZE];
    if (key_name(self->config->store, task->order.key, name, &task->outcome) != SEEN_OK) {
        return false;
    }
    filter_entry *filter = find_entry(self, name);
    if (filter == NULL) {
        outcome_fail(&task->outcome, SEEN_ERR_MEMORY, "ERR out of memory");
        return false;
    }
    task->queued_at = uv_now(self->loop);
    TAILQ_INSERT_TAIL(&filter->jobs, task, link);
    if (!filter->active) {
        filter->active = true;
        TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
        start_calls(self);
    }
    return true;
}

void filters_stop(filters *self) {
    for (size_t i = 0; i < self->worker_count; i++) {
        worker_stop(&self->workers[i]);
    }
    tdestroy(self->by_name, free_entry);
}
