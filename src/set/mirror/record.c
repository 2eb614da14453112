/* Encodes and decodes the log's headers and records, and computes the state that follows from them.
 * The offsets are those of "The log" in docs/format.md. */
#include "set/mirror/record.h"

#include "core/bytes.h"

static const uint8_t magic[SN_MAGIC_SIZE] = {'S', 'E', 'E', 'N', 'S', 'E', 'G', 'M'};

enum {
    ITEMS_AT = 40,
    CHECKSUM_AT = ITEMS_AT + 8 * SN_MAX_LAYERS,
    CHECKED_FROM = 4 /* a record's checksum covers its bytes from this offset on */
};

void sn_segment_header_encode(const sn_segment_header *header,
                              uint8_t bytes[SN_SEGMENT_HEADER_SIZE]) {
    memcpy(bytes, magic, sizeof magic);
    sn_put(bytes + 8, 8, header->number);
    sn_put(bytes + 16, 8, header->size);
    sn_put(bytes + 24, 8, header->state.layer);
    sn_put(bytes + 32, 8, header->state.logged);
    for (size_t i = 0; i < SN_MAX_LAYERS; i++) {
        sn_put(bytes + ITEMS_AT + 8 * i, 8, header->state.items[i]);
    }
    sn_put(bytes + CHECKSUM_AT, 8, sn_checksum(bytes, CHECKSUM_AT));
    sn_put(bytes + CHECKSUM_AT + 8, 8, header->tag);
}

bool sn_segment_header_decode(const uint8_t *bytes, size_t size, sn_segment_header *header) {
    if (size < SN_SEGMENT_HEADER_SIZE || memcmp(bytes, magic, sizeof magic) != 0 ||
        sn_get(bytes + CHECKSUM_AT, 8) != sn_checksum(bytes, CHECKSUM_AT)) {
        return false;
    }
    header->number = sn_get(bytes + 8, 8);
    header->size = sn_get(bytes + 16, 8);
    header->state.layer = sn_get(bytes + 24, 8);
    header->state.logged = sn_get(bytes + 32, 8);
    for (size_t i = 0; i < SN_MAX_LAYERS; i++) {
        header->state.items[i] = sn_get(bytes + ITEMS_AT + 8 * i, 8);
    }
    header->tag = sn_get(bytes + CHECKSUM_AT + 8, 8);
    return header->size > SN_SEGMENT_HEADER_SIZE && header->size <= SN_MAX_SEGMENT;
}

static uint32_t checksum_of(const uint8_t *record, size_t size) {
    return (uint32_t)sn_checksum(record + CHECKED_FROM, size - CHECKED_FROM);
}

void sn_log_record_encode(const sn_log_record *record, uint8_t *bytes) {
    bytes[4] = (uint8_t)record->kind;
    sn_put(bytes + 5, 3, record->count);
    sn_put(bytes + 8, 8, record->writer);
    sn_put(bytes + 16, 8, record->layer);
    sn_put(bytes + 24, 8, record->kind == SN_RECORD_RELOAD ? record->shard : record->surplus);
    sn_put(bytes + 32, 8, record->limit);
    uint8_t *at = bytes + SN_RECORD_HEAD_SIZE;
    for (size_t i = 0; i < record->count; i++, at += 16) {
        sn_put(at, 8, record->hashes[i].place);
        sn_put(at + 8, 8, record->hashes[i].bits);
    }
    sn_put(at, 8, record->tag);
    sn_put(bytes, 4, checksum_of(bytes, sn_log_record_size(record->count)));
}

size_t sn_log_record_decode(const uint8_t *bytes, size_t size, sn_hash hashes[SN_RECORD_ITEMS],
                            sn_log_record *record) {
    if (size < SN_RECORD_HEAD_SIZE) {
        return 0;
    }
    uint32_t count = (uint32_t)sn_get(bytes + 5, 3);
    if (bytes[4] < SN_RECORD_ADD || bytes[4] > SN_RECORD_RELOAD ||
        count > (bytes[4] == SN_RECORD_ADD ? SN_RECORD_ITEMS : 0)) {
        return SIZE_MAX;
    }
    size_t record_size = sn_log_record_size(count);
    if (size < record_size) {
        return 0;
    }
    if (sn_get(bytes, 4) != checksum_of(bytes, record_size)) {
        return SIZE_MAX;
    }
    const uint8_t *at = bytes + SN_RECORD_HEAD_SIZE;
    for (size_t i = 0; i < count; i++, at += 16) {
        hashes[i] = (sn_hash){.place = sn_get(at, 8), .bits = sn_get(at + 8, 8)};
    }
    *record = (sn_log_record){.kind = (sn_log_record_kind)bytes[4],
                              .writer = sn_get(bytes + 8, 8),
                              .layer = sn_get(bytes + 16, 8),
                              .shard = sn_get(bytes + 24, 8),
                              .surplus = sn_get(bytes + 24, 8),
                              .limit = sn_get(bytes + 32, 8),
                              .count = count,
                              .hashes = hashes,
                              .tag = sn_get(at, 8)};
    return record_size;
}

/* Every hash that was logged after the record's writer last read the log is assumed to be a new
 * item. So racing writers cannot overfill a layer. */
uint32_t sn_accepted_hashes(const sn_log_state *state, const sn_log_record *record) {
    uint64_t items = state->logged - record->surplus;
    if (record->kind != SN_RECORD_ADD || record->layer != state->layer || items >= record->limit) {
        return 0;
    }
    return (uint32_t)sn_min(record->count, record->limit - items);
}

void sn_log_state_advance(sn_log_state *state, const sn_log_record *record) {
    uint32_t accepted = sn_accepted_hashes(state, record);
    if (record->kind == SN_RECORD_ADD && record->layer == state->layer) {
        state->logged += accepted;
        uint64_t *items = &state->items[state->layer % SN_MAX_LAYERS];
        uint64_t counted = state->logged - record->surplus;
        /* An add with no accepted hashes may be long out of date, so it may only lower the
         * count. */
        *items = accepted > 0 ? counted : sn_min(*items, counted);
    }
    if (record->kind == SN_RECORD_SWITCH && record->layer > state->layer) {
        for (uint64_t i = 0; i < sn_min(record->layer - state->layer, SN_MAX_LAYERS); i++) {
            state->items[(record->layer - i) % SN_MAX_LAYERS] = 0;
        }
        state->layer = record->layer;
        state->logged = 0;
    }
}
