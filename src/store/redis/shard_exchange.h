/* What all exchanges on a shard have in common: reading the shard's header, and checking it.
 *
 * A shard is one Redis string. Its header has three fields that commands use:
 *
 *   - The *stamp* is a token that only this shard of this filter has, and then the *seal*, a byte
 *     that is set once the layer has a successor.
 *   - The *count* is the number of items that were added to the shard.
 *   - The *fence* is a number with no meaning. WAIT covers only what came before the connection's
 *     last real write, so an exchange that might change nothing raises the fence.
 *
 * Redis may lose a shard, by eviction for example. A read of the missing key then gives zeros, and
 * a write creates a *stub*: a key of zeros in the shard's place. Either way all items would seem
 * new. So every exchange reads the stamp, with its write or after its reads, and trusts no reply
 * that came with a wrong stamp. */
#ifndef SEEN_STORE_REDIS_SHARD_EXCHANGE_H
#define SEEN_STORE_REDIS_SHARD_EXCHANGE_H

#include "store/redis/keys.h"

typedef struct sn_shard_exchange {
    sn_exchange exchange;
    sn_redis *redis;
    const sn_layer *layer;
    uint32_t number;      /* of the shard, in its layer */
    int64_t count_change; /* only for sn_encode_count_change */

    /* Decoding the replies sets these. */
    uint64_t count;
    bool sealed;
    bool made_stub; /* the exchange wrote to a missing key */
    bool padded;    /* it lengthened a truncated shard, which would now pass for a sound shard */
} sn_shard_exchange;

void sn_shard_exchange_init(sn_shard_exchange *shard, const sn_exchange_ops *ops, sn_redis *redis,
                            const sn_layer *layer, uint32_t number);
void sn_shard_exchange_key(const sn_shard_exchange *shard, sn_key *key);
/* Tells the client that the exchange writes, and sends about `bytes` to each replica. The client
 * then waits for replicas if the user has asked for that, and in any case does not outrun them. */
void sn_shard_exchange_writes(sn_shard_exchange *shard, size_t bytes);
/* Call this after running an exchange that may write. If the exchange has made a stub, or padded a
 * truncated shard, this deletes the key. It keeps the thread's last error. */
void sn_shard_remove_stub(const sn_shard_exchange *shard);

/* ---- Checking replies ---- */

/* Fails with SEEN_ERR_LOST. `problem` ends a sentence about the shard, as "is missing" does. */
seen_status sn_shard_lost(const sn_shard_exchange *shard, const char *problem);
/* Returns NULL if `stamp` is this shard's, and otherwise the problem. */
const char *sn_stamp_problem(const sn_shard_exchange *shard, uint64_t stamp);
/* This is sn_reply_expect, except that it reports a key of another type as a lost shard. */
seen_status sn_shard_expect(const sn_shard_exchange *shard, const sn_reply *reply,
                            sn_reply_type type);

/* ---- Commands on the header ---- */

/* Each of the `decode` functions fails unless the stamp is the shard's, and sets `count` and
 * `sealed`. */

/* Writes a command that reads the stamp and the count, and with `fence` also raises the fence. */
void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence);
seen_status sn_shard_decode_header(sn_shard_exchange *shard, const sn_reply *reply);

/* Decodes the reply to a GET of the whole shard, and points `blocks` into that reply. */
seen_status sn_shard_decode_whole(sn_shard_exchange *shard, const sn_reply *reply,
                                  uint8_t **blocks);

/* Begins a BITFIELD that reads the stamp and adds `change` to the count. The caller then writes
 * `more_fields` further operations, of four arguments each. */
void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change,
                           size_t more_fields);
/* Decodes the reply to a BITFIELD that gives the stamp, the count and `more_fields` integers. */
seen_status sn_shard_decode_bitfield(sn_shard_exchange *shard, const sn_reply *reply,
                                     size_t more_fields);

/* An exchange that only adds its `count_change` to the count, and the encoder of that exchange. */
extern const sn_exchange_ops sn_count_change_ops;
void sn_encode_count_change(sn_exchange *exchange, sn_writer *writer);

#endif
