/* Keeps the tasks that this process holds in a hash table by their items, and lists the few workers
 * that are busy with suspects. A task that is never ended is forgotten when its lease runs out.
 * Times are in milliseconds, by the steady clock. */
#include "queue/workers.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/geometry.h"
#include "util/error.h"
#include "util/system.h"

enum {
    BUCKETS = 1 << 14,
    GONE_AFTER_MS = 24 * 3600000 /* a listed worker that has not taken for so long is forgotten */
};

/* A task that a worker holds, or a take that is under way. */
typedef struct held_task {
    struct held_task *next;
    sn_taker taker;
    uint64_t key; /* the hash of the task's item, or the first token of the take */
    uint64_t token;
    uint64_t until;
} held_task;

typedef enum phase {
    MAKING_ROOM, /* until it holds nothing, or the time is up */
    ALONE,       /* it holds a suspect, or is taking one */
    EXCUSED      /* it could not make room, and is not asked again until the time is up */
} phase;

/* A worker that is not listed takes as usual. */
typedef struct listed_worker {
    struct listed_worker *next;
    sn_taker taker; /* with the filter that has the suspects */
    phase phase;
    uint64_t until;
    uint64_t patience;    /* how long it tries to make room */
    uint64_t suspect_key; /* while it is ALONE */
} listed_worker;

