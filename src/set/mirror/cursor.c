#include "set/mirror/cursor.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

/* One call's progress. */
typedef struct errand {
    const sn_entry *entry;
    uint64_t first_tag; /* those of its copies follow this one */
    bool on_its_way;    /* a copy is known to be in this segment */
    bool travelled;
    bool finished;
} errand;

static void give_up_strays(sn_cursor *cursor) {
    cursor->unsettled |= cursor->stray != 0;
    cursor->stray = 0;
}

seen_status sn_cursor_place(sn_cursor *cursor, bool at_start) {
    SN_TRY(cursor->store->ops->read_marks(cursor->store, &cursor->marks));
    const uint64_t *at = cursor->marks.at;
    cursor->segment = at_start ? at[SN_LOG_START] : sn_max(at[SN_LOG_MADE], 1) - 1;
    cursor->offset = cursor->closed_at = 0;
    cursor->gap = SN_NO_GAP;
    cursor->moved = false;
    cursor->writer = ++cursor->last_tag;
    give_up_strays(cursor);
    return SEEN_OK;
}

static bool is_closed(const sn_cursor *cursor) {
    return cursor->offset >= cursor->size;
}

static seen_status travel(sn_cursor *cursor, sn_trip *trip) {
    uint64_t now = sn_steady_ms();
    trip->bytes = cursor->bytes;
    trip->confirm = cursor->writable;
    trip->has_marks |=
        cursor->marks_asked_at == 0 || now >= cursor->marks_asked_at + SN_STALENESS_MS / 2;
    seen_status status = cursor->store->ops->log->trip(cursor->store, trip);
    cursor->doubt |= trip->sent;
    if (status == SEEN_OK && trip->moved) {
        cursor->moved = true;
        cursor->marks_asked_at = 0;
    }
    if (status == SEEN_OK && trip->has_marks) {
        cursor->marks = trip->marks;
        cursor->marks_asked_at = now;
    }
    return status;
}

/* A write to a missing segment leaves a stub. After a rollback it might be a segment again. */
static void remove_stub(const sn_cursor *cursor, uint64_t segment) {
    sn_failure failure = {0};
    sn_failure_keep(&failure, SEEN_ERR_LOST);
    if (cursor->writable) {
        sn_epoch_guard_begin(cursor->marks.epoch);
        (void)cursor->store->ops->log->remove(cursor->store, segment, segment + 1);
        (void)sn_epoch_guard_end();
    }
    (void)sn_failure_restore(&failure);
}

static seen_status begin_segment(sn_cursor *cursor, uint64_t number) {
    sn_segment_header header = {number, cursor->reader->segment_size(cursor), cursor->state,
                                ++cursor->last_tag};
    uint8_t bytes[SN_SEGMENT_HEADER_SIZE];
    sn_segment_header_encode(&header, bytes);
    return cursor->store->ops->log->begin(cursor->store, number, bytes, sizeof bytes);
}

/* Sets the gap if the marks leave the segment out, and fails if they do not and it is not there.
 * It looks twice, as the segment may be begun between a trip's two reads. */
static seen_status read_header(sn_cursor *cursor, uint64_t number, sn_segment_header *header) {
    for (int misses = 0; misses < 2; misses++) {
        sn_trip trip = {.segment = number, .size = SN_SEGMENT_HEADER_SIZE, .has_marks = true};
        SN_TRY(travel(cursor, &trip));
        bool sound =
            sn_segment_header_decode(trip.bytes, trip.size, header) && header->number == number;
        if (number < trip.marks.at[SN_LOG_START] || number >= trip.marks.at[SN_LOG_MADE]) {
            cursor->gap = number < trip.marks.at[SN_LOG_START] ? SN_BEHIND : SN_ROLLED_BACK;
            if (trip.size > 0 && (!sound || cursor->gap == SN_BEHIND)) {
                remove_stub(cursor, number);
            }
        }
        if (sound || cursor->gap != SN_NO_GAP) {
            return SEEN_OK;
        }
    }
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost data: segment %" PRIu64
                   " of its log is missing; restore a backup, or see `seen doctor`",
                   cursor->store->location->display, number);
}

static seen_status enter(sn_cursor *cursor, const sn_segment_header *header) {
    SN_TRY(cursor->reader->reach_layer(cursor, header->state.layer));
    cursor->segment = header->number;
    cursor->size = header->size;
    cursor->offset = SN_SEGMENT_HEADER_SIZE;
    cursor->tag = header->tag;
    cursor->state = header->state;
    return SEEN_OK;
}

