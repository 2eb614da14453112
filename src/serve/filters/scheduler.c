/* This file decides which call runs next. Each filter has a list of waiting submissions, and goes
 * through these states:
 *
 *   IDLE ── a submission arrives ──> READY ── a thread is free ──> RUNNING
 *     ^                                ^                             │
 *     └──── nothing is waiting ────────┴──── more are waiting ───────┘
 *
 * A call takes the oldest waiting submission, and all others that can merge with it. So the busier
 * a filter is, the larger its batches are.
 *
 * A forget waits 100 ms for the other workers, which must not hold up the filter's adds. So its
 * call only *borrows* the open handle, and the filter goes on to its next call meanwhile. Other
 * forgets wait for the borrower to finish. */
#include "filters/scheduler.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "filters/log.h"

enum {
    /* So many filters may stay open whatever their mirrors take. A filter that is in use has to be
     * loaded again after each close, so closing a few large ones would cost more than it saves. */
    OPEN_REGARDLESS_OF_MEMORY = 256,
    FULL_CALL_ITEMS = 1 << 16 /* a call with this many items takes no more submissions */
};

typedef enum filter_phase {
    FILTER_IDLE,
    FILTER_READY,
    FILTER_RUNNING
} filter_phase;

/* This is what the server holds for one key. For a known filter it outlives the handle, so that a
 * filter which is missing when it is opened again is recognised as lost. */
typedef struct served_filter {
    seen_item key; /* points to `key_bytes` */
    scheduler *scheduler;
    filter_state state; /* while a call runs, the call has the handle, and this handle is NULL */
    filter_identity identity;
    bool is_known;

    filter_phase phase;
    submission_list waiting;
    const call *running;  /* or NULL */
    atomic_bool is_lent;  /* a call has borrowed the handle, which must stay open meanwhile */
    size_t pending_items; /* in `waiting` and in the running calls */
    TAILQ_ENTRY(served_filter) ready_link;
    TAILQ_ENTRY(served_filter) open_link;

    filter_log log;

    char key_bytes[];
} served_filter;

/* ---- The tree of filters ---- */

static int compare_keys(const void *a, const void *b) {
    seen_item one = ((const served_filter *)a)->key;
    seen_item other = ((const served_filter *)b)->key;
    if (one.size != other.size) {
        return (int)one.size - (int)other.size;
    }
    return memcmp(one.data, other.data, one.size);
}

static void free_filter(void *node) {
    served_filter *filter = node;
    seen_close(filter->state.handle);
    free(filter);
}

/* Returns NULL if memory ran out. */
static served_filter *find_or_add_filter(scheduler *self, seen_item key) {
    served_filter **found = tfind(&(served_filter){.key = key}, &self->filters, compare_keys);
    if (found != NULL) {
        return *found;
    }
    served_filter *added = malloc(sizeof *added + key.size);
    if (added == NULL) {
        return NULL;
    }
    *added = (served_filter){.key = {added->key_bytes, key.size}, .scheduler = self};
    memcpy(added->key_bytes, key.data, key.size);
    TAILQ_INIT(&added->waiting);
    uv_mutex_lock(&self->mutex);
    found = tsearch(added, &self->filters, compare_keys);
    uv_mutex_unlock(&self->mutex);
    if (found == NULL) {
        free_filter(added);
        return NULL;
    }
    return added;
}

/* Makes a filter idle. A key that has no known filter is freed, so that requests for missing keys
 * cannot fill the server's memory. */
static void make_idle(scheduler *self, served_filter *filter) {
    filter->phase = FILTER_IDLE;
    if (!filter->is_known && !filter->is_lent && TAILQ_EMPTY(&filter->waiting)) {
        uv_mutex_lock(&self->mutex);
        tdelete(filter, &self->filters, compare_keys);
        uv_mutex_unlock(&self->mutex);
        free_filter(filter);
    }
}

static void make_ready(scheduler *self, served_filter *filter) {
    filter->phase = FILTER_READY;
    TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
}

/* twalk_r visits an inner node three times and a leaf once. This takes one visit for each node. */
static void push_key_if_known(const void *node, VISIT visit, void *names) {
    const served_filter *filter = *(served_filter *const *)node;
    if ((visit == postorder || visit == leaf) && filter->is_known) {
        names_push(names, &filter->key, 1);
    }
}