static struct {
    pthread_mutex_t mutex;
    listed_worker *workers;
    size_t task_count;
    size_t count_after_sweep;
    held_task *tasks[BUCKETS];
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Tasks ---- */

static uint64_t key_of(sn_taker taker, const seen_task *task) {
    sn_hash hash = {0};
    (void)sn_hash_items(taker.type, &task->item, 1, &hash, &(seen_answer){0});
    return hash.place ^ taker.filter_id;
}

/* Gives the link to the task, or else the null link at which to add it. */
static held_task **find_task(uint64_t key) {
    held_task **link = &table.tasks[sn_scale(key * UINT64_C(0x9E3779B97F4A7C15), BUCKETS)];
    while (*link != NULL && (*link)->key != key) {
        link = &(*link)->next;
    }
    return link;
}

static void delete_task(held_task **link) {
    held_task *old = *link;
    if (old != NULL) {
        *link = old->next;
        table.task_count--;
        free(old);
    }
}

/* Adds or replaces a task. Returns false if memory runs out. */
static bool note_task(held_task task) {
    held_task **link = find_task(task.key);
    delete_task(link);
    task.next = *link;
    held_task *fresh = malloc(sizeof *fresh);
    if (fresh != NULL) {
        *fresh = task;
        *link = fresh;
        table.task_count++;
    }
    return fresh != NULL;
}

/* Deletes the tasks whose leases ended by `now`, and those of `handle`. */
static void sweep_tasks(uint64_t now, const void *handle) {
    for (size_t i = 0; i < BUCKETS && table.task_count > 0; i++) {
        for (held_task **link = &table.tasks[i]; *link != NULL;) {
            if ((*link)->until <= now || (*link)->taker.handle == handle) {
                delete_task(link);
            } else {
                link = &(*link)->next;
            }
        }
    }
    table.count_after_sweep = table.task_count;
}

static bool is_held_by(const held_task *task, sn_taker taker, uint64_t now) {
    return task != NULL && task->until > now && task->taker.worker == taker.worker;
}

static bool holds_any(sn_taker taker, uint64_t now) {
    for (size_t i = 0; i < BUCKETS && table.task_count > 0; i++) {
        for (const held_task *task = table.tasks[i]; task != NULL; task = task->next) {
            if (is_held_by(task, taker, now)) {
                return true;
            }
        }
    }
    return false;
}

/* ---- Listed workers ---- */

/* Gives the link to the worker, or else the null link at which to add it. */
static listed_worker **find_worker(sn_taker taker) {
    listed_worker **link = &table.workers;
    while (*link != NULL && (*link)->taker.worker != taker.worker) {
        link = &(*link)->next;
    }
    return link;
}

static void unlist(listed_worker **link) {
    listed_worker *old = *link;
    if (old != NULL) {
        *link = old->next;
        free(old);
    }
}

/* Unlists the workers that are gone by `now`, and those of `handle`. */
static void sweep_workers(uint64_t now, const void *handle) {
    for (listed_worker **link = &table.workers; *link != NULL;) {
        if ((*link)->until + GONE_AFTER_MS <= now || (*link)->taker.handle == handle) {
            unlist(link);
        } else {
            link = &(*link)->next;
        }
    }
}

/* ---- The lock ---- */

static void lock_table(void) {
    pthread_mutex_lock(&table.mutex);
}

static void unlock_table(void) {
    pthread_mutex_unlock(&table.mutex);
}

/* The child of a fork is another worker, which holds nothing. */
static void start_child(void) {
    sweep_workers(UINT64_MAX, NULL);
    sweep_tasks(UINT64_MAX, NULL);
    unlock_table();
}

static void watch_forks(void) {
    (void)pthread_atfork(lock_table, unlock_table, start_child);
}

static void enter(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_table();
}

/* ---- Takes ---- */

/* Moves a listed worker on to its present phase, sets the take's mode, and returns whether the
 * worker may take. */
static bool advance(listed_worker *worker, sn_taker taker, sn_take *take, uint64_t now) {
    if (worker->phase == ALONE) {
        if (is_held_by(*find_task(worker->suspect_key), taker, now)) {
            return false;
        }
        worker->phase = MAKING_ROOM;
    }
    if (worker->phase == MAKING_ROOM) {
        if (taker.filter_id == worker->taker.filter_id && !holds_any(taker, now)) {
            worker->phase = ALONE;
            worker->suspect_key = take->first_token;
            take->mode = SN_TAKE_ALONE;
            return true;
        }
        if (now < worker->until) {
            return false;
        }
        worker->phase = EXCUSED;
        worker->until = now + worker->patience;
        worker->patience = sn_min(2 * worker->patience, GONE_AFTER_MS);
    }
    take->mode = now < worker->until ? SN_TAKE : SN_VOLUNTEER;
    return true;
}

seen_status sn_workers_begin_take(sn_taker taker, sn_take *take, bool *may_take) {
    enter();
    listed_worker *worker = *find_worker(taker);
    take->mode = SN_VOLUNTEER;
    *may_take = worker == NULL || advance(worker, taker, take, sn_steady_ms());
    bool has_memory =
        !*may_take ||
        note_task((held_task){.taker = taker, .key = take->first_token, .until = UINT64_MAX});
    unlock_table();
    return has_memory ? SEEN_OK : sn_out_of_memory();
}

/* Returns false if memory runs out. */
static bool begin_making_room(sn_taker taker, uint64_t now, uint64_t lease_ms) {
    sweep_workers(now, NULL);
    listed_worker **link = find_worker(taker);
    if (*link == NULL && (*link = calloc(1, sizeof **link)) == NULL) {
        return false;
    }
    listed_worker *worker = *link;
    worker->taker = taker;
    worker->phase = MAKING_ROOM;
    worker->patience = sn_max(worker->patience, lease_ms);
    worker->until = now + worker->patience;
    return true;
}

/* Without memory a task goes unnoted. At worst, a suspect is then charged for its neighbour. */
bool sn_workers_end_take(sn_taker taker, const sn_take *take, const seen_task *tasks, size_t count,
                         uint64_t lease_ms) {
    enter();
    uint64_t now = sn_steady_ms();
    delete_task(find_task(take->first_token));
    for (size_t i = 0; i < count; i++) {
        (void)note_task(
            (held_task){NULL, taker, key_of(taker, &tasks[i]), tasks[i].token, now + lease_ms});
    }
    if (table.task_count > 2 * table.count_after_sweep + BUCKETS) {
        sweep_tasks(now, NULL);
    }

    listed_worker **link = find_worker(taker);
    bool changes = false;
    if (take->mode == SN_TAKE_ALONE && count > 0 && *link != NULL) {
        (*link)->suspect_key = key_of(taker, tasks);
        (*link)->until = now + lease_ms;
    } else if (take->mode == SN_TAKE_ALONE) {
        changes = true;
        unlist(link);
    } else if ((*link == NULL || (*link)->phase == EXCUSED) &&
               (take->must_make_room || (take->has_suspects && !holds_any(taker, now)))) {
        changes = begin_making_room(taker, now, lease_ms);
    }
    unlock_table();
    return changes;
}

void sn_workers_hold_for(sn_taker taker, const seen_task *task, uint64_t lease_ms) {
    uint64_t key = key_of(taker, task);
    enter();
    held_task **link = find_task(key);
    bool is_held = *link != NULL && (task->token == 0 || task->token == (*link)->token);
    if (is_held && lease_ms == 0) {
        delete_task(link);
    } else if (is_held) {
        (*link)->until = sn_steady_ms() + lease_ms;
    }
    unlock_table();
}

void sn_workers_forget_handle(const void *handle) {
    enter();
    sweep_workers(sn_steady_ms(), handle);
    sweep_tasks(sn_steady_ms(), handle);
    unlock_table();
}
