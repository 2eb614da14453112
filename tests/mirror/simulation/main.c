/* Runs the real mirrors against a simulated server, in one interleaving for each seed.
 *
 *     simulation FIRST_SEED RUNS
 *
 * It prints each violation to stderr, and then what happened, as lines of a name, a tab and a
 * count. A single run is traced. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "connection.h"
#include "core/bytes.h"
#include "core/schedule.h"
#include "judge.h"
#include "remote.h"
#include "scheduler.h"
#include "server.h"
#include "set/bloom/bloom.h"
#include "set/bloom/lookup.h"
#include "set/bloom/whole.h"
#include "set/mirror/store.h"
#include "set/stored/parameters.h"
#include "support/testing.h"
#include "util/error.h"

enum {
    CALLS = 30, /* by each worker */
    BATCH = 8
};

typedef struct worker {
    sn_bloom *filter;
    int handle;
    connection link;
    bool unanswered[ITEMS];
} worker;

/* At a call or a step, each of these happens with a chance of one in this number. */
static struct { uint64_t clear, merge, rollback, delayed_append; } plan;

static worker workers[WORKERS + 1];
static int handles;
static size_t front; /* items below it have been used */
static uint64_t segment_room;

uint64_t segment_size(uint64_t filter_size) __asm__("__wrap_sn_segment_size");

/* Replaces sn_segment_size. A segment holds only a few records, so that each run checkpoints many
 * times. */
uint64_t segment_size(uint64_t filter_size) {
    (void)filter_size;
    return SN_SEGMENT_HEADER_SIZE + segment_room;
}

static sn_hash hash_of(size_t item) {
    uint64_t state = item << 32;
    uint64_t place = next_random(&state);
    return (sn_hash){.place = place, .bits = next_random(&state)};
}

/* Whether the call succeeded and its worker is still alive. The only failure that is allowed is
 * SEEN_ERR_UNAVAILABLE, and only while there are hazards. */
static bool succeeds(seen_status status, const char *what) {
    if (status != SEEN_OK && (status != SEEN_ERR_UNAVAILABLE || odds.stall == 0)) {
        violation("%s failed: %s", what, seen_last_error());
    }
    return status == SEEN_OK && !own_connection()->dead;
}

/* Tells the judge the state of the worker's handle, and closes the handle. */
static void close_handle(worker *self, bool survived) {
    const sn_mirror *mirror = sn_mirror_behind(self->filter);
    if (mirror != NULL) {
        record_handle(self->handle,
                      (handle_state){survived, mirror->settles,
                                     sn_max(mirror->rollbacks, self->filter->watch.rollbacks)});
    }
    sn_set_close((sn_set *)self->filter);
    self->filter = NULL;
}

/* Starts the worker afresh, with a new connection and a new mirror. Returns false if opening
 * failed. */
static bool open_handle(worker *self) {
    *own_connection() = (connection){.restarts = restarts};
    *self = (worker){.handle = handles++};
    trace("join as handle %d", self->handle);
    sn_set *set = NULL;
    sn_stored *stored;
    seen_status status = sn_stored_open(&remote_location, &(seen_options){0}, &stored);
    if (status == SEEN_OK) {
        /* The server's root lacks the flag, since no filter at ":memory:" may have it. */
        stored->root.mirrored = true;
        status = sn_bloom_open(stored, &sn_bloom_ops, &(seen_options){0}, &set);
    }
    self->filter = sn_bloom_of(set);
    if (!succeeds(status == SEEN_OK ? sn_mirror_attach(self->filter, true) : status, "opening")) {
        close_handle(self, false);
    }
    return self->filter != NULL;
}

/* Adds or checks the items, and tells the judge the answers. A worker that died has learned
 * nothing. */
