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
 * A forget waits 100 ms for the other workers, and a walk over a large queue takes seconds. Such a
 * slow call must not hold up the filter's adds. So it only *borrows* the open handle, and the
 * filter goes on to its next call meanwhile. Other slow calls wait for the borrower to finish. */
#include "filters/scheduler.h"

enum {
    FULL_CALL_ITEMS = 1 << 16, /* a call with this many items takes no more submissions */
    CHECK_PERIOD_MS = 1000,    /* between two checks of a filter's offers */
    MAX_CHECKS_PER_TICK = 16 /* so that the checks of many filters leave threads for the clients */
};

/* Makes a filter idle. A key that has no known filter is freed, so that requests for missing keys
 * cannot fill the server's memory. */
static void make_idle(scheduler *self, served_filter *filter) {
    filter->phase = FILTER_IDLE;
    if (!filter->is_known && !filter->is_lent && !filter->is_watched &&
        TAILQ_EMPTY(&filter->waiting)) {
        table_remove(&self->table, filter);
    }
}

static void make_ready(scheduler *self, served_filter *filter) {
    filter->phase = FILTER_READY;
    TAILQ_INSERT_TAIL(&self->ready, filter, ready_link);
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

static bool is_slow(const submission *waiting) {
    return is_forget(waiting) || waiting->operation.arguments.action->is_slow;
}

/* Returns the oldest waiting submission that can begin now, or NULL. */
static submission *next_to_run(const served_filter *filter) {
    submission *each = TAILQ_FIRST(&filter->waiting);
    while (each != NULL && filter->is_lent && is_slow(each)) {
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
    started->filter = table_take_state(&self->table, filter);
    filter->phase = FILTER_RUNNING;
    filter->running = started;
    started->evicted = table_evict(&self->table, self->pool.count - self->pool.idle_count);
}

static void start_call(scheduler *self, submission *first, call_thread *thread) {
    served_filter *filter = first->filter;
    arguments *asked = &first->operation.arguments;
    call *started = &thread->call;
    /* A borrower cannot open the filter, or recover from its loss. */
    bool borrows = is_slow(first) && filter->state.handle != NULL &&
                   filter->log.status != SEEN_ERR_LOST &&
                   (is_forget(first) ? filter->state.is_mirror_loaded
                                     : filter->log.queue_status != SEEN_ERR_LOST);
    *started = (call){.config = self->config,
                      .known = &self->known,
                      .borrows = borrows,
                      .is_lent = &filter->is_lent,
                      .began_ns = uv_hrtime(),
                      .filter = filter->state,
                      .is_known = filter->is_known,
                      .outcome.filter = filter->identity};
    self->statistics->calls += asked->action != &check_offers_action;
    self->statistics->items += fill_call(first, started);
    if (borrows) {
        filter->is_lent = true;
        move_on(self, filter);
    } else {
        hand_over(self, filter, started);
    }
    if (asked->action->largest_reply != NULL) {
        asked->reply_room = first->waiter->reserve_reply(first->waiter->context,
                                                         asked->action->largest_reply(asked));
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

/* ---- Checking offers ---- */

/* Plans the next check of the filter's offers, if it needs one and has none coming. */
static void watch(scheduler *self, served_filter *filter) {
    if (filter->state.offers.is_on && !filter->is_watched) {
        filter->is_watched = true;
        filter->check_at = uv_now(self->loop) + CHECK_PERIOD_MS;
        TAILQ_INSERT_TAIL(&self->watched, filter, watched_link);
    }
}

static void submit(scheduler *self, served_filter *filter, submission *added) {
    enqueue(self, filter, added);
    if (filter->phase == FILTER_IDLE) {
        make_ready(self, filter);
        start_calls(self);
    }
}

void scheduler_tick(scheduler *self) {
    for (size_t i = 0; i < MAX_CHECKS_PER_TICK; i++) {
        served_filter *filter = TAILQ_FIRST(&self->watched);
        if (filter == NULL || filter->check_at > uv_now(self->loop)) {
            return;
        }
        operation check = {.arguments = {.action = &check_offers_action, .key = filter->key}};
        submission *added = submission_make(&check, NULL);
        if (added == NULL) {
            return;
        }
        TAILQ_REMOVE(&self->watched, filter, watched_link);
        submit(self, filter, added);
    }
}

/* ---- Finishing calls ---- */

/* Takes over what a finished call has learned of its filter. */
static void update_filter(scheduler *self, served_filter *filter, const call *finished) {
    table_set_known(&self->table, filter, finished->is_known);
    filter->running = NULL;
    filter->identity = finished->outcome.filter;
    table_restore_state(&self->table, filter, &finished->filter);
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
    scheduler *self = thread->pool->context;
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
        if (each->operation.arguments.action == &check_offers_action) {
            filter->is_watched = false;
        }
    }
    watch(self, filter);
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
    served_filter *filter = table_find_or_add(&self->table, asked->arguments.key);
    submission *added = filter != NULL ? submission_make(asked, client) : NULL;
    if (added == NULL) {
        outcome_out_of_memory(&asked->outcome);
        return NULL;
    }
    if (is_listing) { /* the store cannot list the filters that it has lost */
        table_list_known(&self->table, &added->operation.names);
    }
    asked->outcome.filter = filter->identity; /* for the reply, if the client stops waiting */
    submit(self, filter, added);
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
    /* A put-back must run even with no client, or its tasks would wait for their leases to end. */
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
        served_filter *filter = table_find_or_add(&self->table, names_pop(&keys));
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
    self->pool.context = self;
    TAILQ_INIT(&self->ready);
    TAILQ_INIT(&self->watched);
    if (!known_open(&self->known, config)) {
        return false;
    }
    if (!table_start(&self->table, config, counts) ||
        !pool_start(&self->pool, loop, on_call_done)) {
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
    table_stop(&self->table);
}