void scheduler_list_known(scheduler *self, buffer *names) {
    uv_mutex_lock(&self->mutex);
    twalk_r(self->filters, push_key_if_known, names);
    uv_mutex_unlock(&self->mutex);
}

/* ---- The bounded set of open handles ---- */

/* Takes the filter's handle away from it. Returns NULL if the filter is closed. */
static seen_filter *take_handle(scheduler *self, served_filter *filter) {
    seen_filter *handle = filter->state.handle;
    if (handle != NULL) {
        TAILQ_REMOVE(&self->open, filter, open_link);
        self->statistics->open_filters--;
        self->open_mirror_bytes -= filter->state.mirror_bytes;
        filter->state.handle = NULL;
    }
    return handle;
}

/* Takes back the state that a call has left. An open filter becomes the most recently used. */
static void restore_state(scheduler *self, served_filter *filter, const filter_state *state) {
    filter->state = *state;
    if (state->handle != NULL) {
        TAILQ_INSERT_TAIL(&self->open, filter, open_link);
        self->statistics->open_filters++;
        self->open_mirror_bytes += state->mirror_bytes;
    }
}

/* Each running call counts as one handle. */
static bool has_too_many_open(const scheduler *self) {
    size_t handles = self->statistics->open_filters + self->pool.count - self->pool.idle_count;
    return handles > self->config->max_open_filters ||
           (handles > OPEN_REGARDLESS_OF_MEMORY && self->open_mirror_bytes > self->mirror_budget);
}

/* Chooses the filter to close, or returns NULL if it finds none. Of two that are picked at random,
 * it takes the less recently used, unless that has a much larger mirror to load again.
 *
 * Always closing the least recently used would be a cliff. If clients go round one filter more than
 * can stay open, that is always the filter that they need next, so every call would open one. */
static served_filter *choose_filter_to_close(scheduler *self) {
    served_filter *picked[2] = {NULL, NULL};
    size_t found = 0;
    size_t left = self->statistics->open_filters;
    for (served_filter *each = TAILQ_FIRST(&self->open); each != NULL && found < 2;
         each = TAILQ_NEXT(each, open_link), left--) {
        if (!each->is_lent && (size_t)nrand48(self->random) % left < 2 - found) {
            picked[found++] = each;
        }
    }
    bool spares_older =
        found == 2 && picked[0]->state.mirror_bytes > 2 * picked[1]->state.mirror_bytes;
    return picked[spares_older ? 1 : 0];
}

/* ---- Starting calls ---- */

static void enqueue(scheduler *self, served_filter *filter, submission *added) {
    added->filter = filter;
    added->has_begun = false;
    added->queued_at = uv_now(self->loop);
    filter->pending_items += item_batch_count(&added->operation.batch);
    TAILQ_INSERT_TAIL(&filter->waiting, added, link);
}

static void move_to_call(submission *waiting, call *into) {
    TAILQ_REMOVE(&waiting->filter->waiting, waiting, link);
    TAILQ_INSERT_TAIL(&into->submissions, waiting, link);
    waiting->has_begun = true;
}

static bool is_forget(const submission *waiting) {
    return waiting->operation.arguments.verb == SEEN_VERB_FORGET;
}

/* Returns the oldest waiting submission that can begin now, or NULL. */
static submission *next_to_run(const served_filter *filter) {
    submission *each = TAILQ_FIRST(&filter->waiting);
    while (each != NULL && filter->is_lent && is_forget(each)) {
        each = TAILQ_NEXT(each, link);
    }
    return each;
}

/* Gives a filter that has no call of its own under way its next phase. This may free the filter. */
static void move_on(scheduler *self, served_filter *filter) {
    if (next_to_run(filter) != NULL) {
        make_ready(self, filter);
    } else {
        make_idle(self, filter);
    }
}

/* Moves `first` into the call, with the later submissions that can merge with it, and returns their
 * number of items. A client has only one submission at a time, so taking some out of turn never
 * reorders a client's requests. */
static size_t fill_call(submission *first, call *into) {
    size_t items = 0;
    TAILQ_INIT(&into->submissions);
    for (submission *each = first, *next = NULL; each != NULL && items < FULL_CALL_ITEMS;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (each == first ||
            arguments_can_merge(&first->operation.arguments, &each->operation.arguments)) {
            move_to_call(each, into);
            items += item_batch_count(&each->operation.batch);
        }
    }
    return items;
}

