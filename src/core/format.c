/* Encodes and decodes the records of format.h. What is decoded comes from a store, and is not
 * trusted, so every field is checked. */
#include "core/format.h"

#include "core/bytes.h"

static const uint8_t root_magic[SN_MAGIC_SIZE] = {'S', 'E', 'E', 'N', 'R', 'O', 'O', 'T'};
static const uint8_t marks_magic[SN_MAGIC_SIZE] = {'S', 'E', 'E', 'N', 'M', 'A', 'R', 'K'};
static const uint8_t layer_magic[SN_MAGIC_SIZE] = {'S', 'E', 'E', 'N', 'L', 'A', 'Y', 'R'};
static const uint8_t fallback_magic[SN_MAGIC_SIZE] = {'S', 'E', 'E', 'N', 'F', 'A', 'L', 'L'};
static const uint8_t shard_magic[] = {'S', 'E', 'E', 'N', 'B', 'I', 'T', 'S', 1};

enum {
    CHECKSUM_AT = 56,
    FALLBACK_ADDRESS_AT = 19,
    GROWS = 1, /* a root's flags */
    MIRRORED = 2
};

static void add_checksum(uint8_t *record) {
    sn_put(record + CHECKSUM_AT, 8, sn_checksum(record, CHECKSUM_AT));
}

static bool checksum_holds(const uint8_t *record) {
    return sn_get(record + CHECKSUM_AT, 8) == sn_checksum(record, CHECKSUM_AT);
}

/* The checksum is taken with the version set to 2; see version_of_fields. */
void sn_root_encode(const sn_root *root, uint8_t bytes[SN_ROOT_SIZE]) {
    memset(bytes, 0, SN_ROOT_SIZE);
    memcpy(bytes, root_magic, sizeof root_magic);
    sn_put(bytes + 8, 2, 2);
    bytes[10] = (uint8_t)root->type;
    bytes[11] = (root->grows ? GROWS : 0) | (root->mirrored ? MIRRORED : 0);
    sn_put(bytes + 12, 4, root->expansion);
    sn_put(bytes + 16, 8, root->id);
    sn_put(bytes + 24, 8, root->capacity);
    sn_put(bytes + 32, 8, sn_bits_of_double(root->error_rate));
    sn_put(bytes + 40, 8, root->window_ms);
    sn_put(bytes + 48, 8, root->max_size);
    add_checksum(bytes);
    bytes[SN_VERSION_AT] = SN_FORMAT_VERSION;
}

/* A root of version 3 is one of version 1 or 2 with only its version changed. So an upgrade is the
 * write of one byte, which is atomic in every store, and harmless if it meets another filter's
 * root. Returns the version for which the checksum holds, or 0 if there is none. */
static int version_of_fields(const uint8_t bytes[SN_ROOT_SIZE]) {
    uint8_t original[SN_ROOT_SIZE];
    memcpy(original, bytes, sizeof original);
    for (uint8_t version = 1; version <= 2; version++) {
        original[SN_VERSION_AT] = version;
        if ((bytes[SN_VERSION_AT] == version || bytes[SN_VERSION_AT] == SN_FORMAT_VERSION) &&
            checksum_holds(original)) {
            return version;
        }
    }
    return 0;
}

bool sn_root_is_same(const uint8_t known[SN_ROOT_SIZE], const uint8_t stored[SN_ROOT_SIZE]) {
    enum {
        REST_AT = SN_VERSION_AT + 1
    };
    return memcmp(known, stored, SN_VERSION_AT) == 0 &&
           stored[SN_VERSION_AT] <= SN_FORMAT_VERSION &&
           memcmp(known + REST_AT, stored + REST_AT, SN_ROOT_SIZE - REST_AT) == 0;
}

static bool root_valid(const sn_root *root) {
    bool may_expand = root->grows && !root->version_1_growth;
    bool window_valid =
        root->window_ms == 0 || (root->grows && root->window_ms >= SN_MIN_WINDOW_MS &&
                                 root->window_ms <= SN_MAX_DURATION_MS);
    return window_valid && root->expansion <= (may_expand ? SEEN_MAX_EXPANSION : 0) &&
           root->capacity >= 1 && root->capacity <= SEEN_MAX_CAPACITY &&
           root->error_rate >= SEEN_MIN_ERROR_RATE && root->error_rate <= SEEN_MAX_ERROR_RATE &&
           (root->type == SEEN_TYPE_TEXT || root->type == SEEN_TYPE_INFOHASH);
}

