/* Walks through the entries that a user has chosen, a page at a time. No call of the backend is
 * under way while a page is used, so a slow callback holds up no worker. */
#include "queue/choose.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/infohash.h"
#include "util/error.h"

/* Gets each page of chosen rows. It may take rows out of the list. */
typedef seen_status (*page_fn)(sn_queue *queue, sn_rows *page, void *context);

static seen_status cancelled(void) {
    return sn_fail(SEEN_ERR_CANCELLED, "cancelled");
}

static seen_item item_of(const sn_row *row) {
    seen_item item;
    (void)sn_body_decode(row->entry.kept[0].body, &item, &(seen_item){0});
    return item;
}

/* ---- Walking ---- */

/* Keeps the rows for which `keep` has a nonzero byte, in their order. */
static void keep_rows(sn_rows *rows, const uint8_t *keep) {
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (keep[i]) {
            sn_row other = rows->rows[kept];
            rows->rows[kept++] = rows->rows[i];
            rows->rows[i] = other;
        }
    }
    sn_rows_truncate(rows, kept);
}

/* Keeps the rows that are in one of `states`, passes them on, and empties the list. */
static seen_status pass_on(sn_queue *queue, sn_rows *rows, uint32_t states, page_fn each_page,
                           void *context) {
    uint8_t *keep = malloc(rows->count + 1);
    if (keep == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < rows->count; i++) {
        keep[i] = (rows->rows[i].public_state & states) != 0;
    }
    keep_rows(rows, keep);
    free(keep);
    seen_status status = rows->count > 0 ? each_page(queue, rows, context) : SEEN_OK;
    sn_rows_truncate(rows, 0);
    return status;
}

/* An entry whose time has come counts as waiting before any take has moved it. */
static seen_status walk_states(sn_queue *queue, uint32_t states, sn_rows *rows, page_fn each_page,
                               void *context) {
    static const uint32_t public_states[SN_ENTRY_STATES] = {
        [SN_WAITING] = SEEN_WAITING,
        [SN_DELAYED] = SEEN_WAITING | SEEN_DELAYED,
        [SN_RUNNING] = SEEN_WAITING | SEEN_RUNNING,
        [SN_SUSPECTED] = SEEN_WAITING | SEEN_DELAYED,
        [SN_GIVEN_UP] = SEEN_GIVEN_UP,
        [SN_UNRECORDED] = SEEN_UNRECORDED};
    for (sn_entry_state state = 0; state < SN_ENTRY_STATES; state++) {
        sn_cursor cursor = {.is_at_end = (public_states[state] & states) == 0};
        while (!cursor.is_at_end) {
            SN_TRY(queue->backend->ops->list(queue->backend, state, &cursor, rows));
            SN_TRY(pass_on(queue, rows, states, each_page, context));
        }
    }
    return SEEN_OK;
}

static seen_status refuse_item(const seen_item *item, size_t index) {
    const char *reason = sn_infohash_parse(item->data, item->size, (uint8_t[SN_INFOHASH_SIZE]){0});
    return sn_fail(SEEN_ERR_ARGUMENT, "the item at index %zu is refused: %s", index,
                   reason != NULL ? reason : "it is not of the filter's type");
}

/* Every item is checked first, so that a bad one leaves all entries as they are. */
static seen_status walk_items(sn_queue *queue, sn_choice choice, sn_rows *rows, page_fn each_page,
                              void *context) {
    enum {
        PAGE = 128
    };
    sn_change changes[PAGE];
    seen_answer ignored;
    for (size_t i = 0; i < choice.count; i++) {
        if (!sn_queue_name_item(queue, &choice.items[i], &ignored, changes)) {
            return refuse_item(&choice.items[i], i);
        }
    }
    for (size_t at = 0; at < choice.count; at += PAGE) {
        size_t count = sn_min(choice.count - at, PAGE);
        for (size_t i = 0; i < count; i++) {
            (void)sn_queue_name_item(queue, &choice.items[at + i], &ignored, &changes[i]);
        }
        SN_TRY(queue->backend->ops->find(queue->backend, changes, count, rows));
        SN_TRY(pass_on(queue, rows, choice.states, each_page, context));
    }
    return SEEN_OK;
}

static seen_status walk(sn_queue *queue, sn_choice choice, page_fn each_page, void *context) {
    sn_rows rows = {0};
    seen_status status = choice.items != NULL
                             ? walk_items(queue, choice, &rows, each_page, context)
                             : walk_states(queue, choice.states, &rows, each_page, context);
    sn_rows_free(&rows);
    /* The queue of a lost filter must not look like an empty queue. */
    return status == SEEN_OK ? sn_set_probe(queue->set) : status;
}

/* Takes out the given-up entries whose items have been added to the filter since, as by `seen add`,
 * which knows nothing of the queue. */
static seen_status leave_out_seen(sn_queue *queue, sn_rows *page) {
    size_t count = page->count;
    size_t given_up = 0;
    for (size_t i = 0; i < count; i++) {
        given_up += page->rows[i].entry.state == SN_GIVEN_UP;
    }
    if (given_up == 0) {
        return SEEN_OK;
    }
    seen_item *items = calloc(count, sizeof *items + sizeof(seen_answer));
    if (items == NULL) {
        return sn_out_of_memory();
    }
    seen_answer *answers = (seen_answer *)(items + count);
    for (size_t i = 0; i < count; i++) {
        items[i] = item_of(&page->rows[i]);
    }
    seen_status status = sn_queue_ask_filter(queue, SEEN_VERB_CHECK, items, count, answers);
    for (size_t i = 0; i < count; i++) {
        const sn_entry *entry = &page->rows[i].entry;
        answers[i] = answers[i] != SEEN_OLD || entry->state != SN_GIVEN_UP || entry->forced;
    }
    keep_rows(page, answers);
    free(items);
    return status;
}