/* Gives the filter's handle to the call. Closing a handle may block, so if another filter must make
 * room, the call's thread closes that too. */
static void hand_over(scheduler *self, served_filter *filter, call *started) {
    started->filter.handle = take_handle(self, filter);
    filter->phase = FILTER_RUNNING;
    filter->running = started;
    served_filter *evicted = has_too_many_open(self) ? choose_filter_to_close(self) : NULL;
    if (evicted != NULL) {
        started->evicted = take_handle(self, evicted);
        self->statistics->evicted_filters++;
    }
}

static void start_call(scheduler *self, submission *first, call_thread *thread) {
    served_filter *filter = first->filter;
    call *started = &thread->call;
    /* A borrower cannot open the filter, or recover from its loss. */
    bool borrows = is_forget(first) && filter->state.handle != NULL &&
                   filter->state.is_mirror_loaded && filter->log.status != SEEN_ERR_LOST;
    *started = (call){.config = self->config,
                      .known = &self->known,
                      .borrows = borrows,
                      .is_lent = &filter->is_lent,
                      .began_ns = uv_hrtime(),
                      .filter = filter->state,
                      .is_known = filter->is_known,
                      .outcome.filter = filter->identity};
    self->statistics->calls++;
    self->statistics->items += fill_call(first, started);
    if (borrows) {
        filter->is_lent = true;
        move_on(self, filter);
    } else {
        hand_over(self, filter, started);
    }
    if (first->operation.arguments.action == &take_action) {
        first->operation.arguments.max_tasks = first->waiter->reserve_take(first->waiter->context);
    }
    thread_run(thread);
}

/* Starts a call for each ready filter in turn, for as long as threads can be had. */
static void start_calls(scheduler *self) {
    while (!TAILQ_EMPTY(&self->ready)) {
        call_thread *thread = pool_acquire(&self->pool);
        if (thread == NULL) {
            return;
        }
        served_filter *filter = TAILQ_FIRST(&self->ready);
        TAILQ_REMOVE(&self->ready, filter, ready_link);
        submission *first = next_to_run(filter);
        if (first == NULL) { /* its submissions have been abandoned, or wait for the borrower */
            pool_release(&self->pool, thread);
            make_idle(self, filter);
        } else {
            start_call(self, first, thread);
        }
    }
}

/* ---- Finishing calls ---- */

/* Takes over what a finished call has learned of its filter. */
static void update_filter(scheduler *self, served_filter *filter, const call *finished) {
    if (filter->is_known != finished->is_known) {
        uv_mutex_lock(&self->mutex);
        filter->is_known = finished->is_known;
        uv_mutex_unlock(&self->mutex);
    }
    filter->running = NULL;
    filter->identity = finished->outcome.filter;
    restore_state(self, filter, &finished->filter);
    self->statistics->repeats += finished->events.repeats;
    self->statistics->fallback_repeats += finished->events.fallback_repeats;
}

/* After a call has found the store unavailable, fails with it the submissions that have already
 * waited for the store's whole timeout. Otherwise they would each wait out a timeout in turn. */
static void fail_overdue_with(scheduler *self, served_filter *filter, call *failed) {
    while (!TAILQ_EMPTY(&filter->waiting)) {
        submission *oldest = TAILQ_FIRST(&filter->waiting);
        if (uv_now(self->loop) - oldest->queued_at < self->config->place_info.timeout_ms) {
            return;
        }
        move_to_call(oldest, failed);
    }
}

/* Gives the results to the client. If the client has stopped waiting, puts back the tasks that were
 * taken for it, or keeps its wins. */
static void finish_submission(scheduler *self, submission *finished) {
    const waiter *client = finished->waiter;
    operation *result = &finished->operation;
    if (client != NULL) {
        submission_end(finished);
        client->on_done(client->context);
    } else if (turn_take_into_put_back(result)) {
        enqueue(self, finished->filter, finished);
    } else {
        kept_add_from(self->kept, result, 0, item_batch_count(&result->batch));
        submission_end(finished);
    }
}