sn_decoded sn_root_decode(const uint8_t *bytes, size_t size, sn_root *root) {
    if (size < SN_MAGIC_SIZE || memcmp(bytes, root_magic, sizeof root_magic) != 0) {
        return SN_FOREIGN;
    }
    if (size >= 10 && sn_get(bytes + 8, 2) > SN_FORMAT_VERSION) {
        return SN_NEWER;
    }
    int version = size == SN_ROOT_SIZE ? version_of_fields(bytes) : 0;
    if (version == 0) {
        return SN_DAMAGED;
    }
    bool first_version = version == 1;
    /* A later release may add flags to the fields of version 2, but not to those of version 1. */
    if ((bytes[11] & ~(first_version ? GROWS : GROWS | MIRRORED)) != 0) {
        return first_version ? SN_DAMAGED : SN_NEWER;
    }
    *root = (sn_root){.type = (seen_type)bytes[10],
                      .grows = bytes[11] & GROWS,
                      .mirrored = bytes[11] & MIRRORED,
                      .version_1_growth = (bytes[11] & GROWS) && first_version,
                      .expansion = (uint32_t)sn_get(bytes + 12, 4),
                      .id = sn_get(bytes + 16, 8),
                      .capacity = sn_get(bytes + 24, 8),
                      .error_rate = sn_double_of_bits(sn_get(bytes + 32, 8)),
                      .window_ms = sn_get(bytes + 40, 8),
                      .max_size = sn_get(bytes + 48, 8)};
    return root_valid(root) ? SN_DECODED : SN_DAMAGED;
}

void sn_marks_encode(uint8_t bytes[SN_MARKS_SIZE]) {
    memset(bytes, 0, SN_MARKS_SIZE);
    memcpy(bytes, marks_magic, sizeof marks_magic);
}

bool sn_marks_decode(const uint8_t *bytes, size_t size, sn_marks *marks) {
    if (size < SN_MARKS_SIZE || size > sn_mark_offset(SN_CLEARED) || size % 8 != 0 ||
        memcmp(bytes, marks_magic, sizeof marks_magic) != 0) {
        return false;
    }
    for (int mark = 0; mark < SN_CLEARED; mark++) {
        size_t offset = sn_mark_offset((sn_mark)mark);
        marks->at[mark] = offset < size ? sn_get(bytes + offset, 8) : 0;
    }
    const uint64_t *at = marks->at;
    return at[SN_MADE] < (uint64_t)1 << 62 && at[SN_SEALED] <= at[SN_MADE] &&
           at[SN_RETIRED] <= at[SN_SEALED] && at[SN_SWEPT] <= at[SN_RETIRED] &&
           at[SN_MADE] - at[SN_SWEPT] <= SN_MAX_LAYERS && at[SN_LEASED] <= 1 &&
           at[SN_FALLBACK] < (uint64_t)1 << 62 && at[SN_LOG_MADE] < (uint64_t)1 << 62 &&
           at[SN_LOG_START] <= at[SN_LOG_MADE];
}

size_t sn_fallback_encode(const sn_fallback *fallback, uint8_t bytes[SN_FALLBACK_RECORD_SIZE]) {
    size_t length = strlen(fallback->address);
    size_t end = FALLBACK_ADDRESS_AT + length;
    memcpy(bytes, fallback_magic, sizeof fallback_magic);
    sn_put(bytes + 8, 8, fallback->id);
    bytes[16] = fallback->beside;
    sn_put(bytes + 17, 2, length);
    memcpy(bytes + FALLBACK_ADDRESS_AT, fallback->address, length);
    sn_put(bytes + end, 8, sn_checksum(bytes, end));
    return end + 8;
}

bool sn_fallback_decode(const uint8_t bytes[SN_FALLBACK_RECORD_SIZE], sn_fallback *fallback) {
    size_t length = sn_get(bytes + 17, 2);
    size_t end = FALLBACK_ADDRESS_AT + length;
    if (memcmp(bytes, fallback_magic, sizeof fallback_magic) != 0 || bytes[16] > 1 ||
        length >= sizeof fallback->address || sn_get(bytes + end, 8) != sn_checksum(bytes, end) ||
        memchr(bytes + FALLBACK_ADDRESS_AT, '\0', length) != NULL) {
        return false;
    }
    *fallback = (sn_fallback){.id = sn_get(bytes + 8, 8), .beside = bytes[16]};
    memcpy(fallback->address, bytes + FALLBACK_ADDRESS_AT, length);
    return true;
}

