/* The background thread works in rounds. In each it does those of these jobs that are due:
 *
 *   - It reads the log, unless calls are doing so. That also heals a rollback.
 *   - It corrects the tables' counts, and the open table's limit if a merge has not done so.
 *   - It takes a turn at checkpointing, if this handle has written to the log.
 *   - It loads the rest of the mirror, once the handle has been in use for a second. Only a whole
 *     mirror can stand in for a filter that is lost.
 *   - It audits the checkpoint, which no answer would otherwise touch.
 *
 * A job that fails is tried again later. The calls on items meet the same trouble, and report it.
 * Only they would never learn of a checkpoint that fails, so the next add reports that. */
#include "set/mirror/upkeep.h"

#include <signal.h>
#include <time.h>

#include "client/client.h"
#include "core/bytes.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/tables.h"
#include "util/system.h"

enum {
    BUSY_POLL_MS = 50, /* while other workers are writing */
    QUIET_POLL_MS = 250,
    /* A small mirror loses little by falling behind, and one process may have thousands of them. */
    IDLE_POLL_MS = 4000,
    SMALL_MIRROR_BYTES = 1 << 20,
    RETRY_MS = 500,
    LOAD_AFTER_MS = 1000,
    AUDIT_PERIOD_MS = 1000, /* for one group */
    FORK_WAIT_MS = 1000,
    STACK_SIZE = 1 << 20
};

/* ---- Following the log ---- */

/* The first round trip gives up soon. A call that comes during an outage then does not have to wait
 * for this thread's time-out before its own begins. */
static seen_status probe_log(sn_mirror *mirror) {
    if (!sn_is_placed(mirror)) {
        sn_log_round_trip trip = {.page = &mirror->page, .optional = true, .has_marks = true};
        return mirror->log->round_trip(mirror->store, &trip);
    }
    uint64_t gaps = mirror->gaps;
    mirror->is_optional = true;
    seen_status status = sn_log_read(mirror);
    mirror->is_optional = false;
    return mirror->gaps != gaps ? SEEN_OK : status;
}

static seen_status sync_contents(sn_mirror *mirror, void *unused) {
    (void)unused;
    return sn_is_current(mirror) ? SEEN_OK : sn_mirror_sync(mirror, true);
}

/* Sets `*moved` if the log had new entries. */
static seen_status follow_log(sn_mirror *mirror, bool *moved) {
    sn_mirror_hold(mirror);
    uint64_t entry = mirror->state.at.entry;
    seen_status status = probe_log(mirror);
    if (status == SEEN_OK && (mirror->contents != NULL || mirror->formers != NULL)) {
        status = sn_retry_at_gaps(mirror, sync_contents, NULL);
    }
    *moved = mirror->state.at.entry != entry;
    return sn_mirror_release(mirror, status);
}

static seen_status correct_counts(sn_mirror *mirror, void *unused) {
    (void)unused;
    SN_TRY(sn_log_surplus(mirror, true));
    return sn_fit_open_table(mirror);
}

/* ---- Loading and auditing ---- */

/* Loads one group of sectors and a little of the base, so that calls need not wait long. The groups
 * take turns, so that a lost sector does not hold up the others. */
static seen_status load_some(sn_mirror *mirror, void *unused) {
    enum {
        BASE_BYTES = 4 << 20
    };
    (void)unused;
    unsigned group = mirror->upkeep.next_load_group++ % SN_GROUPS;
    SN_TRY(mirror->base != NULL ? sn_base_load_more(mirror->base, BASE_BYTES) : SEEN_OK);
    return sn_load_group(mirror, group);
}

typedef struct audit_job {
    sn_log_state state;
    sn_audit found;
    bool audits_base;
} audit_job;

/* Makes the groups due that the audit has found outdated, so that this mirror is written over them.
 */
