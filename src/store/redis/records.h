/* Reading, writing and deleting one key at a time. A *record* is the value of a small key, such as
 * the root, the marks or the description of a layer. */
#ifndef SEEN_STORE_REDIS_RECORDS_H
#define SEEN_STORE_REDIS_RECORDS_H

#include "store/redis/keys.h"

enum {
    SN_LONGEST_RECORD = SN_MAGIC_SIZE + 8 * SN_CLEARED /* the marks, when they are all there */
};

/* The caller sets `key`, and a read fills in the rest. A value that is too long, or is not a
 * string, is `found` with a size that no record has. */
typedef struct sn_record {
    sn_exchange exchange;
    sn_key key;
    bool found;
    size_t size;
    uint8_t bytes[SN_LONGEST_RECORD + 1];
} sn_record;

/* Reads `count` records in one round trip. */
seen_status sn_records_read(sn_redis *redis, sn_record *records, size_t count);

static inline seen_status sn_record_read(sn_redis *redis, sn_record *record) {
    return sn_records_read(redis, record, 1);
}

/* Reads a record that a deletion will rest on. A proxy may send reads to a replica that lags, where
 * a key in use seems to be missing, or to be another filter's. This fails with SEEN_ERR_UNAVAILABLE
 * if the master is found to hold something else. */
seen_status sn_record_read_confirmed(sn_redis *redis, sn_record *record);

/* Fills in the record from one element of a reply, such as the reply to MGET. */
void sn_record_take_value(sn_record *record, const sn_reply *value);

/* Without `replace`, a key that exists stays as it is, and that is no failure. */
seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace);

/* Writes the anchor: a second copy of the root, which shows that a missing root was lost. */
seen_status sn_write_anchor(sn_redis *redis);

/* Fails with SEEN_ERR_LOST, and says that `key` is missing. */
seen_status sn_record_lost(const sn_redis *redis, const sn_key *key);

seen_status sn_key_delete(sn_redis *redis, const sn_key *key);

/* Deletes keys that may be large, in one round trip. Redis frees them in the background, unless it
 * forbids UNLINK. */
seen_status sn_keys_unlink(sn_redis *redis, const sn_key *keys, size_t count);

/* A write to a missing key creates the key, filled with zeros. Such a key is a *stub*. It is known
 * by the seven bytes at `signature_at`, which are never all zero in a real key. This deletes `key`
 * if it is a stub, or with `any_signature` whatever those bytes are. It ignores failure, and keeps
 * the thread's last error. */
void sn_remove_stub(sn_redis *redis, const sn_key *key, size_t signature_at, bool any_signature);

#endif
