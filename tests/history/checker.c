/* Prints figures on a history, as lines of a name, a tab and a count. A breach has "!" before its
 * name, and evidence on stderr.
 *
 *     checker TIMEOUT_MS FAULTS LOG...
 */
#include "checker.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_FIGURES = 64,
    MAX_LEAVINGS = 256,
    EXAMPLES = 3
};

typedef struct figure {
    const char *name;
    uint64_t count;
    bool is_breach;
} figure;

typedef struct event {
    uint64_t time;
    const call *call;
    bool is_end;
} event;

static const rule *const rules[] = {&item_rule,  &forget_rule, &lease_rule, &report_rule,
                                    &offer_rule, &task_rule,   &claim_rule, &queue_report_rule};
static const size_t rule_count = sizeof rules / sizeof(rule *);
static history whole;
static figure figures[MAX_FIGURES];
static event *events;
static size_t event_count;
static const call *leavings[MAX_LEAVINGS];
static size_t leaving_count;

static void require(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "checker: %s\n", what);
        exit(2);
    }
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    require(memory != NULL, "out of memory");
    return memory;
}

static bool may_roll_back(const fault *f, const call *c) {
    return is_rollback(f) && c->end >= f->lost_from && c->start <= f->lost_at;
}

bool may_undo_entries(const fault *f, const call *c) {
    return may_roll_back(f, c) || (f->extent == QUEUE_ENTRIES && c->start <= f->lost_at);
}

uint64_t lost_at(const call *c) {
    for (const fault *f = whole.faults; f < whole.faults + whole.fault_count; f++) {
        if (may_roll_back(f, c) && (f->extent != ONLY_SECTORS || is_on_the_queue(c))) {
            return f->lost_at;
        }
    }
    return NEVER;
}

uint64_t entries_lost_at(const call *c) {
    for (const fault *f = whole.faults; f < whole.faults + whole.fault_count; f++) {
        if (may_undo_entries(f, c)) {
            return is_rollback(f) ? f->lost_at : f->start;
        }
    }
    return NEVER;
}

bool has_left_by(const call *c, uint64_t time) {
    for (size_t i = 0; i < leaving_count; i++) {
        const call *leaving = leavings[i];
        if (leaving->worker == c->worker && leaving->start >= c->end && leaving->start <= time) {
            return true;
        }
    }
    return false;
}

bool amid_loss(const call *c) {
    for (const fault *f = whole.faults; f < whole.faults + whole.fault_count; f++) {
        if (is_rollback(f) && f->extent != ONLY_SECTORS && overlaps(c, f)) {
            return true;
        }
    }
    return false;
}

bool timed_out(const call *c) {
    return c->end - c->start >= whole.timeout_ns / 10 * 9;
}

static figure *figure_named(const char *name) {
    figure *f = figures;
    while (f->name != NULL && strcmp(f->name, name) != 0) {
        require(++f < figures + MAX_FIGURES - 1, "too many figures");
    }
    f->name = name;
    return f;
}

void tally(const char *name, uint64_t amount) {
    figure_named(name)->count += amount;
}

static void describe(const call *c) {
    static const char *const verbs[VERBS] = {"add",   "check",    "forget",  "claim",
                                             "offer", "take",     "release", "extend",
                                             "fail",  "put back", "list",    "leave"};
    if (c != NULL) {
        (void)fprintf(stderr, "    worker %d, %s of %" PRIu32 ", %.6f to %.6f s, status %d\n",
                      c->worker, verbs[c->verb], c->count, (double)c->start / 1e9,
                      (double)c->end / 1e9, c->status);
    }
}

void breach(const char *kind, uint32_t item, const call *c, const call *earlier) {
    figure *f = figure_named(kind);
    f->is_breach = true;
    if (f->count++ < EXAMPLES) {
        (void)fprintf(stderr, "%s: item %" PRIu32 "\n", kind, item);
        describe(earlier);
        describe(c);
    }
}

static const char *map(const char *path, size_t *size) {
    int file = open(path, O_RDONLY);
    require(file >= 0, path);
    *size = (size_t)lseek(file, 0, SEEK_END);
    const char *bytes = mmap(NULL, *size + 1, PROT_READ, MAP_PRIVATE, file, 0);
    require(bytes != MAP_FAILED, path);
    close(file);
    return bytes;
}

static void read_log(const char *path) {
    size_t size;
    const char *bytes = map(path, &size);
    events = realloc(events, (event_count + 2 * size / sizeof(call) + 1) * sizeof *events);
    require(events != NULL, "out of memory");
    for (size_t at = 0; at < size;) {
        const call *c = (const void *)(bytes + at);
        require(size - at >= sizeof *c && size - at >= logged_size(c), "a log is cut short");
        require(c->verb < VERBS && c->worker < MAX_WORKERS, "a log is damaged");
        events[event_count++] = (event){c->start, c, false};
        events[event_count++] = (event){c->end, c, true};
        size_t items = c->count > 0 ? (size_t)item_of(c, c->count - 1) + 1 : 0;
        whole.items = items > whole.items ? items : whole.items;
        tally("operations", c->count);
        if (c->verb == LEAVE) {
            require(leaving_count < MAX_LEAVINGS, "too many workers have left");
            leavings[leaving_count++] = c;
        }
        at += logged_size(c);
    }
}

static void find_forgotten_items(void) {
    whole.is_ever_forgotten = allocate(whole.items, sizeof(bool));
    for (const event *e = events; e < events + event_count; e++) {
        for (uint32_t i = 0; e->call->verb == FORGET && i < e->call->count; i++) {
            whole.is_ever_forgotten[item_of(e->call, i)] = true;
        }
    }
}

/* Calls that meet at one instant overlap. */
static int by_time(const void *left, const void *right) {
    const event *a = left;
    const event *b = right;
    return a->time != b->time ? (a->time > b->time) - (a->time < b->time) : a->is_end - b->is_end;
}

static void replay(const rule *r) {
    r->prepare(&whole);
    for (const event *e = events; e < events + event_count; e++) {
        void (*step)(const call *) = e->is_end ? r->at_end : r->at_start;
        if (step != NULL) {
            step(e->call);
        }
    }
    if (r->finish != NULL) {
        r->finish();
    }
}

int main(int argc, char **argv) {
    require(argc > 3, "usage: checker TIMEOUT_MS FAULTS LOG...");
    whole.timeout_ns = strtoull(argv[1], NULL, 10) * NS_PER_MS;
    whole.faults = (const void *)map(argv[2], &whole.fault_count);
    whole.fault_count /= sizeof(fault);
    for (int i = 3; i < argc; i++) {
        read_log(argv[i]);
    }
    find_forgotten_items();
    qsort(events, event_count, sizeof *events, by_time);
    for (size_t i = 0; i < rule_count; i++) {
        replay(rules[i]);
    }
    for (const figure *f = figures; f->name != NULL; f++) {
        printf("%s%s\t%" PRIu64 "\n", f->is_breach ? "!" : "", f->name, f->count);
    }
    return 0;
}