static seen_status act_on_audit(sn_mirror *mirror, void *context) {
    const audit_job *job = context;
    bool restores = false;
    for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
        unsigned group = sector % SN_GROUPS;
        uint64_t entry = job->state.saved[group].entry;
        if (job->found.is_outdated[sector] && mirror->state.saved[group].entry == entry) {
            restores |= job->found.is_lost[sector] && mirror->contents->is_loaded[sector] &&
                        mirror->missing_versions[group] != entry + 1;
        }
    }
    for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
        if (job->found.is_outdated[sector]) {
            sn_mark_for_saving(mirror, &job->state, sector);
        }
    }
    mirror->rollbacks += restores;
    if (!job->audits_base || mirror->base == NULL) {
        return SEEN_OK;
    }
    return sn_restore_base(mirror);
}

/* A group's sectors are spread over all masters. So one group is enough to show that a master has
 * changed, or has lost data, and then all groups are audited. */
static seen_status audit(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    const sn_client *client = mirror->set.location->place->client;
    audit_job job;
    sn_begin_lookup(mirror);
    job.state = mirror->state;
    bool has_base = mirror->base != NULL;
    sn_end_lookup(mirror);
    unsigned group = upkeep->next_audit_group++ % SN_GROUPS;
    SN_TRY(sn_audit_sectors(mirror, &job.state, group, &job.found));
    sn_epoch epoch = client != NULL ? sn_client_epoch(client) : 0;
    bool has_outdated = memchr(job.found.is_outdated, true, SN_SECTORS) != NULL;
    bool audits_all = has_outdated || epoch != upkeep->audited_epoch;
    if (audits_all) {
        SN_TRY(sn_audit_sectors(mirror, &job.state, SN_GROUPS, &job.found));
        has_outdated = memchr(job.found.is_outdated, true, SN_SECTORS) != NULL;
    }
    job.audits_base = has_base && (audits_all || group % 4 == 0);
    SN_TRY(has_outdated || job.audits_base ? sn_mirror_run(mirror, true, act_on_audit, &job)
                                           : SEEN_OK);
    upkeep->audited_epoch = epoch;
    return SEEN_OK;
}

/* ---- Checkpointing ---- */

/* A server that is down or full is no cause to fail an add, which would say so itself if it
 * mattered. */
static void keep_for_next_add(sn_mirror *mirror, seen_status status) {
    if (status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_FULL) {
        return;
    }
    status = sn_fail(status, "a checkpoint has failed: %s", seen_last_error());
    sn_mirror_hold(mirror);
    mirror->checkpoint_failure.status = SEEN_OK;
    sn_failure_keep(&mirror->checkpoint_failure, status);
    (void)sn_mirror_release(mirror, SEEN_OK);
}

static void take_turn(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    sn_turn_result result;
    seen_status status = sn_take_turn(mirror, false, &result);
    if (status != SEEN_OK) {
        keep_for_next_add(mirror, status);
    }
    uint64_t now = sn_steady_ms();
    /* The wait may end early, as when the worker that has the turn ends it. */
    upkeep->next_turn_at =
        now + (status != SEEN_OK ? RETRY_MS : sn_min(result.wait_ms, BUSY_POLL_MS));
    if (result.was_taken) {
        upkeep->next_trim_at = now + sn_log_policy_for(0).recent_ms;
    }
}

void sn_wake_for_checkpoint(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    if (mirror->state.at.offset < mirror->next_checkpoint_look) {
        return;
    }
    mirror->next_checkpoint_look = mirror->state.at.offset + sn_bytes_per_turn(mirror) / 8;
    if (upkeep->awaits_checkpoint && sn_due_group(mirror) != SN_GROUPS) {
        pthread_mutex_lock(&mirror->mutex);
        upkeep->is_woken = true;
        pthread_cond_signal(&upkeep->woken);
        pthread_mutex_unlock(&mirror->mutex);
    }
}

/* ---- A round ---- */

/* What a round sees of the mirror without holding it. */
typedef struct glance {
    bool is_current;
    uint64_t read_at;
    uint64_t entry;
    bool is_small;
    bool must_correct;
    bool is_loaded;
    bool should_checkpoint;
} glance;

