/* The small keys: the root, the marks, each layer's record and the fallback's. */
#ifndef SEEN_STORE_REDIS_RECORDS_H
#define SEEN_STORE_REDIS_RECORDS_H

#include "store/redis/keys.h"

enum {
    SN_LONGEST_RECORD = SN_MAGIC_SIZE + 8 * SN_CLEARED /* the marks, when they are all there */
};

/* A small value. One that is too long, or not a string, reads as one of the wrong size. */
typedef struct sn_record {
    sn_exchange exchange;
    sn_key key;
    bool found;
    size_t size;
    uint8_t bytes[SN_LONGEST_RECORD + 1];
} sn_record;

/* Where the hints count the items that writers have reserved room for. */
enum {
    SN_RESERVED_AT = 24
};

static inline uint64_t sn_reserved_in(const sn_record *hints) {
    return hints->size >= SN_RESERVED_AT + 8 ? sn_get(hints->bytes + SN_RESERVED_AT, 8) & INT64_MAX
                                             : 0;
}

/* The key is set by the caller. */
seen_status sn_record_read(sn_redis *redis, sn_record *record);
seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace);
seen_status sn_key_delete(sn_redis *redis, const sn_key *key);

/* A second copy of the root, in another slot, which shows that a missing root was lost. */
seen_status sn_redis_write_anchor(sn_redis *redis);

/* One command that reads the root, the marks and the hints, to learn that the filter
 * is still there. */
typedef struct sn_root_check {
    sn_exchange exchange;
    sn_record records[3];
} sn_root_check;

void sn_root_check_start(sn_redis *redis, sn_root_check *check, sn_exchanges *exchanges);
seen_status sn_root_check_finish(sn_redis *redis, sn_root_check *check, sn_marks *marks);

seen_status sn_redis_upgrade(sn_store *store);
seen_status sn_redis_read_marks(sn_store *store, sn_marks *marks);
seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value);
seen_status sn_redis_read_fallback(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]);
seen_status sn_redis_write_fallback(sn_store *store, const uint8_t *record, size_t size);
seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
seen_status sn_redis_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                                    sn_layer *layers);

#endif
