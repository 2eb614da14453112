/* Keeps the tasks that this process holds in a hash table by their items, and lists the few
 * workers that are busy with suspects. A task that is never ended is forgotten when its lease runs
 * out. */
#include "queue/workers.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/geometry.h"
#include "util/error.h"
#include "util/system.h"

enum {
    BUCKETS = 1 << 14
};

/* A worker that is in none of these phases takes as usual, and is not listed. */
typedef enum phase {
    HOLDING,     /* this record is no worker's phase, but a task that a worker holds */
    MAKING_ROOM, /* until it holds nothing, or the time is up */
    ALONE,       /* it holds a suspect, or is taking one, with the record's key */
    EXCUSED      /* it could not make room, and takes as usual until the time is up */
} phase;

typedef struct record {
    struct record *next;
    sn_taker taker;
    phase phase;
    uint64_t key; /* the hash of a task's item, or the first token of a take that is under way */
    uint64_t token;
    uint64_t until_ms; /* by the steady clock */
} record;

static struct {
    pthread_mutex_t mutex;
    record *phases;
    size_t task_count;
    size_t count_after_sweep;
    record *tasks[BUCKETS];
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Records ---- */

static bool is_same_worker(sn_taker a, sn_taker b) {
    return a.filter_id == b.filter_id && a.worker == b.worker;
}

static uint64_t key_of(sn_taker taker, const seen_task *task) {
    sn_hash hash = {0};
    (void)sn_hash_items(taker.type, &task->item, 1, &hash, &(seen_answer){0});
    return hash.place ^ taker.filter_id;
}

static void delete_record(record **link) {
    record *old = *link;
    table.task_count -= old->phase == HOLDING;
    *link = old->next;
    free(old);
}

/* These two give the link to a record, or else the null link at which to add it. */

static record **find_task(uint64_t key) {
    record **link = &table.tasks[sn_scale(key * UINT64_C(0x9E3779B97F4A7C15), BUCKETS)];
    while (*link != NULL && (*link)->key != key) {
        link = &(*link)->next;
    }
    return link;
}

static record **find_phase(sn_taker taker) {
    record **link = &table.phases;
    while (*link != NULL && !is_same_worker((*link)->taker, taker)) {
        link = &(*link)->next;
    }
    return link;
}

/* Adds or replaces a record. Returns false if memory runs out. */
static bool set_record(record **link, record value) {
    if (*link != NULL) {
        delete_record(link);
    }
    value.next = *link;
    record *fresh = malloc(sizeof *fresh);
    if (fresh != NULL) {
        *fresh = value;
        *link = fresh;
        table.task_count += value.phase == HOLDING;
    }
    return fresh != NULL;
}

/* Deletes the records that ended before `now_ms`, and those of `handle`. */
static void sweep_list(record **link, uint64_t now_ms, const void *handle) {
    while (*link != NULL) {
        if ((*link)->until_ms < now_ms || (*link)->taker.handle == handle) {
            delete_record(link);
        } else {
            link = &(*link)->next;
        }
    }
}

static void sweep_tasks(uint64_t now_ms, const void *handle) {
    for (size_t i = 0; i < BUCKETS && table.task_count > 0; i++) {
        sweep_list(&table.tasks[i], now_ms, handle);
    }
    table.count_after_sweep = table.task_count;
}

static bool holds_any(sn_taker taker, uint64_t now_ms) {
    for (size_t i = 0; i < BUCKETS && table.task_count > 0; i++) {
        for (const record *task = table.tasks[i]; task != NULL; task = task->next) {
            if (task->until_ms >= now_ms && is_same_worker(task->taker, taker)) {
                return true;
            }
        }
    }
    return false;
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
    while (table.phases != NULL) {
        delete_record(&table.phases);
    }
    for (size_t i = 0; i < BUCKETS && table.task_count > 0; i++) {
        while (table.tasks[i] != NULL) {
            delete_record(&table.tasks[i]);
        }
    }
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
static bool advance(record **link, sn_take *take, uint64_t now_ms, uint64_t lease_ms) {
    record *worker = *link;
    if (worker->phase == ALONE) {
        const record *task = *find_task(worker->key);
        if (task != NULL && task->until_ms >= now_ms &&
            is_same_worker(task->taker, worker->taker)) {
            return false;
        }
        worker->phase = MAKING_ROOM;
    }
    if (worker->phase == MAKING_ROOM && !holds_any(worker->taker, now_ms)) {
        worker->phase = ALONE;
        worker->key = take->first_token;
        take->mode = SN_TAKE_ALONE;
    } else if (worker->phase == MAKING_ROOM && now_ms > worker->until_ms) {
        worker->phase = EXCUSED;
        worker->until_ms = now_ms + lease_ms;
        take->mode = SN_TAKE;
    } else if (worker->phase == MAKING_ROOM) {
        return false;
    } else if (now_ms > worker->until_ms) {
        delete_record(link);
    } else {
        take->mode = SN_TAKE;
    }
    return true;
}

seen_status sn_workers_begin_take(sn_taker taker, sn_take *take, uint64_t lease_ms,
                                  bool *may_take) {
    enter();
    uint64_t now_ms = sn_steady_ms();
    record **link = find_phase(taker);
    take->mode = SN_VOLUNTEER;
    *may_take = *link == NULL || advance(link, take, now_ms, lease_ms);
    record under_way = {.taker = taker, .key = take->first_token, .until_ms = UINT64_MAX};
    bool has_memory = !*may_take || set_record(find_task(under_way.key), under_way);
    unlock_table();
    return has_memory ? SEEN_OK : sn_out_of_memory();
}

/* Without memory a task goes unnoted. At worst, a suspect is then charged for its neighbour. */
bool sn_workers_end_take(sn_taker taker, const sn_take *take, const seen_task *tasks, size_t count,
                         uint64_t lease_ms) {
    enter();
    uint64_t now_ms = sn_steady_ms();
    record noted = {.taker = taker, .until_ms = now_ms + lease_ms};
    record **under_way = find_task(take->first_token);
    if (*under_way != NULL) {
        delete_record(under_way);
    }
    for (size_t i = 0; i < count; i++) {
        noted.token = tasks[i].token;
        noted.key = key_of(taker, &tasks[i]);
        (void)set_record(find_task(noted.key), noted);
    }
    if (table.task_count > 2 * table.count_after_sweep + BUCKETS) {
        sweep_tasks(now_ms, NULL);
    }

    record **link = find_phase(taker);
    bool changes = false;
    if (take->mode == SN_TAKE_ALONE && count > 0) {
        noted.phase = ALONE;
        (void)set_record(link, noted);
    } else if (take->mode == SN_TAKE_ALONE) {
        changes = true;
        if (*link != NULL) {
            delete_record(link);
        }
    } else if ((*link == NULL || (*link)->phase == EXCUSED) &&
               (take->must_make_room || (take->has_suspects && !holds_any(taker, now_ms)))) {
        noted.phase = MAKING_ROOM;
        changes = set_record(link, noted);
    }
    unlock_table();
    return changes;
}

void sn_workers_hold_for(sn_taker taker, const seen_task *task, uint64_t lease_ms) {
    uint64_t key = key_of(taker, task);
    enter();
    record **link = find_task(key);
    bool is_held = *link != NULL && (task->token == 0 || task->token == (*link)->token);
    if (is_held && lease_ms == 0) {
        delete_record(link);
    } else if (is_held) {
        (*link)->until_ms = sn_steady_ms() + lease_ms;
    }
    unlock_table();
}

void sn_workers_forget_handle(const void *handle) {
    enter();
    sweep_list(&table.phases, 0, handle);
    sweep_tasks(sn_steady_ms(), handle);
    unlock_table();
}
