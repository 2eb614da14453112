/* Appends to the log and reads it, one round trip at a time; see cursor.h.
 *
 * A record may be lost with its connection, or arrive after its segment has been closed, where
 * readers ignore it. So the cursor sends *copies* of the record, each with a new tag, until it
 * reads a copy back. The first copy that takes effect decides, and a later copy finds nothing left
 * to win.
 *
 * An append to a segment that is missing makes a *stub*: a key with records but no header. */
#include "set/mirror/cursor.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

/* The progress of one call of sn_cursor_follow. */
typedef struct follow_request {
    const sn_log_record *record; /* to append, or NULL */
    uint64_t tag_before;   /* the tags of the record's copies count up from just after this tag */
    bool copy_in_segment;  /* a copy was sent to this segment, and the reads may yet reach it */
    bool position_checked; /* a round trip of this call has found the cursor's tag */
    bool finished;
} follow_request;

/* Stops waiting for the adds that earlier calls left in doubt, and records that their outcome is
 * lost. */
static void give_up_doubtful_adds(sn_cursor *cursor) {
    cursor->outcome_lost |= cursor->doubtful_tag != 0;
    cursor->doubtful_tag = 0;
}

seen_status sn_cursor_seek(sn_cursor *cursor, bool at_start) {
    SN_TRY(cursor->store->ops->read_marks(cursor->store, &cursor->marks));
    const uint64_t *at = cursor->marks.at;
    cursor->segment = at_start ? at[SN_LOG_START] : sn_max(at[SN_LOG_MADE], 1) - 1;
    cursor->offset = cursor->closed_length = 0;
    cursor->gap = SN_NO_GAP;
    cursor->server_changed = false;
    cursor->writer = ++cursor->last_tag;
    give_up_doubtful_adds(cursor);
    return SEEN_OK;
}

/* Whether the cursor has read the last record of its segment. */
static bool is_closed(const sn_cursor *cursor) {
    return cursor->offset >= cursor->segment_size;
}

/* Makes the round trip, and keeps in the cursor what it tells of the server and the marks. The
 * marks are read at least twice in each SN_STALENESS_MS, which keeps a busy mirror fresh. */
static seen_status run_round_trip(sn_cursor *cursor, sn_log_round_trip *round_trip) {
    uint64_t now = sn_steady_ms();
    round_trip->bytes = cursor->bytes;
    round_trip->confirm = cursor->writable;
    round_trip->has_marks |=
        cursor->marks_asked_at == 0 || now >= cursor->marks_asked_at + SN_STALENESS_MS / 2;
    seen_status status = cursor->store->ops->log->round_trip(cursor->store, round_trip);
    cursor->in_doubt |= round_trip->sent;
    if (status == SEEN_OK && round_trip->server_changed) {
        cursor->server_changed = true;
        cursor->marks_asked_at = 0;
    }
    if (status == SEEN_OK && round_trip->has_marks) {
        cursor->marks = round_trip->marks;
        cursor->marks_asked_at = now;
    }
    return status;
}

/* Tries to delete a stub, whose number a real segment may need again after a rollback. This leaves
 * the last error as it was. */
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

/* Starts segment `number` with a header that has the cursor's state, unless another worker has
 * started it. */
static seen_status begin_segment(sn_cursor *cursor, uint64_t number) {
    sn_segment_header header = {number, cursor->reader->next_segment_size(cursor), cursor->state,
                                ++cursor->last_tag};
    uint8_t bytes[SN_SEGMENT_HEADER_SIZE];
    sn_segment_header_encode(&header, bytes);
    return cursor->store->ops->log->begin(cursor->store, number, bytes, sizeof bytes);
}

/* Reads a segment's header, and the marks. If the marks say that the segment is not part of the
 * log, this sets the cursor's gap. If they say that it is, but it has no valid header, this fails
 * with SEEN_ERR_LOST. It first looks a second time, since the segment may have been begun between
 * the read of the header and the read of the marks. */