static glance glance_at(sn_mirror *mirror) {
    sn_begin_lookup(mirror);
    unsigned due = sn_due_group(mirror);
    glance seen = {.is_current = mirror->fresh_until != 0,
                   .read_at = mirror->read_at,
                   .entry = mirror->state.at.entry,
                   .is_small = sn_tables_size(&mirror->state.tables, 0) < SMALL_MIRROR_BYTES,
                   .must_correct = sn_has_surplus(mirror, true) || sn_limit_is_too_high(mirror),
                   .is_loaded = sn_is_loaded(mirror),
                   .should_checkpoint =
                       mirror->is_writable && due != SN_GROUPS &&
                       (mirror->logged_bytes > 0 || mirror->missing_versions[due] != 0)};
    sn_end_lookup(mirror);
    return seen;
}

/* `moved` says that the poll itself has found new entries. */
static void plan_next_poll(sn_upkeep *upkeep, const glance *seen, bool moved) {
    bool is_idle = seen->entry == upkeep->polled_entry && seen->is_small && seen->is_loaded;
    upkeep->poll_ms = moved     ? BUSY_POLL_MS
                      : is_idle ? sn_min(sn_max(2 * upkeep->poll_ms, QUIET_POLL_MS), IDLE_POLL_MS)
                                : QUIET_POLL_MS;
    upkeep->polled_entry = seen->entry;
    upkeep->next_poll_at = sn_steady_ms() + upkeep->poll_ms;
}

/* The jobs that come round by the clock. */
static seen_status poll_store(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    uint64_t now = sn_steady_ms();
    glance seen = glance_at(mirror);
    bool moved = false;
    if (!seen.is_current || now >= seen.read_at + SN_STALENESS_MS / 2) {
        SN_TRY(follow_log(mirror, &moved));
        seen = glance_at(mirror);
    }
    plan_next_poll(upkeep, &seen, moved);
    if (!seen.is_current) {
        return SEEN_OK;
    }
    SN_TRY(seen.must_correct ? sn_mirror_run(mirror, true, correct_counts, NULL) : SEEN_OK);
    if (mirror->is_writable && now >= upkeep->next_audit_at) {
        upkeep->next_audit_at = now + AUDIT_PERIOD_MS;
        SN_TRY(audit(mirror));
    }
    if (upkeep->next_trim_at != 0 && now >= upkeep->next_trim_at) {
        upkeep->next_trim_at = UINT64_MAX;
        sn_free_turn_buffers(mirror);
        SN_TRY(sn_trim_log(mirror, false));
    }
    if (!seen.is_loaded && now >= upkeep->started_at + LOAD_AFTER_MS) {
        SN_TRY(sn_mirror_run(mirror, true, load_some, NULL));
        upkeep->next_poll_at = sn_steady_ms() + 1;
    }
    return SEEN_OK;
}

uint64_t sn_upkeep_round(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    if (sn_steady_ms() >= upkeep->next_poll_at && poll_store(mirror) != SEEN_OK) {
        upkeep->next_poll_at = sn_steady_ms() + RETRY_MS;
    }
    glance seen = glance_at(mirror);
    bool should_checkpoint = seen.is_current && seen.should_checkpoint;
    upkeep->awaits_checkpoint = !should_checkpoint;
    if (should_checkpoint && sn_steady_ms() >= upkeep->next_turn_at && !upkeep->must_stop) {
        take_turn(mirror);
    }
    uint64_t wake_at =
        sn_min(upkeep->next_poll_at, should_checkpoint ? upkeep->next_turn_at : UINT64_MAX);
    uint64_t now = sn_steady_ms();
    return wake_at - sn_min(wake_at, now);
}

/* ---- The thread ---- */

/* In a round, a thread may have a lock of OpenSSL's or of the resolver's, which a child of fork
 * would then find taken for ever. So each round has this lock for reading, and a fork waits for it.
 */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int waiting_forks; /* no round begins while there are any */
static _Thread_local bool has_fork_lock;

