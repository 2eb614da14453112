/* The commands and checks that all exchanges on a shard share. Any write makes a missing key anew,
 * full of zeros, and a read of one gives zeros. So each exchange reads the stamp with its write, or
 * after its reads, and trusts nothing that came with a wrong one. */
#ifndef SEEN_STORE_REDIS_SHARD_EXCHANGE_H
#define SEEN_STORE_REDIS_SHARD_EXCHANGE_H

#include "store/redis/keys.h"

/* An exchange on one shard, and what the shard's header said. */
typedef struct sn_shard_exchange {
    sn_exchange exchange;
    sn_redis *redis;
    const sn_layer *layer;
    uint32_t shard;
    bool stub;   /* it wrote to a missing key, and so made one that is no shard */
    bool padded; /* it lengthened a truncated shard, which would now pass for sound */
    bool sealed;
    uint64_t count;
} sn_shard_exchange;

void sn_shard_exchange_init(sn_shard_exchange *exchange, const sn_exchange_ops *ops,
                            sn_redis *redis, const sn_layer *layer, uint32_t shard);
void sn_shard_exchange_key(const sn_shard_exchange *exchange, sn_key *key);
/* Marks an exchange that writes these many bytes, so that replicas keep up. */
void sn_shard_exchange_replicates(sn_shard_exchange *exchange, size_t bytes);
seen_status sn_shard_lost(const sn_shard_exchange *exchange, const char *problem);
/* NULL, or what a stamp says is wrong. */
const char *sn_stamp_problem(const sn_shard_exchange *exchange, uint64_t stamp);
/* As sn_reply_expect, but a key of another type is a lost shard. */
seen_status sn_shard_expect(const sn_shard_exchange *exchange, const sn_reply *reply,
                            sn_reply_type type);
/* The reply to a GET: the shard's blocks. */
seen_status sn_shard_take_whole(sn_shard_exchange *exchange, const sn_reply *reply,
                                uint8_t **blocks);

/* A command that reads the stamp and the count. With `fence` it also makes a real write, without
 * which WAIT would not cover what was read. */
void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence);
seen_status sn_shard_take_header(sn_shard_exchange *exchange, const sn_reply *reply);
/* The start of a BITFIELD that reads the stamp, changes the count and takes `more` arguments. */
void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change, size_t more);
/* Its reply, which has `more` further integers. */
seen_status sn_shard_take_counted(sn_shard_exchange *exchange, const sn_reply *reply, size_t more);

/* A transaction that ORs a delta into the shard. The first returns the delta's blocks, zeroed, for
 * the caller to fill, or NULL. The caller then writes one command, which runs before the OR, and
 * the last gives its reply. */
uint8_t *sn_write_or_start(const sn_shard_exchange *exchange, sn_writer *writer);
void sn_write_or_end(const sn_shard_exchange *exchange, sn_writer *writer);
seen_status sn_shard_take_or(sn_shard_exchange *exchange, const sn_reply *replies,
                             const sn_reply **before);

/* Deletes the key that an exchange made by writing to a lost shard. */
void sn_shard_remove_stub(const sn_shard_exchange *exchange);

#endif
