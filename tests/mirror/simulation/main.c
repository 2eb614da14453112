/* Runs the real mirrors against simulated servers, in one interleaving for each seed.
 *
 *     simulation FIRST_SEED RUNS
 *
 * It prints each run's first violation to stderr, and then what happened, as lines of a name, a tab
 * and a count. A single run is traced. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "judge.h"
#include "scheduler.h"
#include "set/fingerprints.h"
#include "set/mirror/mirror.h"
#include "set/stored/parameters.h"
#include "util/error.h"

enum {
    WORKERS = 4,
    CALLS = 100, /* by each worker */
    BATCH = 8
};

/* What the seed has chosen for the run. */
static struct {
    sn_root root;
    sn_log_policy policy;
    uint64_t pause_ms; /* the most between two calls */
    /* Each of these happens with a chance of one in this number: the first four at a call, and the
     * others at a command. */
    uint64_t forget, clear, merge, close, save, rollback;
    bool masters_fail_together;
} plan;

static size_t front;           /* items below it have been used */
static unsigned saved_masters; /* a bit for each */
static uint64_t saved_entries;
static uint64_t rollbacks_left;

sn_log_policy policy_for(uint64_t bytes) __asm__("__wrap_sn_log_policy_for");

/* The log is short, so that each run checkpoints every sector several times. */
sn_log_policy policy_for(uint64_t bytes) {
    (void)bytes;
    return plan.policy;
}

/* ---- Calls ---- */

static void close_handle(handle *self) {
    trace("handle %d closes", self->client.handle);
    judge_closing(self);
    sn_set *set = self->set;
    self->set = NULL;
    sn_set_close(set);
}

/* Returns NULL if opening has failed. */
static handle *open_handle(uint32_t flags) {
    if (handle_count == MAX_HANDLES) {
        abort();
    }
    handle *self = &handles[handle_count];
    memset(self, 0, sizeof *self);
    self->client.handle = handle_count++;
    trace("handle %d opens, with flags %u", self->client.handle, flags);
    seen_status status = sn_mirror_open(remote_open(&self->client, &plan.root),
                                        &(seen_options){.flags = flags}, &self->set);
    if (!judge_status(self, status, "opening")) {
        close_handle(self);
        return NULL;
    }
    return self;
}

/* Returns whether the call has succeeded. A worker that has died has learned nothing. */
static bool ask(handle *self, seen_verb verb, const size_t *items, size_t count,
                seen_answer *answers) {
    static const char *const names[] = {[SEEN_NEW] = "new",
                                        [SEEN_OLD] = "old",
                                        [SEEN_UNKNOWN] = "unknown",
                                        [SEEN_SKIPPED] = "skipped"};
    const char *name = verb == SEEN_VERB_ADD ? "add" : verb == SEEN_VERB_CHECK ? "check" : "forget";
    seen_item bytes[ITEMS];
    for (size_t i = 0; i < count; i++) {
        bytes[i] = item_at(items[i]);
        answers[i] = SEEN_SKIPPED;
    }
    span call = {.start = moment()};
    seen_status status =
        self->set->ops->answer(self->set, &(sn_request){.verb = verb}, bytes, count, answers);
    call.end = moment();
    bool is_done = judge_status(self, status, name);
    for (size_t i = 0; i < count && !self->client.is_dead; i++) {
        trace("handle %d, since %" PRIu64 " ms: %s item %zu, in sector %u: %s", self->client.handle,
              call.start / MILLISECOND, name, items[i], sn_sector_of(key_of(items[i])),
              names[answers[i]]);
        if (is_done && answers[i] == SEEN_SKIPPED) {
            violation("a call has succeeded with no answer: item %zu", items[i]);
        }
        if (verb != SEEN_VERB_FORGET) {
            judge_answer(self, verb, items[i], answers[i], call);
        } else if (answers[i] == SEEN_OLD || answers[i] == SEEN_NEW) {
            judge_effect(self, BY_FORGET, items[i], call);
        }
    }
    return is_done;
}

