/* A mirror reads a log that the input describes, and adds to it. Checksums would stop any
 * raw bytes at once, so the input is a list of steps, each a letter and a byte for each number:
 *
 *     H number size layer logged items tag     begins the next segment
 *     A layer surplus limit count tag          appends an add
 *     S layer tag, R layer shard tag           a switch, a reload
 *     X distance byte                          changes a byte, this far from the segment's end
 *     C size                                   cuts this many bytes off the segment
 *     D                                        moves the log's start on
 *
 * Any other byte is appended as it is. */
#include "fuzz.h"

#include "core/bytes.h"
#include "set/bloom/chain.h"
#include "set/bloom/lookup.h"
#include "set/mirror/store.h"

enum {
    SEGMENTS = 8,
    SPARE = 4, /* further segments, which the mirror may begin */
    SEGMENT_ROOM = 2 * SN_READ_SIZE,
    LAYERS = 3
};

static struct {
    const uint8_t *input, *input_end;
    const sn_store_ops *file_ops;
    uint64_t start, made;
    size_t sizes[SEGMENTS + SPARE];
} state;
static uint8_t segments[SEGMENTS + SPARE][SEGMENT_ROOM + 4 * SN_MAX_RECORD];

static void append(uint64_t segment, const uint8_t *bytes, size_t size) {
    assert(segment < SEGMENTS + SPARE && state.sizes[segment] + size <= sizeof *segments);
    memcpy(segments[segment] + state.sizes[segment], bytes, size);
    state.sizes[segment] += size;
}

/* ---- From the input to a log ---- */

/* Turns the next byte of the input into a number that is small, or else near a power of two. */
static uint64_t number(void) {
    uint8_t byte = state.input < state.input_end ? *state.input++ : 0;
    return byte < 127 ? byte : byte == 127 ? UINT64_MAX : (UINT64_C(1) << byte / 2 % 64) - byte % 2;
}

static void write_header(void) {
    sn_segment_header header = {.number = state.made + number()};
    header.size = SN_SEGMENT_HEADER_SIZE + number();
    header.state.layer = number();
    header.state.logged = number();
    header.state.items[header.state.layer % SN_MAX_LAYERS] = number();
    header.tag = number();
    uint8_t bytes[SN_SEGMENT_HEADER_SIZE];
    sn_segment_header_encode(&header, bytes);
    append(state.made++, bytes, sizeof bytes);
}

static void write_record(sn_log_record_kind kind) {
    static sn_hash hashes[SN_RECORD_ITEMS];
    static uint8_t bytes[SN_MAX_RECORD];
    sn_log_record record = {.kind = kind, .layer = number(), .hashes = hashes};
    record.surplus = record.shard = kind != SN_RECORD_SWITCH ? number() : 0;
    record.limit = kind == SN_RECORD_ADD ? number() : 0;
    record.count = kind == SN_RECORD_ADD ? (uint32_t)sn_min(number(), SN_RECORD_ITEMS) : 0;
    record.tag = number();
    for (uint64_t i = 0; i < record.count; i++) {
        hashes[i] = (sn_hash){.place = (record.tag + i) * 0x9e3779b97f4a7c15U, .bits = i};
    }
    sn_log_record_encode(&record, bytes);
    append(state.made - 1, bytes, sn_log_record_size(record.count));
}

/* Does the step that `letter` names; see the top of this file. */
static void take_step(uint8_t letter) {
    size_t *size = &state.sizes[state.made - 1];
    if (letter == 'H' && state.made < SEGMENTS) {
        write_header();
    } else if (letter == 'A' || letter == 'S' || letter == 'R') {
        write_record(letter == 'A'   ? SN_RECORD_ADD
                     : letter == 'S' ? SN_RECORD_SWITCH
                                     : SN_RECORD_RELOAD);
    } else if (letter == 'X' && *size > 0) {
        uint8_t *byte = &segments[state.made - 1][*size - 1 - number() % *size];
        *byte = (uint8_t)number();
    } else if (letter == 'C') {
        size_t cut = number();
        *size -= sn_min(*size, cut);
    } else if (letter == 'D') {
        state.start += state.start + 1 < state.made;
    } else {
        append(state.made - 1, &letter, 1);
    }
}