/* A writer begins the log before it does anything else, so the chain stands still until then. */
static seen_status enter_first(sn_cursor *cursor, errand *task) {
    sn_segment_header header;
    SN_TRY(read_header(cursor, cursor->segment, &header));
    if (cursor->moved) {
        cursor->gap = SN_BEHIND; /* it has no tag by which to know this log */
        return SEEN_OK;
    }
    if (cursor->marks.at[SN_LOG_MADE] == 0 && cursor->segment == 0) {
        cursor->gap = SN_NO_GAP;
        cursor->state = (sn_log_state){.layer = sn_max(cursor->marks.at[SN_MADE], 1) - 1};
        task->finished = !cursor->writable;
        return cursor->writable ? begin_segment(cursor, 0)
                                : cursor->reader->reach_layer(cursor, cursor->state.layer);
    }
    if (cursor->gap != SN_NO_GAP) {
        cursor->gap = SN_BEHIND; /* it has read nothing to lose */
        return SEEN_OK;
    }
    return enter(cursor, &header);
}

/* Another server must first show that it has the end of this segment. */
static seen_status enter_next(sn_cursor *cursor, errand *task) {
    if (cursor->marks.at[SN_LOG_MADE] <= cursor->segment + 1) {
        task->finished = task->entry == NULL || cursor->met;
        return task->finished ? SEEN_OK : begin_segment(cursor, cursor->segment + 1);
    }
    sn_segment_header header;
    SN_TRY(read_header(cursor, cursor->segment + 1, &header));
    if (cursor->moved && cursor->gap == SN_ROLLED_BACK) {
        cursor->gap = SN_NO_GAP;
    }
    return cursor->moved || cursor->gap != SN_NO_GAP ? SEEN_OK : enter(cursor, &header);
}

/* For a trip that did not find the cursor's tag: its record went to something else than the
 * cursor's segment, and not to that just before it was deleted. */
static bool went_elsewhere(const sn_cursor *cursor, const sn_trip *trip) {
    if (trip->length == 0) {
        return false;
    }
    uint64_t end = trip->length - trip->from;
    return trip->length < cursor->offset + trip->record_size ||
           (end <= trip->size &&
            sn_get(trip->bytes + end - SN_TAG_SIZE, SN_TAG_SIZE) == cursor->last_tag);
}

static bool has_made_stub(const sn_trip *trip) {
    return trip->length != 0 && trip->length == trip->record_size;
}

/* `doubted` is the doubt before the trip. One that a rollback leaves is real, since another
 * mirror may have read the entry, and put its items back. */
static seen_status explain_gap(sn_cursor *cursor, const sn_trip *trip, bool doubted) {
    bool made_stub = has_made_stub(trip);
    bool elsewhere = went_elsewhere(cursor, trip);
    sn_segment_header header;
    seen_status status = read_header(cursor, cursor->segment, &header);
    if (status == SEEN_ERR_LOST && made_stub) {
        remove_stub(cursor, cursor->segment);
    }
    if (made_stub || (elsewhere && cursor->gap == SN_BEHIND)) {
        cursor->doubt = doubted;
    }
    SN_TRY(status);
    cursor->gap = cursor->gap == SN_NO_GAP ? SN_ROLLED_BACK : cursor->gap;
    return SEEN_OK;
}

static seen_status take_entries(sn_cursor *cursor, const errand *task, const sn_trip *trip) {
    for (size_t at = SN_TAG_SIZE; at < trip->size && !is_closed(cursor);) {
        sn_entry entry;
        size_t size = sn_entry_decode(trip->bytes + at, trip->size - at, cursor->hashes, &entry);
        if (size == 0 && trip->size == SN_READ_SIZE) {
            break;
        }
        if (size == 0 || size == SIZE_MAX) {
            return sn_store_damaged(cursor->store, "a record of its log does not decode");
        }
        bool own = entry.writer == cursor->writer;
        bool awaited = own && !cursor->met &&
                       entry.tag - task->first_tag - 1 < cursor->last_tag - task->first_tag;
        SN_TRY(cursor->reader->take(cursor, &entry, awaited));
        sn_log_state_advance(&cursor->state, &entry);
        at += size;
        cursor->offset += size;
        cursor->tag = entry.tag;
        cursor->met |= awaited;
        /* A record whose reply was lost may still be on its way, but not past a segment's end. */
        cursor->doubt &= !cursor->met && !is_closed(cursor);
        cursor->stray = entry.tag == cursor->stray || is_closed(cursor) ? 0 : cursor->stray;
        if (own && is_closed(cursor)) {
            cursor->closed = cursor->segment;
            cursor->closed_at = cursor->offset;
        }
    }
    return SEEN_OK;
}