/* ---- Listing ---- */

typedef struct entry_callback {
    seen_entry_fn each_entry;
    void *context;
} entry_callback;

static seen_status show_entries(sn_queue *queue, sn_rows *page, void *context) {
    const entry_callback *callback = context;
    SN_TRY(leave_out_seen(queue, page));
    for (size_t row = 0; row < page->count; row++) {
        const sn_entry *entry = &page->rows[row].entry;
        seen_item payloads[SN_KEPT_SIGHTINGS];
        for (size_t i = 0; i < entry->kept_count; i++) {
            (void)sn_body_decode(entry->kept[i].body, &(seen_item){0}, &payloads[i]);
        }
        char reason[SN_MAX_REASON + 1] = {0};
        seen_entry shown = {.item = item_of(&page->rows[row]),
                            .payloads = payloads,
                            .payload_count = entry->kept_count,
                            .reason = memcpy(reason, entry->reason.data, entry->reason.size),
                            .time_ms = entry->time / 1000,
                            .state = page->rows[row].public_state,
                            .attempts = entry->attempts,
                            .sightings = entry->sightings,
                            .priority = entry->priority};
        if (callback->each_entry(callback->context, &shown) != 0) {
            return cancelled();
        }
    }
    return SEEN_OK;
}

seen_status sn_queue_list(sn_queue *queue, sn_choice choice, seen_entry_fn each_entry,
                          void *context) {
    return walk(queue, choice, show_entries, &(entry_callback){each_entry, context});
}

/* ---- Retrying and removing ---- */

typedef struct bulk_change {
    sn_action action;
    uint32_t states;
    uint64_t changed;
} bulk_change;

/* The backend looks at each entry's state again, since a worker may have changed it. */
static seen_status change_page(sn_queue *queue, sn_rows *page, void *context) {
    bulk_change *bulk = context;
    SN_TRY(bulk->action == SN_RETRY_NOW ? leave_out_seen(queue, page) : SEEN_OK);
    size_t count = page->count;
    sn_change *changes = calloc(count + 1, sizeof *changes + sizeof(seen_answer));
    if (changes == NULL) {
        return sn_out_of_memory();
    }
    seen_answer *answers = (seen_answer *)(changes + count);
    for (size_t i = 0; i < count; i++) {
        changes[i] = (sn_change){.hash = page->rows[i].hash, .answer = &answers[i]};
    }
    seen_status status = SEEN_OK;
    for (size_t at = 0; at < count && status == SEEN_OK; at += SN_QUEUE_BATCH) {
        sn_changes batch = {bulk->action, &(seen_terms){0}, bulk->states, changes + at,
                            sn_min(count - at, SN_QUEUE_BATCH)};
        status = queue->backend->ops->apply(queue->backend, &batch);
    }
    for (size_t i = 0; i < count; i++) {
        bulk->changed += answers[i] == SEEN_YOURS;
    }
    free(changes);
    return status;
}

seen_status sn_queue_change_chosen(sn_queue *queue, sn_action action, sn_choice choice,
                                   uint64_t *changed) {
    if (action == SN_RETRY_NOW) {
        choice.states &= SEEN_DELAYED | SEEN_GIVEN_UP;
    }
    bulk_change bulk = {action, choice.states, 0};
    seen_status status = walk(queue, choice, change_page, &bulk);
    *changed += bulk.changed;
    return status;
}

/* ---- The last entries that were given up ---- */

static int latest_first(const void *a, const void *b) {
    uint64_t first = ((const sn_row *)a)->entry.time;
    uint64_t second = ((const sn_row *)b)->entry.time;
    return (first < second) - (first > second);
}

static void keep_latest(sn_rows *rows) {
    if (rows->count > 0) {
        qsort(rows->rows, rows->count, sizeof *rows->rows, latest_first);
    }
    sn_rows_truncate(rows, SN_LISTED_GIVEN_UP);
}

/* Moves the page's rows to the list that is the context, which has room for twice as many as are
 * listed. */
static seen_status collect(sn_queue *queue, sn_rows *page, void *context) {
    sn_rows *latest = context;
    SN_TRY(leave_out_seen(queue, page));
    while (page->count > 0) {
        if (latest->count == latest->capacity) {
            keep_latest(latest);
        }
        latest->rows[latest->count++] = page->rows[--page->count];
    }
    return SEEN_OK;
}

seen_status sn_queue_list_given_up(sn_queue *queue, seen_page_fn each_page, void *context) {
    sn_rows latest = {.capacity = (size_t)2 * SN_LISTED_GIVEN_UP};
    latest.rows = malloc(latest.capacity * sizeof *latest.rows);
    seen_item *payloads = malloc(SN_LISTED_GIVEN_UP * sizeof *payloads);
    seen_status status = latest.rows != NULL && payloads != NULL
                             ? walk(queue, (sn_choice){.states = SEEN_GIVEN_UP}, collect, &latest)
                             : sn_out_of_memory();
    if (status == SEEN_OK && latest.count > 0) {
        keep_latest(&latest);
        for (size_t i = 0; i < latest.count; i++) {
            (void)sn_body_decode(latest.rows[i].entry.kept[0].body, &(seen_item){0},
                                 &payloads[latest.count - 1 - i]);
        }
        status = each_page(context, payloads, latest.count) != 0 ? cancelled() : SEEN_OK;
    }
    free(payloads);
    sn_rows_free(&latest);
    return status;
}