static void on_call_done(call_thread *thread) {
    call *finished = &thread->call;
    served_filter *filter = TAILQ_FIRST(&finished->submissions)->filter;
    scheduler *self = filter->scheduler;
    bool borrowed = finished->borrows;
    if (!borrowed) {
        update_filter(self, filter, finished);
    }
    log_call(&filter->log, finished);
    if (finished->outcome.status == SEEN_ERR_UNAVAILABLE) {
        fail_overdue_with(self, filter, finished);
    }
    submission *each = NULL;
    TAILQ_FOREACH(each, &finished->submissions, link) {
        filter->pending_items -= item_batch_count(&each->operation.batch);
    }
    /* A client may submit its next operation from on_done. The filter stays FILTER_RUNNING, or
     * lent, through this loop, so that all those operations wait, and then share one call. */
    each = TAILQ_FIRST(&finished->submissions);
    while (each != NULL) {
        submission *next = TAILQ_NEXT(each, link);
        each->operation.outcome = finished->outcome;
        if (is_forget(each)) {
            kept_drop_forgotten(self->kept, &each->operation, finished->began_ns);
        }
        finish_submission(self, each);
        each = next;
    }
    pool_release(&self->pool, thread);
    if (borrowed) {
        filter->is_lent = false;
    }
    if (!borrowed || filter->phase == FILTER_IDLE) {
        move_on(self, filter);
    }
    start_calls(self);
}

/* ---- Submissions ---- */

submission *scheduler_submit(scheduler *self, const waiter *client) {
    operation *asked = client->operation;
    /* A listing has no key. It waits under the empty key, which no filter can have. */
    bool is_listing = asked->arguments.action == &list_action;
    if (is_listing) {
        asked->arguments.key = (seen_item){"", 0};
    } else if (key_check(self->config, asked->arguments.key, &asked->outcome) != SEEN_OK) {
        return NULL;
    }
    served_filter *filter = find_or_add_filter(self, asked->arguments.key);
    submission *added = filter != NULL ? submission_make(client) : NULL;
    if (added == NULL) {
        outcome_out_of_memory(&asked->outcome);
        return NULL;
    }
    if (is_listing) { /* the store cannot list the filters that it has lost */
        scheduler_list_known(self, &added->operation.names);
    }
    asked->outcome.filter = filter->identity; /* for the reply, if the client stops waiting */
    enqueue(self, filter, added);
    if (filter->phase == FILTER_IDLE) {
        make_ready(self, filter);
        start_calls(self);
    }
    return added;
}

size_t submission_pending_items(const submission *self) {
    return self->filter->pending_items;
}

bool submission_is_preparing(const submission *self) {
    const call *running = self->filter->running;
    return running != NULL && running->is_preparing;
}

bool submission_abandon(submission *self) {
    self->waiter = NULL;
    if (self->has_begun) {
        return true;
    }
    /* A put-back must run even with no client, or its entries would each lose an attempt. */
    if (self->operation.arguments.action != &put_back_action) {
        self->filter->pending_items -= item_batch_count(&self->operation.batch);
        TAILQ_REMOVE(&self->filter->waiting, self, link);
        submission_end(self);
    }
    return false;
}

/* ---- Starting and stopping ---- */

/* Enters the filters that earlier runs have recorded on the disk. */
static void load_known_filters(scheduler *self) {
    buffer keys = {0};
    size_t count = 0;
    known_list(&self->known, &keys);
    for (; keys.size > 0; count++) {
        served_filter *filter = find_or_add_filter(self, names_pop(&keys));
        if (filter != NULL) {
            filter->is_known = true;
        }
    }
    buffer_free(&keys);
    if (count > 0 && !self->config->quiet) {
        self->config->log("%zu %s known from earlier runs, as recorded in %s", count,
                          count == 1 ? "filter is" : "filters are", self->known.path);
    }
}

bool scheduler_start(scheduler *self, const serve_config *config, uv_loop_t *loop, kept_wins *kept,
                     statistics *counts) {
    self->config = config;
    self->loop = loop;
    self->kept = kept;
    self->statistics = counts;
    self->mirror_budget = seen_spare_memory() / 2;
    TAILQ_INIT(&self->ready);
    TAILQ_INIT(&self->open);
    if (!known_open(&self->known, config)) {
        return false;
    }
    if (uv_mutex_init(&self->mutex) != 0 || !pool_start(&self->pool, loop, on_call_done)) {
        config->log("cannot start a thread");
        known_close(&self->known);
        return false;
    }
    load_known_filters(self);
    return true;
}

void scheduler_stop(scheduler *self) {
    known_close(&self->known);
    pool_stop(&self->pool);
    tdestroy(self->filters, free_filter);
    uv_mutex_destroy(&self->mutex);
}
