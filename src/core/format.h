/* The records that describe a filter, which are the same bytes in every store. docs/format.md draws
 * them byte by byte.
 *
 *   root      the filter's id and parameters, which never change
 *   marks     numbers that only rise, and say which layers the filter has now
 *   layer     one for each layer: its capacity, error rate and geometry
 *   header    at the start of each shard: whose shard it is, its seal, and its count of items
 *   fallback  the address of an older filter, whose items count as seen too */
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
    SN_MAX_LAYERS = 128, /* in one chain at one time */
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
    /* The filter expects to grow, and so saves much of its error rate for later layers. Any other
     * filter is *fixed*: it grows only if it gets more items than its capacity. */
    bool grows;
    bool mirrored; /* it keeps fingerprints, and any layers that it has are only its base */
    /* Release 1.0 made it to grow, so it keeps that release's larger steps. This is only read: no
     * root is written with it. */
    bool version_1_growth;
    uint32_t expansion; /* if not 0, each layer holds this many times as much as the last */
} sn_root;

/* A filter is a chain of layers, numbered from 0, of which only the last takes new items. The marks
 * only ever rise, which every store can do atomically, so workers need no coordinator. Only in a
 * mirrored filter may the last layer be sealed, and then retired too. */
typedef enum sn_mark {
    SN_MADE,    /* layers below this have all their shards; 0 while the filter is being created */
    SN_SEALED,  /* layers below this take no more items */
    SN_RETIRED, /* layers below this are no longer part of the filter */
    SN_SWEPT,   /* layers below this have been deleted */
    SN_LEASED,  /* 1 once any item has been claimed */
    SN_MARK_COUNT, /* every filter has the marks above; those below are stored once they rise */
    /* Release 1.1 kept a mirrored filter's log in the segments from SN_LOG_START up to
     * SN_LOG_MADE. Only its migration uses these two. */
    SN_LOG_MADE = SN_MARK_COUNT,
    SN_LOG_START,
    /* Rises each time the record of the filter's fallback changes; 0 if it never had one. */
    SN_FALLBACK,
    /* 1 once a mirrored filter has its log. Until then it is being created or migrated. */
    SN_LOG_BEGUN,
    /* 1 once the filter has a whole queue. From then on, a queue that is missing has been lost.
     * In a file, the mark goes on to count the writes of the queue's database. */
    SN_HAS_QUEUE,
    /* Rises to an odd number as a clear or a repair begins, and to an even number as it ends. It is
     * stored apart from the record of the other marks. */
    SN_CLEARED
} sn_mark;

typedef struct sn_marks {
    uint64_t at[SN_CLEARED + 1];
    uint32_t epoch; /* not stored: the Redis client's epoch when the marks were read */
} sn_marks;

enum {
    SN_MARKS_SIZE = SN_MAGIC_SIZE + 8 * SN_MARK_COUNT
};

/* Where a mark lies in the record of the marks. */
static inline size_t sn_mark_offset(sn_mark mark) {
    return SN_MAGIC_SIZE + 8 * (size_t)mark;
}

typedef struct sn_layer {
    uint64_t number;
    uint64_t generation; /* the slice of time whose items it holds; 0 without a window */
    uint32_t level;      /* 0 for the first layer of a generation, 1 for the next, and so on */
    uint64_t capacity;
    double error_rate;
    sn_geometry geometry;
    /* If this is not 0, the layer is a *fingerprint layer*: it was made from a mirrored filter's
     * fingerprints of so many bits, and takes no new items. Its error rate includes the chance that
     * two items have one fingerprint. Only format version 3 has such layers. */
    uint32_t fingerprint_width;
    uint32_t origin; /* 24 bits that tell which table a fingerprint layer was made from */
} sn_layer;

/* The hash that stands for an item in a fingerprint layer. The fingerprint stays in the top bits of
 * `place`, so fingerprints in rising order fill the shards one after another. */
