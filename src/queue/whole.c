/* Describes, examines, copies and deletes a queue as a whole, through its backend's rows and
 * counts. */
#include "queue/whole.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/entry.h"
#include "queue/queue.h"
#include "queue/rows.h"
#include "queue/sqlite/database.h"
#include "util/error.h"

/* Passes the payloads of the given-up rows to `each_page`, as one page. A body that does not decode
 * is left out. */
static seen_status show_payloads(const sn_rows *given_up, seen_page_fn each_page, void *context) {
    seen_item *payloads = calloc(given_up->count + 1, sizeof *payloads);
    if (payloads == NULL) {
        return sn_out_of_memory();
    }
    size_t count = 0;
    for (const sn_row *row = given_up->rows; row != given_up->rows + given_up->count; row++) {
        count += row->kind == SN_ROW_GIVEN_UP &&
                 sn_body_decode(row->bytes, &(seen_item){0}, &payloads[count]);
    }
    bool cancelled = count > 0 && each_page(context, payloads, count) != 0;
    free(payloads);
    return cancelled ? sn_fail(SEEN_ERR_CANCELLED, "cancelled") : SEEN_OK;
}

seen_status sn_queue_inspect(sn_backend *backend, seen_queue_info *info, seen_page_fn each_page,
                             void *context) {
    SN_TRY(backend->ops->count(backend, info, NULL));
    if (each_page == NULL || info->given_up == 0) {
        return SEEN_OK;
    }
    sn_rows given_up = {0};
    seen_status status = sn_list_given_up(backend, &given_up);
    status = status == SEEN_OK ? show_payloads(&given_up, each_page, context) : status;
    sn_rows_free(&given_up);
    return status;
}

seen_status sn_queue_doctor(sn_backend *backend, const sn_reporter *reporter) {
    seen_queue_info info = {0};
    uint64_t bytes = 0;
    seen_status status = backend->ops->count(backend, &info, &bytes);
    SN_TRY(status == SEEN_ERR_UNAVAILABLE || status == SEEN_ERR_MEMORY ? status : SEEN_OK);
    uint64_t entries = info.waiting + info.delayed + info.running;
    if (status != SEEN_OK) {
        sn_report(reporter, status == SEEN_ERR_FORMAT ? SEEN_BROKEN : SEEN_RISK, "queue", "%s",
                  seen_last_error());
    } else if (bytes > 0) {
        sn_report(reporter, SEEN_FINE, "queue",
                  "its queue has %" PRIu64 " entries, and takes about %.1f MiB", entries,
                  (double)bytes / (1 << 20));
    } else if (entries > 0) {
        sn_report(reporter, SEEN_FINE, "queue",
                  "its queue has %" PRIu64 " entries, whose memory needs MEMORY USAGE to tell",
                  entries);
    }
    if (info.unrecorded > 0) {
        sn_report(reporter, SEEN_RISK, "queue",
                  "%" PRIu64 " items are done, but the filter had no room for them: make room, and "
                  "the next worker records them",
                  info.unrecorded);
    }
    return SEEN_OK;
}

/* A copy under way: its destination, and the rows that are yet to be written there. */
typedef struct queue_copy {
    sn_backend *to;
    sn_rows rows;
} queue_copy;

/* Writes the collected rows to the destination, and empties the list. */
static seen_status flush_rows(queue_copy *copy) {
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < copy->rows.count && status == SEEN_OK; done += SN_QUEUE_BATCH) {
        status = copy->to->ops->put(copy->to, copy->rows.rows + done,
                                    sn_min(copy->rows.count - done, SN_QUEUE_BATCH));
    }
    sn_rows_free(&copy->rows);
    return status;
}

/* An sn_row_fn, which collects the row, and writes the rows once they fill a batch. */
static seen_status copy_row(void *context, const sn_row *row) {
    queue_copy *copy = context;
    SN_TRY(sn_rows_append(&copy->rows, row));
    return copy->rows.count == SN_QUEUE_BATCH ? flush_rows(copy) : SEEN_OK;
}

/* Workers may be using the queue meanwhile. So this lists the kinds of rows in the order in which
 * an entry can pass through them, and the caller copies the filter's bits last. An entry that moves
 * on is then still found. */
static seen_status copy_all_rows(sn_backend *from, queue_copy *copy) {
    SN_TRY(from->ops->list(from, SN_ROW_DUE, true, copy_row, copy));
    SN_TRY(from->ops->list(from, SN_ROW_PARKED, true, copy_row, copy));
    SN_TRY(flush_rows(copy));
    SN_TRY(sn_list_given_up(from, &copy->rows));
    return flush_rows(copy);
}

seen_status sn_queue_copy(sn_backend *from, const sn_location *to, uint64_t id) {
    queue_copy copy = {0};
    SN_TRY(sn_backend_new(to, id, &copy.to));
    seen_status status = copy_all_rows(from, &copy);
    sn_rows_free(&copy.rows);
    copy.to->ops->close(copy.to);
    return status;
}

void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which) {
    if (location->place->address.kind == SN_ADDRESS_FILE) {
        sn_database_sweep(location, id, which);
    }
}