static seen_status read_header(sn_cursor *cursor, uint64_t number, sn_segment_header *header) {
    for (int misses = 0; misses < 2; misses++) {
        sn_log_round_trip round_trip = {
            .segment = number, .size = SN_SEGMENT_HEADER_SIZE, .has_marks = true};
        SN_TRY(run_round_trip(cursor, &round_trip));
        bool sound = sn_segment_header_decode(round_trip.bytes, round_trip.size, header) &&
                     header->number == number;
        if (number < round_trip.marks.at[SN_LOG_START] ||
            number >= round_trip.marks.at[SN_LOG_MADE]) {
            cursor->gap = number < round_trip.marks.at[SN_LOG_START] ? SN_BEHIND : SN_ROLLED_BACK;
            if (round_trip.size > 0 && (!sound || cursor->gap == SN_BEHIND)) {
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

/* Moves the cursor to just after the header. */
static seen_status enter_segment(sn_cursor *cursor, const sn_segment_header *header) {
    SN_TRY(cursor->reader->reach_layer(cursor, header->state.layer));
    cursor->segment = header->number;
    cursor->segment_size = header->size;
    cursor->offset = SN_SEGMENT_HEADER_SIZE;
    cursor->tag = header->tag;
    cursor->state = header->state;
    return SEEN_OK;
}

/* Enters the segment that a seek or a skip has chosen. If the filter has no log yet, a writable
 * cursor begins segment 0. That segment can name the chain's last layer, since every writer begins
 * the log before it changes the chain. */
static seen_status enter_first_segment(sn_cursor *cursor, follow_request *request) {
    sn_segment_header header;
    SN_TRY(read_header(cursor, cursor->segment, &header));
    if (cursor->server_changed) {
        cursor->gap = SN_BEHIND; /* the cursor has no tag yet by which to recognise this log */
        return SEEN_OK;
    }
    if (cursor->marks.at[SN_LOG_MADE] == 0 && cursor->segment == 0) {
        cursor->gap = SN_NO_GAP;
        cursor->state = (sn_log_state){.layer = sn_max(cursor->marks.at[SN_MADE], 1) - 1};
        request->finished = !cursor->writable;
        return cursor->writable ? begin_segment(cursor, 0)
                                : cursor->reader->reach_layer(cursor, cursor->state.layer);
    }
    if (cursor->gap != SN_NO_GAP) {
        cursor->gap = SN_BEHIND; /* no rollback, since the cursor has read nothing yet */
        return SEEN_OK;
    }
    return enter_segment(cursor, &header);
}

/* Goes on from the end of a closed segment. If there is no next segment, this begins one only if it
 * still has a record to append. If the server may have changed, the cursor stays where it is, so
 * that the next step checks that the new server has the end of this segment. */
static seen_status enter_next_segment(sn_cursor *cursor, follow_request *request) {
    if (cursor->marks.at[SN_LOG_MADE] <= cursor->segment + 1) {
        request->finished = request->record == NULL || cursor->read_back;
        return request->finished ? SEEN_OK : begin_segment(cursor, cursor->segment + 1);
    }
    sn_segment_header header;
    SN_TRY(read_header(cursor, cursor->segment + 1, &header));
    if (cursor->server_changed && cursor->gap == SN_ROLLED_BACK) {
        cursor->gap = SN_NO_GAP;
    }
    return cursor->server_changed || cursor->gap != SN_NO_GAP ? SEEN_OK
                                                              : enter_segment(cursor, &header);
}

/* For a round trip that did not find the cursor's tag: whether its record surely went to a key that
 * was no longer the cursor's segment. Otherwise the record may have reached the segment just before
 * the segment was deleted. */
static bool missed_segment(const sn_cursor *cursor, const sn_log_round_trip *round_trip) {
    if (round_trip->length == 0) {
        return false;
    }
    uint64_t end = round_trip->length - round_trip->from;
    return round_trip->length < cursor->offset + round_trip->record_size ||
           (end <= round_trip->size &&
            sn_get(round_trip->bytes + end - SN_TAG_SIZE, SN_TAG_SIZE) == cursor->last_tag);
}

/* Whether the round trip's record is all that its key holds, so that the segment was missing. */
static bool has_made_stub(const sn_log_round_trip *round_trip) {
    return round_trip->length != 0 && round_trip->length == round_trip->record_size;
}

/* After a round trip that did not find the cursor's tag, finds out whether the cursor is behind or
 * the log was rolled back, and sets the gap.
 *
 * If the round trip's record surely missed the log, the doubt goes back to `was_in_doubt`, its
 * value before the round trip. But a record that a rollback took stays in doubt, since another
 * mirror may have read it and put its items back. */
static seen_status explain_gap(sn_cursor *cursor, const sn_log_round_trip *round_trip,
                               bool was_in_doubt) {
    bool made_stub = has_made_stub(round_trip);
    bool missed = missed_segment(cursor, round_trip);
    sn_segment_header header;
    seen_status status = read_header(cursor, cursor->segment, &header);
    if (status == SEEN_ERR_LOST && made_stub) {
        remove_stub(cursor, cursor->segment);
    }
    if (made_stub || (missed && cursor->gap == SN_BEHIND)) {
        cursor->in_doubt = was_in_doubt;
    }
    SN_TRY(status);
    cursor->gap = cursor->gap == SN_NO_GAP ? SN_ROLLED_BACK : cursor->gap;
    return SEEN_OK;
}

/* Passes the records that the round trip read to the reader, and moves the cursor past each. It
 * stops at the end of the segment, or before a record that a full read has cut short. */
static seen_status apply_records(sn_cursor *cursor, const follow_request *request,
                                 const sn_log_round_trip *round_trip) {
    for (size_t at = SN_TAG_SIZE; at < round_trip->size && !is_closed(cursor);) {
        sn_log_record record;
        size_t size = sn_log_record_decode(round_trip->bytes + at, round_trip->size - at,
                                           cursor->hashes, &record);
        if (size == 0 && round_trip->size == SN_READ_SIZE) {
            break;
        }
        if (size == 0 || size == SIZE_MAX) {
            return sn_store_damaged(cursor->store, "a record of its log does not decode");
        }
        bool own = record.writer == cursor->writer;
        /* Whether the tag is after `tag_before` and at most `last_tag`, even if they wrap. */
        bool awaited =
            own && !cursor->read_back &&
            record.tag - request->tag_before - 1 < cursor->last_tag - request->tag_before;
        SN_TRY(cursor->reader->apply_record(cursor, &record, awaited));
        sn_log_state_advance(&cursor->state, &record);
        at += size;
        cursor->offset += size;
        cursor->tag = record.tag;
        cursor->read_back |= awaited;
        /* A record whose reply was lost may still arrive, but has no effect once its segment is
         * closed. */
        cursor->in_doubt &= !cursor->read_back && !is_closed(cursor);
        cursor->doubtful_tag =
            record.tag == cursor->doubtful_tag || is_closed(cursor) ? 0 : cursor->doubtful_tag;
        if (own && is_closed(cursor)) {
            cursor->closed_segment = cursor->segment;
            cursor->closed_length = cursor->offset;
        }
    }
    return SEEN_OK;
}

/* Whether the record to append is a switch. */
static bool is_switch(const follow_request *request) {
    return request->record != NULL && request->record->kind == SN_RECORD_SWITCH;
}

/* Makes one round trip at the cursor's position. It appends a copy of the request's record if one
 * is needed, checks the cursor's tag, and then applies what it read or goes on to the next segment.
 *
 * A switch to a layer that a rollback has taken away would stop every reader. So a switch is sent
 * only just after a round trip whose marks have that layer, and is dropped if they lack it. */
static seen_status step(sn_cursor *cursor, follow_request *request) {
    bool was_closed = is_closed(cursor);
    sn_log_round_trip round_trip = {.segment = cursor->segment,
                                    .from = cursor->offset - SN_TAG_SIZE,
                                    .size = was_closed ? SN_TAG_SIZE : SN_READ_SIZE,
                                    .has_marks = was_closed || is_switch(request)};
    if (is_switch(request) && request->position_checked &&
        request->record->layer >= cursor->marks.at[SN_MADE]) {
        request->record = NULL;
    }
    if (request->record != NULL && !cursor->read_back && !was_closed && !request->copy_in_segment &&
        (request->position_checked || !is_switch(request))) {
        sn_log_record copy = *request->record;
        copy.writer = cursor->writer;
        copy.tag = ++cursor->last_tag;
        sn_log_record_encode(&copy, cursor->encoded);
        round_trip.record = cursor->encoded;
        round_trip.record_size = sn_log_record_size(copy.count);
    }
    bool was_in_doubt = cursor->in_doubt;
    seen_status status = run_round_trip(cursor, &round_trip);
    SN_TRY(status == SEEN_ERR_LOST && has_made_stub(&round_trip) ? SEEN_OK : status);
    if (status != SEEN_OK || round_trip.size < SN_TAG_SIZE ||
        sn_get(round_trip.bytes, SN_TAG_SIZE) != cursor->tag) {
        return explain_gap(cursor, &round_trip, was_in_doubt);
    }
    cursor->server_changed = false;
    request->position_checked = true;
    if (was_closed) {
        return enter_next_segment(cursor, request);
    }
    SN_TRY(apply_records(cursor, request, &round_trip));
    bool at_end = round_trip.size < SN_READ_SIZE || is_closed(cursor);
    request->copy_in_segment = (request->copy_in_segment || round_trip.sent) && !at_end;
    request->finished = at_end && !is_closed(cursor) &&
                        (request->record == NULL || cursor->read_back) &&
                        (round_trip.has_marks || !round_trip.server_changed);
    return SEEN_OK;
}

/* Takes steps until the request is finished or the cursor meets a gap. It fails if it has taken 64
 * steps and the place's time-out has passed. */
static seen_status follow(sn_cursor *cursor, const sn_log_record *record) {
    follow_request request = {.record = record, .tag_before = cursor->last_tag};
    uint64_t deadline = sn_steady_ms() + cursor->store->location->place->timeout_ms;
    int losses = 0;
    for (int steps = 0; !request.finished && cursor->gap == SN_NO_GAP; steps++) {
        if (steps >= 64 && sn_steady_ms() > deadline) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "the log of %s grows faster than it can be read",
                           cursor->store->location->display);
        }
        seen_status status =
            cursor->offset == 0 ? enter_first_segment(cursor, &request) : step(cursor, &request);
        /* A record's layer may seem lost because of a rollback since the record was read. One more
         * step finds that out. */
        SN_TRY(status == SEEN_ERR_LOST && losses++ == 0 ? SEEN_OK : status);
    }
    return SEEN_OK;
}

seen_status sn_cursor_follow(sn_cursor *cursor, const sn_log_record *record) {
    cursor->read_back = cursor->in_doubt = false;
    seen_status status = follow(cursor, record);
    if (cursor->in_doubt && record != NULL && record->count > 0) {
        cursor->doubtful_tag = cursor->doubtful_tag == 0 ? cursor->last_tag : SN_SEVERAL_TAGS;
    }
    if (cursor->gap != SN_NO_GAP) {
        give_up_doubtful_adds(cursor);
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
    cursor->server_changed = false;
    cursor->offset = 0;
    return SEEN_OK;
}