sn_hash sn_fingerprint_hash(uint64_t place, uint32_t width);

/* A shard's quota is its even share of the layer's capacity. */
static inline uint64_t sn_shard_quota(const sn_layer *layer) {
    return (layer->capacity + layer->geometry.shards - 1) / layer->geometry.shards;
}

/* The first layer of a fixed filter takes items until its shards together hold the capacity. Any
 * other layer is full as soon as one of its shards has its quota. */
static inline bool sn_is_fixed_layer(const sn_root *root, const sn_layer *layer) {
    return !root->grows && layer->level == 0;
}

/* Byte offsets in a shard's header. The *stamp* is 8 bytes: a token of 7 bytes, and then the seal,
 * which is 0 until the layer is sealed. The token is derived from the filter's id, the layer and
 * the shard, and is never 0. So it tells a sound shard from one that a write made anew after a
 * loss. The *fence* is a counter that a write changes so that WAIT has something to wait for. */
enum {
    SN_STAMP_AT = 16,
    SN_SEAL_AT = 23,
    SN_COUNT_AT = 24,
    SN_FENCE_AT = 32
};

/* The stamp of an unsealed shard. */
uint64_t sn_shard_stamp(uint64_t id, uint64_t layer, uint32_t shard);

/* Compares the tokens, and ignores the seal. */
static inline bool sn_stamp_matches(uint64_t stored, uint64_t stamp) {
    return stored >> 8 == stamp >> 8;
}

static inline bool sn_stamp_sealed(uint64_t stored) {
    return (stored & 0xff) != 0;
}

typedef enum sn_decoded {
    SN_DECODED,
    SN_FOREIGN, /* the bytes are no root at all */
    SN_NEWER,   /* a later release wrote them */
    SN_DAMAGED
} sn_decoded;

void sn_root_encode(const sn_root *root, uint8_t bytes[SN_ROOT_SIZE]);
sn_decoded sn_root_decode(const uint8_t *bytes, size_t size, sn_root *root);
/* Whether `stored` is still the root `known`, perhaps upgraded to a version that this code
 * reads. */
bool sn_root_is_same(const uint8_t known[SN_ROOT_SIZE], const uint8_t stored[SN_ROOT_SIZE]);

/* Writes the marks of a new filter, which are all 0. */
void sn_marks_encode(uint8_t bytes[SN_MARKS_SIZE]);
/* Fills in all marks but SN_CLEARED. False if they are malformed or contradict each other. */
bool sn_marks_decode(const uint8_t *bytes, size_t size, sn_marks *marks);

/* An older filter whose items count as seen in this one. */
typedef struct sn_fallback {
    uint64_t id;        /* the older filter's id, or 0 for a foreign filter */
    bool beside;        /* it is in the filter's folder, or on its server or Cluster */
    char address[2048]; /* an absolute path, or a URL with no credentials; empty for none */
} sn_fallback;

enum {
    SN_FALLBACK_RECORD_SIZE = 32 + sizeof(((sn_fallback *)0)->address) /* at most */
};

/* Returns the record's size. When decoding, the bytes after the record may be anything. */
size_t sn_fallback_encode(const sn_fallback *fallback, uint8_t bytes[SN_FALLBACK_RECORD_SIZE]);
bool sn_fallback_decode(const uint8_t bytes[SN_FALLBACK_RECORD_SIZE], sn_fallback *fallback);

void sn_layer_encode(const sn_layer *layer, uint8_t bytes[SN_LAYER_RECORD_SIZE]);
bool sn_layer_decode(const uint8_t *bytes, size_t size, sn_layer *layer);

void sn_header_encode(uint64_t id, const sn_layer *layer, uint32_t shard,
                      uint8_t bytes[SN_HEADER_SIZE]);
/* Reads the geometry of a whole shard of `size` bytes, as that of a layer with one shard. */
bool sn_header_decode(const uint8_t *bytes, size_t size, sn_geometry *geometry);

#endif
