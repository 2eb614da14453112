/* What the log, the manifest and the sectors have in common, since each is a Redis stream whose
 * entries have one field. */
#ifndef SEEN_STORE_REDIS_STREAMS_H
#define SEEN_STORE_REDIS_STREAMS_H

#include "store/redis/keys.h"

/* Redis writes an entry's ID as "HIGH-LOW", and keeps a stream in the order of its IDs. */
typedef struct sn_stream_id {
    uint64_t high;
    uint64_t low;
} sn_stream_id;

typedef struct sn_stream_id_text {
    char text[2 * 20 + 2];
} sn_stream_id_text;

sn_stream_id_text sn_stream_id_format(sn_stream_id id);

/* ---- Commands ---- */

/* Writes an XADD with an explicit ID, which Redis refuses unless it is above every ID that the
 * stream has had. */
void sn_write_stream_add(sn_writer *writer, const sn_key *key, bool may_create, sn_stream_id id,
                         const void *bytes, size_t size);

/* Writes a read that finds nothing. An exchange sends this in place of a write that is meant for
 * another server, since the reply may be a redirect to that very server. */
void sn_write_stream_probe(sn_writer *writer, const sn_key *key);

/* ---- Replies ---- */

/* Fails with SEEN_ERR_FORMAT, and says that the stream has an entry that we did not write. */
seen_status sn_stream_damaged(const sn_redis *redis, const sn_key *key);

/* Like sn_reply_expect, but the message names the command, or the key if that is not a stream. */
seen_status sn_stream_expect(const sn_redis *redis, const sn_key *key, const char *command,
                             const sn_reply *reply, sn_reply_type type);

typedef enum sn_stream_added {
    SN_STREAM_ADDED,
    SN_STREAM_NOT_NEWER, /* the stream has had this ID, or a higher one */
    SN_STREAM_MISSING
} sn_stream_added;

/* Decodes the reply to sn_write_stream_add. */
seen_status sn_stream_decode_add(const sn_redis *redis, const sn_key *key, const sn_reply *reply,
                                 sn_stream_added *added);

/* Returns false if the reply is not an ID. */
bool sn_stream_decode_id(const sn_reply *reply, sn_stream_id *id);

typedef struct sn_stream_entry {
    sn_stream_id id;
    const uint8_t *bytes; /* in the reply */
    size_t size;
} sn_stream_entry;

/* Decodes entry `index` of the array that XRANGE or XREVRANGE gave. The entries must be decoded in
 * order, and none after a failure. */
seen_status sn_stream_decode_entry(const sn_redis *redis, const sn_key *key, const sn_reply *range,
                                   size_t index, sn_stream_entry *entry);

/* ---- Trimming ---- */

/* An exchange that deletes the entries before an ID. It takes as many stages as it needs to keep
 * each command short. */
typedef struct sn_stream_trim {
    sn_exchange exchange;
    const sn_redis *redis;
    sn_key key;
    sn_stream_id keep_from;
    uint32_t step; /* the most entries for one command to delete */
    /* Unless this is set, the entries stay that share a block of the stream with `keep_from`. Set
     * it only if neighbouring IDs differ by less than 2^31. Otherwise Redis 6.2.6 deletes later
     * entries too, since it compares only 32 bits of those differences. */
    bool is_exact;
    const sn_connection_use *server; /* if not NULL, the stream is trimmed on no other server */
    bool skipped;                    /* the stream was found on another server */
} sn_stream_trim;

/* Sets up `exchange`, once the caller has set the fields from `redis` to `server`. */
void sn_stream_trim_start(sn_stream_trim *trim, sn_exchanges *exchanges);

#endif