/* ---- That log, beside a checkpoint in memory ---- */

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    seen_status status = state.file_ops->read_marks(store, marks);
    marks->at[SN_LOG_START] = state.start;
    marks->at[SN_LOG_MADE] = state.made;
    return status;
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    assert(mark != SN_LOG_START); /* no turn succeeds, so no segment is deleted */
    return state.file_ops->raise_mark(store, mark, value);
}

static seen_status make_round_trip(sn_store *store, sn_log_round_trip *round_trip) {
    assert(round_trip->segment < SEGMENTS + SPARE && round_trip->size <= SN_READ_SIZE);
    if (round_trip->record != NULL) {
        append(round_trip->segment, round_trip->record, round_trip->record_size);
        round_trip->sent = true;
        round_trip->length = state.sizes[round_trip->segment];
    }
    size_t from = sn_min(round_trip->from, state.sizes[round_trip->segment]);
    round_trip->size = sn_min(round_trip->size, state.sizes[round_trip->segment] - from);
    memcpy(round_trip->bytes, segments[round_trip->segment] + from, round_trip->size);
    return read_marks(store, &round_trip->marks);
}

static seen_status begin(sn_store *store, uint64_t segment, const uint8_t *header, size_t size) {
    (void)store;
    assert(segment == state.made);
    append(state.made++, header, size);
    return SEEN_OK;
}

static seen_status remove_segments(sn_store *store, uint64_t first, uint64_t end) {
    (void)store;
    memset(state.sizes + first, 0, (end - first) * sizeof *state.sizes);
    return SEEN_OK;
}

/* Refuses every turn at checkpointing, which the mirror must take as no error. */
static seen_status refuse_turn(sn_store *store, uint32_t count, uint32_t *first,
                               uint64_t checkpointed[SN_SECTORS]) {
    (void)store;
    assert(count >= 1 && count <= SN_SECTORS);
    *first = 0;
    checkpointed[0] = 0;
    return SEEN_ERR_UNAVAILABLE;
}

/* Makes a filter in memory whose store also has the input's log, and puts a mirror in front of
 * it. */
static sn_bits *make_filter(void) {
    static const sn_log_ops log = {.round_trip = make_round_trip,
                                   .begin = begin,
                                   .remove = remove_segments,
                                   .take_turn = refuse_turn};
    static sn_store_ops operations;
    sn_bits *bits = NULL;
    sn_root root = {.id = 1, .capacity = 1000, .error_rate = 0.001};
    assert(sn_bits_new(&root, "the filter", &bits) == SEEN_OK);
    for (uint32_t i = 0; i < LAYERS; i++) {
        sn_layer layer = {
            .number = i, .capacity = 1000, .error_rate = 0.001, .geometry = {1 + i, 8, 64, 4}};
        assert(sn_bits_append(bits, &layer) == SEEN_OK);
    }
    state.file_ops = bits->filter->store->ops;
    operations = *state.file_ops;
    operations.read_marks = read_marks;
    operations.raise_mark = raise_mark;
    operations.log = &log;
    bits->filter->store->ops = &operations;
    sn_view view = {0};
    assert(sn_view_refresh(bits->filter, &view, false) == SEEN_OK);
    assert(sn_mirror_attach(bits->filter, true) == SEEN_OK);
    return bits;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    memset(&state, 0, sizeof state);
    state.input = data;
    state.input_end = data + size;
    write_header();
    while (state.input < state.input_end && state.sizes[state.made - 1] < SEGMENT_ROOM) {
        take_step(*state.input++);
    }
    sn_bits *bits = make_filter();
    sn_hash hash = {.place = 1, .bits = 2};
    seen_answer answer = SEEN_SKIPPED;
    seen_status status = sn_bloom_lookup(bits->filter, true, &hash, 1, &answer);
    if (status == SEEN_OK) {
        assert(answer == SEEN_NEW || answer == SEEN_OLD);
        answer = SEEN_SKIPPED;
        /* The item must still be there when the log has been read again from its start. */
        sn_mirror *mirror = sn_mirror_behind(bits->filter);
        sn_mirror_set_fresh_until(mirror, 0);
        sn_bits_free(mirror->bits);
        mirror->bits = NULL;
        assert(sn_bloom_lookup(bits->filter, false, &hash, 1, &answer) == SEEN_OK);
        assert(answer == SEEN_OLD);
    } else {
        assert(status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT);
    }
    sn_bits_free(bits);
    return 0;
}