static void clear(handle *self) {
    span call = {.start = moment()};
    bool is_done = judge_status(self, self->set->ops->clear(self->set), "clear");
    call.end = moment();
    for (size_t item = 0; is_done && item < ITEMS; item++) {
        judge_effect(self, BY_CLEAR, item, call);
    }
}

/* Another filter, with one table. */
typedef struct source {
    sn_fingerprints fingerprints;
    bool has[ITEMS];
} source;

static seen_status list_source(const sn_fingerprints *from, const sn_fingerprint_table *table,
                               unsigned sector, uint64_t **keys, size_t *count) {
    *keys = malloc(BATCH * sizeof **keys);
    *count = 0;
    for (size_t item = 0; *keys != NULL && item < front + BATCH && item < ITEMS; item++) {
        if (((const source *)from)->has[item] && sn_sector_of(key_of(item)) == sector) {
            (*keys)[(*count)++] = sn_fingerprint(key_of(item), table->width);
        }
    }
    return *keys != NULL ? SEEN_OK : sn_out_of_memory();
}

static void merge(handle *self, const size_t *items, size_t count) {
    uint64_t now = unix_time_at(moment()) - sn_skew_tolerance(&plan.root);
    sn_fingerprint_table table = {.generation = sn_generation_at(&plan.root, now),
                                  .width = one_in(2) ? 48 : sn_first_table(&plan.root).width,
                                  .items = count};
    source from = {.fingerprints = {self->set->stored, &table, 1, list_source}};
    for (size_t i = 0; i < count; i++) {
        from.has[items[i]] = true;
    }
    span call = {.start = moment()};
    seen_status status = self->set->ops->merge_from_fingerprints(self->set, &from.fingerprints,
                                                                 true, (sn_progress){0});
    call.end = moment();
    for (size_t i = 0; i < count && judge_status(self, status, "merge"); i++) {
        judge_effect(self, BY_MERGE, items[i], call);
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

/* Adds again up to `most` of the items that the handle has had no answer for. */
static void add_unknown_items(handle *self, size_t most) {
    size_t items[ITEMS];
    size_t count = 0;
    for (size_t item = ITEMS; item-- > 0 && count < most;) {
        items[count] = item;
        count += self->was_unknown[item];
    }
    (void)ask(self, SEEN_VERB_ADD, items, count, (seen_answer[ITEMS]){0});
}

static bool is_anyone_healing(void) {
    bool is_healing = false;
    for (const handle *each = handles; each < handles + handle_count; each++) {
        is_healing |= each->set != NULL && sn_mirror_of(each->set)->formers != NULL;
    }
    return is_healing;
}

static void make_call(handle *self) {
    size_t items[BATCH];
    size_t count = pick_items(items);
    seen_answer answers[BATCH];
    if (one_in(60)) {
        (void)judge_status(self, self->set->ops->load(self->set, (sn_progress){0}), "load");
    } else if (one_in(40)) {
        seen_info info;
        (void)judge_status(
            self, self->set->ops->describe(self->set, SEEN_DETAIL_COUNTS, &info, NULL, NULL),
            "describe");
    } else if (one_in(5) || !sn_mirror_of(self->set)->is_writable) {
        (void)ask(self, SEEN_VERB_CHECK, items, count, answers);
    } else if (one_in(plan.clear)) {
        clear(self);
    } else if (one_in(plan.merge)) {
        merge(self, items, count);
    } else if (one_in(plan.forget) || (plan.forget != 0 && is_anyone_healing() && one_in(2))) {
        (void)ask(self, SEEN_VERB_FORGET, items, count, answers);
    } else if (one_in(10)) {
        add_unknown_items(self, BATCH);
    } else {
        (void)ask(self, SEEN_VERB_ADD, items, count, answers);
        front = sn_min(front + below(4), ITEMS - BATCH - 1);
    }
    yield_for(one_in(50) ? below(1000) : below(plan.pause_ms + 1));
}

/* ---- Workers ---- */

typedef struct worker {
    pthread_t thread;
    handle *handle;
    int calls_left;
    bool must_close;
} worker;

static void *make_calls(void *context) {
    worker *self = context;
    while (self->calls_left > 0 && !self->must_close) {
        self->calls_left--;
        make_call(self->handle);
        self->must_close |= self->handle->client.is_dead || one_in(plan.close);
    }
    return NULL;
}

/* The life of one worker, which has a new handle after each death. Two threads may share that. */
static void *work(void *context) {
    worker *self = context;
    yield_for(one_in(2) ? below(1000) : 0);
    while (self->calls_left > 0) {
        self->handle = open_handle(one_in(8) ? SEEN_READ_ONLY : one_in(4) ? SEEN_CREATE : 0);
        if (self->handle == NULL) {
            self->calls_left -= 5;
            continue;
        }
        pthread_t second;
        bool has_second = one_in(2);
        self->must_close = false;
        if (has_second) {
            pthread_create(&second, NULL, make_calls, self);
        }
        (void)make_calls(self);
        if (has_second) {
            pthread_join(second, NULL);
        }
        if (self->must_close) {
            close_handle(self->handle);
        }
    }
    return NULL;
}

/* ---- Rollbacks ---- */

static void save_masters(void) {
    saved_masters = plan.masters_fail_together ? (1 << MASTERS) - 1 : 1 << below(4) % MASTERS;
    trace("SAVE masters %u", saved_masters);
    for (unsigned number = 0; number < MASTERS; number++) {
        server_save(number);
    }
    saved_entries = true_state.at.entry;
    truth_save();
}

/* A new master's clock may be far behind, but with a window only as far as that tolerates. */
static void roll_back_masters(void) {
    trace("ROLL BACK masters %u", saved_masters);
    tally(plan.masters_fail_together ? "rollbacks of all masters"
          : saved_masters == 1       ? "rollbacks of the log's master"
                                     : "rollbacks of another master");
    judge_rollback(saved_masters, saved_entries);
    for (unsigned number = 0; number < MASTERS; number++) {
        if (saved_masters >> number & 1) {
            server_roll_back(number);
            masters[number].restarts++;
        }
    }
    if (saved_masters & 1) {
        truth_roll_back();
        if (one_in(2)) {
            tally("clocks that go back");
            masters[0].clock_lag_ms =
                below(plan.root.window_ms != 0 ? sn_skew_tolerance(&plan.root) : 600000);
        }
    }
    rollbacks_left--;
    if (rollbacks_left > 0 && one_in(2)) { /* it will soon go back to the same save again */
        tally("rollbacks that come twice in a row");
        plan.rollback = 20 + below(200);
    } else {
        saved_masters = 0;
    }
}

static void before_command(void) {
    judge_watch();
    if (saved_masters == 0 && rollbacks_left > 0 && one_in(plan.save)) {
        save_masters();
    } else if (saved_masters != 0 && rollbacks_left > 0 && one_in(plan.rollback)) {
        roll_back_masters();
    }
}

/* ---- A run ---- */

/* Random odds for a hazard, or in half of the runs 0, which turns the hazard off. */
static uint64_t maybe(uint64_t least, uint64_t spread) {
    return one_in(2) ? least + below(spread) : 0;
}

static void create_filter(void) {
    seen_options options = {.flags = SEEN_MIRRORED,
                            .capacity = 10 + below(100),
                            .error_rate = 1e-9,
                            .window_ms = one_in(4) ? 500 + below(4000) : 0};
    options.max_size = options.window_ms == 0 && one_in(5) ? 1000 + below(1000) : 0;
    if (sn_root_from_options(&options, &plan.root) != SEEN_OK) {
        abort();
    }
    plan.root.id = 1;
    plan.policy = (sn_log_policy){5000 + below(4000), below(8000), below(1000)};
    unsigned first = (unsigned)below(2);
    server_reset(first, first + 1 + (unsigned)below(MASTERS - first));
    truth_reset(&plan.root);
    judge_reset(&plan.root);
    front = 0;
    saved_masters = 0;
    close_handle(open_handle(0));
}

static void choose_hazards(void) {
    odds = (hazards){.stall = 100 + below(2000),
                     .death = maybe(1000, 3000),
                     .disconnect = maybe(20, 400),
                     .outage = maybe(300, 2000),
                     .late_arrival = 1 + below(UINT64_C(2) << below(8)),
                     .rough_trim = maybe(1, 4),
                     .latency_ms = one_in(2) ? below(6) : 0,
                     .before_command = before_command};
    plan.pause_ms = below(UINT64_C(2) << below(7));
    plan.forget = one_in(4) ? 0 : 4 + below(40);
    plan.clear = one_in(4) ? 100 : 0;
    plan.merge = one_in(4) ? 40 : 0;
    plan.close = maybe(10, 100);
    plan.save = 50 + below(2000);
    plan.rollback = 20 + below(UINT64_C(50) << below(8));
    plan.masters_fail_together = one_in(3);
    rollbacks_left = one_in(3) ? 0 : 1 + below(4);
    trace("a window of %" PRIu64 " ms; sectors 0, 7 and 14 are on masters %u, %u and %u",
          plan.root.window_ms, master_of(0), master_of(7), master_of(14));
}

static void check_every_item(handle *self) {
    size_t items[ITEMS];
    for (size_t item = 0; item < ITEMS; item++) {
        items[item] = item;
    }
    seen_answer answers[ITEMS];
    if (ask(self, SEEN_VERB_CHECK, items, ITEMS, answers)) {
        judge_agreement(answers);
    }
}

/* Ends the hazards, and gives the handles that are still open the time to heal and to settle. */
static void recover(void) {
    odds = (hazards){.before_command = judge_watch};
    deliver_late_records();
    for (handle *each = handles; each < handles + handle_count; each++) {
        each->client.cut_off_until = 0;
        if (each->set != NULL && each->client.is_dead) {
            close_handle(each);
        }
    }
    yield_for(9000); /* for the stalls to end */
    trace("RECOVERED");
    for (handle *each = handles; each < handles + handle_count; each++) {
        if (each->set != NULL) {
            (void)ask(each, SEEN_VERB_CHECK, &(size_t){ITEMS - 1}, 1, &(seen_answer){0});
            add_unknown_items(each, ITEMS);
        }
    }
    yield_for(9000);
}

/* A last writer adds an item, and so takes the turns at checkpointing that the others have left. */
static void audit(void) {
    judge_recovery();
    handle *joiner = open_handle(0);
    for (handle *each = handles; each < handles + handle_count; each++) {
        if (each->set != NULL) {
            check_every_item(each);
        }
    }
    for (handle *each = handles; each < joiner; each++) {
        if (each->set != NULL) {
            judge_survivor(each);
            close_handle(each);
        }
    }
    (void)ask(joiner, SEEN_VERB_ADD, &(size_t){ITEMS - 1}, 1, &(seen_answer){0});
    yield_for(4000);
    close_handle(joiner);
    judge_remains(plan.policy.length);
}

static void *run(void *unused) {
    odds = (hazards){0};
    create_filter();
    choose_hazards();
    worker workers[WORKERS];
    for (worker *each = workers; each < workers + WORKERS; each++) {
        *each = (worker){.calls_left = CALLS};
        pthread_create(&each->thread, NULL, work, each);
    }
    for (worker *each = workers; each < workers + WORKERS; each++) {
        pthread_join(each->thread, NULL);
    }
    recover();
    audit();
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: simulation FIRST_SEED RUNS\n", stderr);
        return 2;
    }
    /* Without these settings, most of the time would go to getting fresh pages from the system. */
    (void)mallopt(M_MMAP_THRESHOLD, 16 << 20);
    (void)mallopt(M_TRIM_THRESHOLD, 256 << 20);
    uint64_t first = strtoull(argv[1], NULL, 10);
    uint64_t runs = strtoull(argv[2], NULL, 10);
    tracing = runs == 1;
    for (uint64_t seed = first; seed < first + runs; seed++) {
        scheduler_run(seed, run);
    }
    print_tallies();
    return failed_runs > 0;
}
