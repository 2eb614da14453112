#include "queue/whole.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "queue/entry.h"
#include "queue/queue.h"
#include "queue/rows.h"
#include "queue/sqlite/database.h"
#include "util/error.h"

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

seen_status sn_queue_inspect(sn_shelf *shelf, seen_queue_info *info, seen_page_fn each_page,
                             void *context) {
    SN_TRY(shelf->ops->count(shelf, info, NULL));
    if (each_page == NULL || info->given_up == 0) {
        return SEEN_OK;
    }
    sn_rows given_up = {0};
    seen_status status = sn_list_given_up(shelf, &given_up);
    status = status == SEEN_OK ? show_payloads(&given_up, each_page, context) : status;
    sn_rows_free(&given_up);
    return status;
}

seen_status sn_queue_doctor(sn_shelf *shelf, const sn_reporter *reporter) {
    seen_queue_info info = {0};
    uint64_t bytes = 0;
    seen_status status = shelf->ops->count(shelf, &info, &bytes);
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

typedef struct move {
    sn_shelf *to;
    sn_rows rows;
} move;

static seen_status put_kept(move *work) {
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < work->rows.count && status == SEEN_OK; done += SN_SHELF_BATCH) {
        status = work->to->ops->put(work->to, work->rows.rows + done,
                                    sn_min(work->rows.count - done, SN_SHELF_BATCH));
    }
    sn_rows_free(&work->rows);
    return status;
}

static seen_status move_row(void *context, const sn_row *row) {
    move *work = context;
    SN_TRY(sn_rows_keep(&work->rows, row));
    return work->rows.count == SN_SHELF_BATCH ? put_kept(work) : SEEN_OK;
}

/* In the order in which an entry moves on, with the filter's bits last, so that none is missed. */
static seen_status move_all(sn_shelf *from, move *work) {
    SN_TRY(from->ops->list(from, SN_ROW_DUE, true, move_row, work));
    SN_TRY(from->ops->list(from, SN_ROW_PARKED, true, move_row, work));
    SN_TRY(put_kept(work));
    SN_TRY(sn_list_given_up(from, &work->rows));
    return put_kept(work);
}

seen_status sn_queue_copy(sn_shelf *from, const sn_location *to, uint64_t id) {
    move work = {0};
    SN_TRY(sn_shelf_new(to, id, &work.to));
    seen_status status = move_all(from, &work);
    sn_rows_free(&work.rows);
    work.to->ops->close(work.to);
    return status;
}

void sn_queue_sweep(const sn_location *location, uint64_t id, sn_sweep which) {
    if (location->place->address.kind == SN_ADDRESS_FILE) {
        sn_database_sweep(location, id, which);
    }
}