static struct timespec time_after(clockid_t clock, uint64_t ms) {
    struct timespec time;
    clock_gettime(clock, &time);
    uint64_t ns = (uint64_t)time.tv_nsec + ms * 1000000;
    return (struct timespec){time.tv_sec + (time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

/* A round that takes longer is waiting for a server, and has none of those locks. */
static void before_fork(void) {
    struct timespec deadline = time_after(CLOCK_REALTIME, FORK_WAIT_MS);
    waiting_forks++;
    has_fork_lock = pthread_rwlock_timedwrlock(&fork_lock, &deadline) == 0;
    waiting_forks--;
}

static void after_fork_in_parent(void) {
    if (has_fork_lock) {
        pthread_rwlock_unlock(&fork_lock);
    }
}

static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
    waiting_forks = 0;
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void *run_thread(void *context) {
    sn_mirror *mirror = context;
    sn_upkeep *upkeep = &mirror->upkeep;
    sn_client_set_optional(true);
    for (uint64_t sleep_ms = BUSY_POLL_MS;;) {
        struct timespec deadline = time_after(CLOCK_MONOTONIC, sleep_ms);
        pthread_mutex_lock(&mirror->mutex);
        while (!upkeep->is_woken && !upkeep->must_stop &&
               pthread_cond_timedwait(&upkeep->woken, &mirror->mutex, &deadline) == 0) {
        }
        upkeep->is_woken = false;
        pthread_mutex_unlock(&mirror->mutex);
        if (upkeep->must_stop) {
            return NULL;
        }
        /* The thread must not block here. The fork may be waiting, in a handler of the program's,
         * for a call that closes this handle. */
        sleep_ms = 1;
        if (waiting_forks == 0 && pthread_rwlock_tryrdlock(&fork_lock) == 0) {
            sleep_ms = sn_upkeep_round(mirror);
            pthread_rwlock_unlock(&fork_lock);
        }
    }
}

/* The thread must not take the program's signals. */
static bool create_thread(sn_mirror *mirror) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&mirror->upkeep.thread, &attributes, run_thread, mirror);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

seen_status sn_upkeep_start(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    pthread_mutex_lock(&mirror->mutex);
    if (!upkeep->is_started) {
        upkeep->started_at = sn_steady_ms();
        upkeep->next_poll_at = upkeep->started_at + BUSY_POLL_MS;
        upkeep->next_audit_at = upkeep->started_at + AUDIT_PERIOD_MS;
        upkeep->awaits_checkpoint = true;
        upkeep->is_started = create_thread(mirror);
    }
    pthread_mutex_unlock(&mirror->mutex);
    return upkeep->is_started
               ? SEEN_OK
               : sn_fail(SEEN_ERR_MEMORY, "cannot start the thread that follows the log of %s",
                         sn_mirror_name(mirror));
}

/* A handle does about twice the turns that its own records have made due. So the log stays short
 * even if every worker is brief, and none of them does much more than its share. */
static seen_status do_last_jobs(sn_mirror *mirror) {
    glance seen = glance_at(mirror);
    bool has_had_turn = mirror->upkeep.next_trim_at != 0;
    if (!seen.is_current || !(seen.must_correct || seen.should_checkpoint || has_had_turn)) {
        return SEEN_OK;
    }
    bool moved;
    SN_TRY(follow_log(mirror, &moved));
    SN_TRY(seen.must_correct ? sn_mirror_run(mirror, true, correct_counts, NULL) : SEEN_OK);
    uint64_t share = 1 + 2 * mirror->logged_bytes / sn_bytes_per_turn(mirror);
    bool has_dropped =
        mirror->state.saved[sn_oldest_group(&mirror->state)].entry < mirror->state.dropped_at;
    sn_turn_result last = {0};
    SN_TRY(sn_take_turns(mirror, sn_min(has_dropped ? SN_GROUPS : share, (uint64_t)2 * SN_GROUPS),
                         &last));
    return sn_trim_log(mirror, true);
}

void sn_upkeep_finish(sn_mirror *mirror) {
    sn_upkeep *upkeep = &mirror->upkeep;
    if (upkeep->is_started) {
        pthread_mutex_lock(&mirror->mutex);
        upkeep->must_stop = true;
        pthread_cond_signal(&upkeep->woken);
        pthread_mutex_unlock(&mirror->mutex);
        pthread_join(upkeep->thread, NULL);
    }
    /* Closing does not fail, so the caller's last error must stay as it is. */
    sn_failure last_error = {0};
    sn_failure_keep(&last_error, SEEN_ERR_IO);
    (void)do_last_jobs(mirror);
    (void)sn_failure_restore(&last_error);
}