void sn_layer_encode(const sn_layer *layer, uint8_t bytes[SN_LAYER_RECORD_SIZE]) {
    memset(bytes, 0, SN_LAYER_RECORD_SIZE);
    memcpy(bytes, layer_magic, sizeof layer_magic);
    sn_put(bytes + 8, 8, layer->number);
    sn_put(bytes + 16, 8, layer->generation);
    sn_put(bytes + 24, 8, layer->capacity);
    sn_put(bytes + 32, 8, sn_bits_of_double(layer->error_rate));
    sn_put(bytes + 40, 4, layer->geometry.shards);
    sn_put(bytes + 44, 4, layer->geometry.blocks);
    sn_put(bytes + 48, 2, layer->geometry.block_size);
    bytes[50] = (uint8_t)layer->geometry.lanes;
    bytes[51] = (uint8_t)layer->level;
    bytes[52] = (uint8_t)layer->fingerprint_width;
    sn_put(bytes + 53, 3, layer->origin);
    add_checksum(bytes);
}

bool sn_layer_decode(const uint8_t *bytes, size_t size, sn_layer *layer) {
    if (size != SN_LAYER_RECORD_SIZE || memcmp(bytes, layer_magic, sizeof layer_magic) != 0 ||
        !checksum_holds(bytes)) {
        return false;
    }
    *layer = (sn_layer){.number = sn_get(bytes + 8, 8),
                        .generation = sn_get(bytes + 16, 8),
                        .capacity = sn_get(bytes + 24, 8),
                        .error_rate = sn_double_of_bits(sn_get(bytes + 32, 8)),
                        .geometry = {.shards = (uint32_t)sn_get(bytes + 40, 4),
                                     .blocks = (uint32_t)sn_get(bytes + 44, 4),
                                     .block_size = (uint32_t)sn_get(bytes + 48, 2),
                                     .lanes = bytes[50]},
                        .level = bytes[51],
                        .fingerprint_width = bytes[52],
                        .origin = (uint32_t)sn_get(bytes + 53, 3)};
    bool kind_valid = layer->fingerprint_width == 0
                          ? layer->origin == 0
                          : layer->fingerprint_width <= 64 && layer->level > 0;
    return kind_valid && sn_geometry_valid(&layer->geometry) && layer->level <= SN_MAX_LEVEL &&
           layer->capacity >= 1 && layer->capacity <= SEEN_MAX_CAPACITY && layer->error_rate > 0 &&
           layer->error_rate <= SEEN_MAX_ERROR_RATE;
}

sn_hash sn_fingerprint_hash(uint64_t place, uint32_t width) {
    uint64_t fingerprint = place >> (64 - width) << (64 - width);
    uint8_t bytes[8];
    sn_put(bytes, 8, fingerprint);
    return (sn_hash){.place = fingerprint, .bits = sn_checksum(bytes, sizeof bytes)};
}

uint64_t sn_shard_stamp(uint64_t id, uint64_t layer, uint32_t shard) {
    uint8_t identity[20];
    sn_put(identity, 8, id);
    sn_put(identity + 8, 8, layer);
    sn_put(identity + 16, 4, shard);
    return (sn_checksum(identity, sizeof identity) | 1) << 8;
}

void sn_header_encode(uint64_t id, const sn_layer *layer, uint32_t shard,
                      uint8_t bytes[SN_HEADER_SIZE]) {
    memset(bytes, 0, SN_HEADER_SIZE);
    memcpy(bytes, shard_magic, sizeof shard_magic);
    bytes[9] = (uint8_t)layer->geometry.lanes;
    sn_put(bytes + 10, 2, layer->geometry.block_size);
    sn_put(bytes + 12, 4, layer->geometry.blocks);
    sn_put(bytes + SN_STAMP_AT, 8, sn_shard_stamp(id, layer->number, shard));
}

bool sn_header_decode(const uint8_t *bytes, size_t size, sn_geometry *geometry) {
    if (size < SN_HEADER_SIZE || memcmp(bytes, shard_magic, sizeof shard_magic) != 0) {
        return false;
    }
    *geometry = (sn_geometry){.shards = 1,
                              .lanes = bytes[9],
                              .block_size = (uint32_t)sn_get(bytes + 10, 2),
                              .blocks = (uint32_t)sn_get(bytes + 12, 4)};
    return sn_geometry_valid(geometry) && size == sn_shard_size(geometry);
}
