/* The stored records, which are the same in every store. docs/format.md draws them byte by byte. */
#ifndef SEEN_CORE_FORMAT_H
#define SEEN_CORE_FORMAT_H

#include "core/geometry.h"

#define SN_MIN_WINDOW_MS UINT64_C(1000)
#define SN_MAX_DURATION_MS (UINT64_C(100) * 366 * 24 * 3600 * 1000)

enum {
    SN_FORMAT_VERSION = 3,
    SN_ROOT_SIZE = 64,
    SN_VERSION_AT = 9, /* the only byte of a root that an upgrade changes */
    SN_LAYER_RECORD_SIZE = 64,
    SN_MAGIC_SIZE = 8,
    SN_MAX_LAYERS = 128, /* at one time */
    SN_MAX_LEVEL = 63
};

/* What never changes about a filter. */
typedef struct sn_root {
    uint64_t id; /* random, so that a replaced filter differs */
    uint64_t capacity;
    double error_rate;
    uint64_t window_ms;
    uint64_t max_size;
    seen_type type;
    bool grows;         /* it expects to; any other is fixed, and grows only past its capacity */
    bool mirrored;      /* its layers are a checkpoint, and a log has the rest */
    bool gentle;        /* it grows by the schedule of version 2 */
    uint32_t expansion; /* in that, 0 or how many times the last layer's items the next takes */
} sn_root;

/* A filter is a chain of layers, numbered from 0, of which only the last takes new items. Marks
 * only ever rise, which every store can do atomically, so workers need no coordinator. */
typedef enum sn_mark {
    SN_MADE,    /* layers below this have all their shards; 0 while the filter is being created */
    SN_SEALED,  /* layers below this are sealed */
    SN_RETIRED, /* layers below this have expired */
    SN_SWEPT,   /* layers below this are deleted */
    SN_LEASED,  /* 1 once an item has been claimed */
    SN_MARK_COUNT,
    /* A mirrored filter's marks go on with these. Its log is the segments from START up to MADE. */
    SN_LOG_MADE = SN_MARK_COUNT,
    SN_LOG_START,
    /* Rises each time the record of the filter's fallback changes; 0 if it never had one. */
    SN_FALLBACK,
    /* Rises to an odd number as a clear or a repair begins, and to an even one as it ends. It is
     * stored apart, where the first release does not look. */
    SN_CLEARED
} sn_mark;

typedef struct sn_marks {
    uint64_t at[SN_CLEARED + 1];
    uint32_t epoch; /* not stored: the Redis client's epoch when the marks were read */
} sn_marks;

enum {
    SN_MARKS_SIZE = SN_MAGIC_SIZE + 8 * SN_MARK_COUNT
};

static inline size_t sn_mark_offset(sn_mark mark) {
    return SN_MAGIC_SIZE + 8 * (size_t)mark;
}

typedef struct sn_layer {
    uint64_t number;
    uint64_t generation; /* the slice of time whose items it holds; 0 without a window */
    uint32_t level;      /* how often its generation had grown before, up to SN_MAX_LEVEL */
    uint64_t capacity;
    double error_rate;
    sn_geometry geometry;
} sn_layer;

/* The items that one shard takes. */
static inline uint64_t sn_shard_quota(const sn_layer *layer) {
    return (layer->capacity + layer->geometry.shards - 1) / layer->geometry.shards;
}

/* The first layer of a fixed filter takes items until its shards together hold the capacity. Any
 * other layer is full as soon as one of its shards has its quota. */
static inline bool sn_is_fixed_layer(const sn_root *root, const sn_layer *layer) {
    return !root->grows && layer->level == 0;
}

/* Byte offsets in a shard's header. The stamp is a 7-byte token, never 0, and the seal byte. */
enum {
    SN_STAMP_AT = 16,
    SN_SEAL_AT = 23,
    SN_COUNT_AT = 24,
    SN_FENCE_AT = 32
};

/* The stamp of an unsealed shard. */
uint64_t sn_shard_stamp(uint64_t id, uint64_t layer, uint32_t shard);

static inline bool sn_stamp_matches(uint64_t stored, uint64_t stamp) {
    return stored >> 8 == stamp >> 8;
}

static inline bool sn_stamp_sealed(uint64_t stored) {
    return (stored & 0xff) != 0;
}

typedef enum sn_decoded {
    SN_DECODED,
    SN_FOREIGN,
    SN_NEWER,
    SN_DAMAGED
} sn_decoded;

void sn_root_encode(const sn_root *root, uint8_t bytes[SN_ROOT_SIZE]);
sn_decoded sn_root_decode(const uint8_t *bytes, size_t size, sn_root *root);
/* Whether `stored` is still the root `known`, perhaps upgraded to a version that this code reads.
 */
bool sn_root_is_same(const uint8_t known[SN_ROOT_SIZE], const uint8_t stored[SN_ROOT_SIZE]);

/* All marks at zero. */
void sn_marks_encode(uint8_t bytes[SN_MARKS_SIZE]);
bool sn_marks_decode(const uint8_t *bytes, size_t size, sn_marks *marks);

/* An older filter whose items count as seen in this one. */
typedef struct sn_fallback {
    uint64_t id;        /* its root's; 0 for a foreign layout */
    bool beside;        /* it is in the filter's folder, or on its server or Cluster */
    char address[2048]; /* an absolute path, or a URL with no credentials; empty for none */
} sn_fallback;

enum {
    SN_FALLBACK_RECORD_SIZE = 32 + sizeof(((sn_fallback *)0)->address) /* at most */
};

/* Returns the size. To decode a shorter record, pad it with anything. */
size_t sn_fallback_encode(const sn_fallback *fallback, uint8_t bytes[SN_FALLBACK_RECORD_SIZE]);
bool sn_fallback_decode(const uint8_t bytes[SN_FALLBACK_RECORD_SIZE], sn_fallback *fallback);

void sn_layer_encode(const sn_layer *layer, uint8_t bytes[SN_LAYER_RECORD_SIZE]);
bool sn_layer_decode(const uint8_t *bytes, size_t size, sn_layer *layer);

void sn_header_encode(uint64_t id, const sn_layer *layer, uint32_t shard,
                      uint8_t bytes[SN_HEADER_SIZE]);
/* Reads the geometry of a whole shard of `size` bytes, as that of a layer with one shard. */
bool sn_header_decode(const uint8_t *bytes, size_t size, sn_geometry *geometry);

#endif