static void ask(worker *self, verb what, const size_t *items, size_t count) {
    sn_hash hashes[ITEMS];
    seen_answer answers[ITEMS];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_of(items[i]);
        answers[i] = SEEN_SKIPPED;
    }
    trace("call");
    span call = {.start = moment()};
    bool done =
        succeeds(sn_bloom_lookup(self->filter, what == ADD, hashes, count, answers), "a call");
    call.end = moment();
    for (size_t i = 0; i < count; i++) {
        seen_answer answer = answers[i];
        if (own_connection()->dead) {
            answer = what == ADD ? SEEN_UNKNOWN : SEEN_SKIPPED;
        }
        bool answered = answer == SEEN_NEW || answer == SEEN_OLD;
        if (done && !answered) {
            violation("a call succeeded with no answer: item %zu", items[i]);
        }
        trace("%s item %zu: %s", what == ADD ? "add" : "check", items[i],
              answered ? (answer == SEEN_NEW ? "new" : "old")
                       : (answer == SEEN_UNKNOWN ? "unknown" : "skipped"));
        self->unanswered[items[i]] |= answer == SEEN_UNKNOWN;
        record_outcome(items[i], (outcome){call, what, self->handle, answer});
    }
}

/* Picks a batch of items, and returns its size. Most are at the front, where the workers race. */
static size_t pick_items(size_t items[BATCH]) {
    size_t count = 1 + below(BATCH);
    for (size_t i = 0; i < count; i++) {
        items[i] = one_in(4) ? below(front + 1) : front + below(BATCH);
    }
    return count;
}

static void clear(worker *self) {
    trace("CLEAR");
    span *time = record_clear();
    if (succeeds(sn_bloom_clear(&self->filter->set), "a clear")) {
        time->end = moment();
        trace("CLEARED");
        tally("clears");
    }
}

/* Merges a filter with a few items into the worker's filter. */
static void merge(worker *self) {
    size_t items[BATCH];
    size_t count = pick_items(items);
    sn_layer first = sn_first_layer(&server.root, 0);
    make_small(&first);
    sn_bits *source;
    if (sn_bits_new(&server.root, "the source", &source) != SEEN_OK ||
        sn_bits_append(source, &first) != SEEN_OK) {
        abort();
    }
    for (size_t i = 0; i < count; i++) {
        sn_hash hash = hash_of(items[i]);
        trace("MERGE item %zu", items[i]);
        (void)succeeds(sn_bits_add(source, &hash, 1, &(seen_answer){0}), "filling the source");
    }
    span call = {.start = moment()};
    seen_status status =
        sn_bloom_merge_from_bloom(&self->filter->set, source->filter, true, (sn_progress){0});
    call.end = moment();
    trace("MERGED: %d", status);
    /* As in any filter, a merge fails if a clear or a rollback takes its layer away. */
    bool done = (status != SEEN_ERR_LOST || !overlaps_loss(call)) && succeeds(status, "a merge");
    for (size_t i = 0; i < count; i++) {
        record_outcome(items[i],
                       (outcome){call, MERGE, self->handle, done ? SEEN_OLD : SEEN_UNKNOWN});
    }
    tally("merges");
    sn_bits_free(source);
}

/* The life of one worker: CALLS random calls, with a new handle after each death. */
static void work(int number) {
    worker *self = &workers[number];
    yield_for(one_in(2) ? below(100) : 0);
    for (int call = 0; call < CALLS; call++) {
        if (self->filter == NULL && !open_handle(self)) {
            continue;
        }
        size_t items[BATCH];
        size_t count = pick_items(items);
        if (one_in(plan.clear)) {
            clear(self);
        } else if (one_in(plan.merge)) {
            merge(self);
        } else if (one_in(5)) {
            ask(self, CHECK, items, count);
        } else {
            ask(self, ADD, items, count);
            front += below(count + 1);
        }
        if (own_connection()->dead) {
            tally("kills");
            close_handle(self, false);
        }
        yield_for(one_in(20) ? below(300) : 0);
    }
    self->link = *own_connection();
}

/* After the run, a surviving worker catches up, and adds again the items that it had no answer
 * for. */
static void settle(worker *self) {
    size_t items[ITEMS];
    size_t count = 0;
    for (size_t item = 0; item < ITEMS; item++) {
        items[count] = item;
        count += self->unanswered[item];
    }
    *own_connection() = self->link;
    yield_for(60000);
    ask(self, CHECK, &(size_t){ITEMS - 1}, 1);
    ask(self, ADD, items, count);
    close_handle(self, true);
}