/* A switch to a layer that a rollback has taken would stop every reader. So it is sent only just
 * after a trip whose marks have that layer. */
static bool is_switch(const errand *task) {
    return task->entry != NULL && task->entry->kind == SN_ENTRY_SWITCH;
}

/* A copy that was lost, or that came after its segment's end, is sent again. The first one that
 * counts decides, and a later one finds nothing left to win. */
static seen_status step(sn_cursor *cursor, errand *task) {
    bool was_closed = is_closed(cursor);
    sn_trip trip = {.segment = cursor->segment,
                    .from = cursor->offset - SN_TAG_SIZE,
                    .size = was_closed ? SN_TAG_SIZE : SN_READ_SIZE,
                    .has_marks = was_closed || is_switch(task)};
    if (is_switch(task) && task->travelled && task->entry->layer >= cursor->marks.at[SN_MADE]) {
        task->entry = NULL;
    }
    if (task->entry != NULL && !cursor->met && !was_closed && !task->on_its_way &&
        (task->travelled || !is_switch(task))) {
        sn_entry copy = *task->entry;
        copy.writer = cursor->writer;
        copy.tag = ++cursor->last_tag;
        sn_entry_encode(&copy, cursor->record);
        trip.record = cursor->record;
        trip.record_size = sn_entry_size(copy.count);
    }
    bool doubted = cursor->doubt;
    seen_status status = travel(cursor, &trip);
    SN_TRY(status == SEEN_ERR_LOST && has_made_stub(&trip) ? SEEN_OK : status);
    if (status != SEEN_OK || trip.size < SN_TAG_SIZE ||
        sn_get(trip.bytes, SN_TAG_SIZE) != cursor->tag) {
        return explain_gap(cursor, &trip, doubted);
    }
    cursor->moved = false;
    task->travelled = true;
    if (was_closed) {
        return enter_next(cursor, task);
    }
    SN_TRY(take_entries(cursor, task, &trip));
    bool at_end = trip.size < SN_READ_SIZE || is_closed(cursor);
    task->on_its_way = (task->on_its_way || trip.sent) && !at_end;
    task->finished = at_end && !is_closed(cursor) && (task->entry == NULL || cursor->met) &&
                     (trip.has_marks || !trip.moved);
    return SEEN_OK;
}

static seen_status follow(sn_cursor *cursor, const sn_entry *entry) {
    errand task = {.entry = entry, .first_tag = cursor->last_tag};
    uint64_t deadline = sn_steady_ms() + cursor->store->location->place->timeout_ms;
    int losses = 0;
    for (int steps = 0; !task.finished && cursor->gap == SN_NO_GAP; steps++) {
        if (steps >= 64 && sn_steady_ms() > deadline) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s grows faster than it can be read",
                           cursor->store->location->display);
        }
        seen_status status = cursor->offset == 0 ? enter_first(cursor, &task) : step(cursor, &task);
        /* An entry's layer may have been rolled back since it was read, which a step then finds. */
        SN_TRY(status == SEEN_ERR_LOST && losses++ == 0 ? SEEN_OK : status);
    }
    return SEEN_OK;
}

seen_status sn_cursor_follow(sn_cursor *cursor, const sn_entry *entry) {
    cursor->met = cursor->doubt = false;
    seen_status status = follow(cursor, entry);
    if (cursor->doubt && entry != NULL && entry->count > 0) {
        cursor->stray = cursor->stray == 0 ? cursor->last_tag : SN_STRAYS;
    }
    if (cursor->gap != SN_NO_GAP) {
        give_up_strays(cursor);
    }
    return status;
}

seen_status sn_cursor_skip(sn_cursor *cursor) {
    uint64_t next = cursor->segment + 1 + (cursor->offset != 0 && is_closed(cursor));
    if (next >= cursor->marks.at[SN_LOG_MADE]) {
        cursor->state.layer = sn_max(cursor->state.layer, cursor->marks.at[SN_MADE] - 1);
        SN_TRY(begin_segment(cursor, next));
    }
    cursor->segment = next;
    cursor->moved = false;
    cursor->offset = 0;
    return SEEN_OK;
}
