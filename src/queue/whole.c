/* Examines, copies and deletes a queue as a whole, through its backend's rows and counts. */
#include "queue/whole.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "queue/queue.h"
#include "util/error.h"

enum {
    UNDRAINED_MS = 60000,      /* an idle worker asks for tasks at least every few seconds */
    COPIED_AT_ONCE = 256 << 10 /* bytes */
};

/* ---- Examining ---- */

static void report_size(const seen_queue_info *info, uint64_t entries,
                        const sn_reporter *reporter) {
    if (info->bytes > 0) {
        sn_report(reporter, SEEN_FINE, "queue",
                  "its queue has %" PRIu64 " entries, and takes about %.1f MiB", entries,
                  (double)info->bytes / (1 << 20));
    } else if (entries > 0) {
        sn_report(reporter, SEEN_FINE, "queue",
                  "its queue has %" PRIu64 " entries, whose memory needs MEMORY USAGE to tell",
                  entries);
    }
}

/* A queue that an offer keeps filling lacks the few entries that were just finished, so it counts
 * as full a little below its bound. */
static void report_fullness(const seen_queue_info *info, uint64_t entries, const seen_terms *policy,
                            const sn_reporter *reporter) {
    if (entries < policy->max_waiting - policy->max_waiting / 100) {
        return;
    }
    if (policy->order == SEEN_HOTTEST) {
        sn_report(reporter, SEEN_FINE, "queue",
                  "its queue is full, at its bound of %" PRIu64 " entries, and has dropped %" PRIu64
                  " of the coldest",
                  policy->max_waiting, info->dropped);
    } else {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue is full, at its bound of %" PRIu64 " entries, so offers wait or fail: "
                  "add workers, or use `seen queue set` to raise --max-waiting or to choose "
                  "--order hottest",
                  policy->max_waiting);
    }
}

static void report_counts(const sn_backend *backend, const seen_queue_info *info,
                          const sn_reporter *reporter) {
    uint64_t entries = info->waiting + info->delayed + info->running;
    seen_terms policy = sn_backend_policy(backend);
    report_size(info, entries, reporter);
    report_fullness(info, entries, &policy, reporter);
    if (info->running == 0 && sn_min(info->oldest_ms, info->idle_ms) > UNDRAINED_MS) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "nobody drains its queue: %" PRIu64 " entries are waiting, and no worker has "
                  "asked for one in %" PRIu64 " s; start one, such as `seen run --queue`",
                  info->waiting, info->idle_ms / 1000);
    }
    if (backend->was_undone) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "its queue has lost its last changes, as in a power cut: offer the recent items "
                  "again; `seen doctor --repair` ends this notice");
    }
    if (info->unrecorded > 0) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "%" PRIu64 " items are done, but the filter had no room for them: make room, and "
                  "the next worker records them",
                  info->unrecorded);
    }
}

/* A damaged entry stops the takes once it comes first, so those are the entries to look at. */
static seen_status read_first_entries(sn_backend *backend) {
    sn_rows rows = {0};
    seen_status status = SEEN_OK;
    for (sn_entry_state state = 0; state < SN_ENTRY_STATES && status == SEEN_OK; state++) {
        status = backend->ops->list(backend, state, &(sn_cursor){0}, &rows);
        sn_rows_truncate(&rows, 0);
    }
    sn_rows_free(&rows);
    return status;
}

seen_status sn_queue_doctor(sn_backend *backend, bool repair, const sn_reporter *reporter) {
    seen_queue_info info = {0};
    seen_status status = repair ? backend->ops->repair(backend, reporter) : SEEN_OK;
    status = status == SEEN_OK ? backend->ops->count(backend, &info) : status;
    status = status == SEEN_OK ? read_first_entries(backend) : status;
    SN_TRY(status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_MEMORY ? status : SEEN_OK);
    if (status == SEEN_OK) {
        report_counts(backend, &info, reporter);
    } else {
        bool is_broken = status == SEEN_ERR_FORMAT || status == SEEN_ERR_LOST;
        sn_report(reporter, is_broken ? SEEN_BROKEN : SEEN_RISK, "queue", "%s", seen_last_error());
    }
    return SEEN_OK;
}

/* ---- Copying ---- */

static seen_status copy_state(sn_backend *from, sn_backend *to, sn_entry_state state,
                              sn_rows *rows) {
    size_t bytes = 0;
    for (sn_cursor cursor = {0}; !cursor.is_at_end;) {
        size_t known = rows->count;
        SN_TRY(from->ops->list(from, state, &cursor, rows));
        for (; known < rows->count; known++) {
            bytes += sn_entry_size(&rows->rows[known].entry);
        }
        if (bytes < COPIED_AT_ONCE && !cursor.is_at_end) {
            continue;
        }
        bytes = 0;
        for (size_t at = 0; at < rows->count; at += SN_QUEUE_BATCH) {
            SN_TRY(to->ops->put(to, rows->rows + at, sn_min(rows->count - at, SN_QUEUE_BATCH)));
        }
        sn_rows_truncate(rows, 0);
    }
    return SEEN_OK;
}

/* Workers may be using the queue meanwhile. An entry may become unrecorded, and then an item of the
 * filter, which the caller copies last. So an entry that moves on is still found. */
static seen_status copy_all(sn_backend *from, sn_backend *to, sn_rows *rows) {
    seen_queue_info totals = {0};
    SN_TRY(from->ops->count(from, &totals));
    if (!from->exists) {
        return SEEN_OK;
    }
    seen_terms policy = sn_backend_policy(from);
    SN_TRY(to->ops->set_policy(to, &policy));
    SN_TRY(to->ops->put_totals(to, &totals));
    SN_TRY(copy_state(from, to, SN_EVERY_STATE, rows));
    return copy_state(from, to, SN_UNRECORDED, rows);
}

seen_status sn_queue_copy(sn_backend *from, const sn_stored *to) {
    sn_backend *copy;
    SN_TRY(sn_backend_new(to, &copy));
    sn_rows rows = {0};
    seen_status status = copy_all(from, copy, &rows);
    sn_rows_free(&rows);
    copy->ops->close(copy);
    return status;
}

void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which) {
    if (location->place->address.kind == SN_ADDRESS_FILE) {
        sn_database_sweep(location, id, which);
    }
}