/* Checks every used item through a new handle. */
static void audit(void) {
    worker *auditor = &workers[WORKERS];
    size_t items[ITEMS];
    for (size_t item = 0; item < ITEMS; item++) {
        items[item] = item;
    }
    if (open_handle(auditor)) {
        ask(auditor, AUDIT, items, sn_min(front + BATCH, ITEMS));
        close_handle(auditor, false);
    }
}

/* Random odds for a hazard, or in half of the runs 0, which turns the hazard off. */
static uint64_t maybe(uint64_t least, uint64_t spread) {
    return one_in(2) ? least + below(spread) : 0;
}

/* Resets the server to a new filter, which is fixed or growing, and begins its log. */
static void create(void) {
    seen_options options = {
        .capacity = 100000, .error_rate = 1e-9, .flags = one_in(2) ? SEEN_GROW : 0};
    sn_root root;
    (void)succeeds(sn_root_from_options(&options, &root), "planning");
    server_reset(&root);
    segment_room = 1 + below(600);
    (void)open_handle(&workers[WORKERS]);
    close_handle(&workers[WORKERS], false);
}

/* Chooses the run's hazards, and runs the workers to their end, with delayed appends and up to two
 * rollbacks between their steps. */
static void play(void) {
    odds = (hazards){10 + below(200), maybe(100, 500), maybe(10, 150)};
    plan.clear = one_in(4) ? 50 : 0;
    plan.merge = one_in(4) ? 30 : 0;
    plan.rollback = one_in(3) ? 50 + below(400) : 0;
    plan.delayed_append = 1 + below(UINT64_C(2) << below(8));
    span lost = {0};
    uint64_t losses_left = 1 + below(2);
    while (scheduler_step()) {
        if (one_in(plan.delayed_append)) {
            (void)server_run_delayed();
        }
        if (losses_left > 0 && lost.start == 0 && one_in(plan.rollback)) {
            server_save();
            lost.start = moment();
        } else if (lost.start != 0 && one_in(plan.rollback / 2)) {
            server_roll_back();
            record_rollback((span){lost.start, moment()});
            tally("rollbacks");
            lost.start = 0;
            losses_left--;
        }
    }
    odds = (hazards){0};
    while (server_run_delayed()) {
    }
}

/* Runs one seed. Returns its first violation, or NULL. */
static const char *run(uint64_t seed) {
    scheduler_start(seed, work);
    judge_reset();
    handles = 0;
    front = 0;
    create();
    play();
    for (worker *self = workers; self < workers + WORKERS; self++) {
        if (self->filter != NULL) {
            settle(self);
        }
    }
    audit();
    if (server.marks.at[SN_LOG_START] > 0) {
        tally("runs that deleted segments");
    }
    if (server.marks.at[SN_MADE] > 1) {
        tally("runs that gained layers");
    }
    return verdict();
}

int main(int argc, char **argv) {
    static sn_place place;
    static char name[] = ":memory:";
    if (argc != 3 || sn_place_init(&place, name, &(seen_options){.timeout_ms = 10000}) != SEEN_OK) {
        (void)fputs("usage: simulation FIRST_SEED RUNS\n", stderr);
        return 2;
    }
    /* Without these settings, most of the time would go to getting fresh pages from the system. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    (void)mallopt(M_MMAP_THRESHOLD, 16 << 20);
    (void)mallopt(M_TRIM_THRESHOLD, 256 << 20);
    remote_location = (sn_location){&place, name, false, name};
    uint64_t first = strtoull(argv[1], NULL, 10);
    uint64_t runs = strtoull(argv[2], NULL, 10);
    tracing = runs == 1;
    int status = 0;
    for (uint64_t seed = first; seed < first + runs; seed++) {
        const char *found = run(seed);
        if (found != NULL) {
            (void)fprintf(stderr, "seed %" PRIu64 ": %s\n", seed, found);
            status = 1;
        }
    }
    print_tallies();
    return status;
}
