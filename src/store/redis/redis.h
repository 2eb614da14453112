/* The Redis store: a filter as plain strings. docs/format.md lists the keys. */
#ifndef SEEN_STORE_REDIS_REDIS_H
#define SEEN_STORE_REDIS_REDIS_H

#include <stdatomic.h>

#include "client/client.h"
#include "core/bytes.h"
#include "store/store.h"
#include "util/error.h"
#include "util/scratch.h"

/* What one server was last found to offer. */
typedef struct sn_traits {
    atomic_bool module;
    atomic_bool transactions;
    atomic_bool short_of_memory;
    _Atomic uint8_t replicas;
    _Atomic uint64_t bulk_refused_until;
    _Atomic uint64_t module_refused_until;
} sn_traits;

typedef enum sn_binding {
    SN_LIVE,      /* the filter at the address */
    SN_STAGED,    /* a copy that is being written */
    SN_PUBLISHING /* a copy that may be at the address by now */
} sn_binding;

typedef struct sn_redis {
    sn_store store;
    sn_client *client;
    sn_scratch scratch;
    bool durable;                   /* it waits for replicas */
    char name[3 * SN_MAX_NAME + 1]; /* as in keys */

    uint64_t id;
    bool id_known;
    bool found; /* some key of a filter has been met at the address */
    sn_binding binding;
    uint8_t root[SN_ROOT_SIZE];
    atomic_bool leased;
    _Atomic uint64_t root_checked_at;

    _Atomic int64_t clock_offset; /* the server's time less the steady clock's */
    _Atomic uint64_t clock_read_at;

    _Atomic uint32_t new_share; /* of recent adds, in 256ths */
    _Atomic uint64_t module_probed_at;
    _Atomic uint8_t module_reach; /* 0, 1 or 2: no master has the module, some do, or all */
    _Atomic uint64_t load_probed_at;
    _Atomic uint64_t unprobed_items;
    sn_traits traits[SN_MAX_NODES];
} sn_redis;

static inline sn_redis *sn_redis_of(sn_store *store) {
    return (sn_redis *)store;
}

static inline sn_traits *sn_traits_at(sn_redis *redis, uint16_t slot) {
    return &redis->traits[sn_client_node_of(redis->client, slot)];
}

/* ---- keys.c ---- */

typedef struct sn_key {
    uint16_t slot;
    size_t size;
    char text[3 * SN_MAX_NAME + 100];
} sn_key;

void sn_escape_name(const char *name, char *escaped);
/* Turns a root's key into its filter's name, in place. NULL for any other key. */
const char *sn_name_in_key(char *key);

/* "seen:{NAME}" and a suffix: the keys that share the root's slot. */
void sn_key_beside_root(const sn_redis *redis, sn_key *key, const char *suffix);
/* Matches the shards, or the keys beside the root, of one filter or of all that had the name. */
void sn_key_pattern(const sn_redis *redis, const uint64_t *id, bool beside_root, sn_key *key);
void sn_root_key(const sn_redis *redis, sn_binding binding, sn_key *key);
void sn_anchor_key(const sn_redis *redis, sn_key *key);
void sn_marks_key(const sn_redis *redis, uint64_t id, sn_key *key);
void sn_layer_key(const sn_redis *redis, uint64_t id, uint64_t number, sn_key *key);
void sn_lease_key(const sn_redis *redis, sn_hash hash, sn_key *key);
uint16_t sn_shard_slot(uint64_t id, const sn_layer *layer, uint32_t shard);
void sn_shard_key(const sn_redis *redis, uint64_t id, const sn_layer *layer, uint32_t shard,
                  sn_key *key);

/* ---- records.c ---- */

/* A small value. One that is too long, or not a string, reads as one of the wrong size. */
typedef struct sn_record {
    sn_job job;
    sn_key key;
    bool found;
    size_t size;
    uint8_t bytes[SN_ROOT_SIZE + 1];
} sn_record;

/* The key is set by the caller. */
seen_status sn_record_read(sn_redis *redis, sn_record *record);
seen_status sn_record_write(sn_redis *redis, const sn_key *key, const uint8_t *bytes, size_t size,
                            bool replace);
seen_status sn_key_delete(sn_redis *redis, const sn_key *key);

/* The root and the marks, read to learn that the filter is still there. */
typedef struct sn_root_check {
    sn_record root;
    sn_record marks;
} sn_root_check;

void sn_root_check_start(sn_redis *redis, sn_root_check *check, sn_jobs *jobs);
seen_status sn_root_check_finish(sn_redis *redis, const sn_root_check *check, sn_marks *marks);

seen_status sn_redis_read_marks(sn_store *store, sn_marks *marks);
seen_status sn_redis_raise_mark(sn_store *store, sn_mark mark, uint64_t value);
seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
seen_status sn_redis_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                                    sn_layer *layers);

/* ---- lifecycle.c ---- */

seen_status sn_redis_open(sn_store *store, sn_root *root);
seen_status sn_redis_create(sn_store *store, const sn_root *root, bool staged);
seen_status sn_redis_publish(sn_store *store, bool overwrite);
seen_status sn_redis_destroy(sn_store *store);
/* A second copy of the root, in another slot, which shows that a missing root was lost. */
seen_status sn_redis_write_anchor(sn_redis *redis);

/* ---- stubs.c and scan.c ---- */

/* Deletes a key that a write made anew, which has zeros at `mark_at`. Keeps the last error. */
void sn_remove_stub(sn_redis *redis, const sn_key *key, size_t mark_at, bool whatever_mark);
/* Deletes the keys that match, on every master. */
seen_status sn_redis_delete_matching(sn_redis *redis, const char *pattern);

/* ---- shard_job.c ---- */

/* A job on one shard, and what the shard's header said. */
typedef struct sn_shard_job {
    sn_job job;
    sn_redis *redis;
    const sn_layer *layer;
    uint32_t shard;
    bool stub;   /* it wrote to a missing key, and so made one that is no shard */
    bool padded; /* it lengthened a truncated shard, which would now pass for sound */
    bool sealed;
    uint64_t count;
} sn_shard_job;

void sn_shard_job_init(sn_shard_job *job, const sn_job_ops *ops, sn_redis *redis,
                       const sn_layer *layer, uint32_t shard);
void sn_shard_job_key(const sn_shard_job *job, sn_key *key);
/* Marks a job that writes these many bytes, so that replicas keep up. */
void sn_shard_job_replicates(sn_shard_job *job, size_t bytes);
seen_status sn_shard_lost(const sn_shard_job *job, const char *problem);
/* NULL, or what a stamp says is wrong. */
const char *sn_stamp_problem(const sn_shard_job *job, uint64_t stamp);
/* As sn_reply_expect, but a key of another type is a lost shard. */
seen_status sn_shard_expect(const sn_shard_job *job, const sn_reply *reply, sn_reply_type type);
/* The reply to a GET: the shard's blocks. */
seen_status sn_shard_take_whole(sn_shard_job *job, const sn_reply *reply, uint8_t **blocks);

/* A command that reads the stamp and the count. With `fence` it also makes a real write, without
 * which WAIT would not cover what was read. */
void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence);
seen_status sn_shard_take_header(sn_shard_job *job, const sn_reply *reply);
/* The start of a BITFIELD that reads the stamp, changes the count and takes `more` arguments. */
void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change, size_t more);
/* Its reply, which has `more` further integers. */
seen_status sn_shard_take_counted(sn_shard_job *job, const sn_reply *reply, size_t more);

/* A transaction that ORs a delta into the shard. The first returns the delta's blocks, zeroed, for
 * the caller to fill, or NULL; the last gives the reply to the command before the OR. */
uint8_t *sn_write_or_start(const sn_shard_job *job, sn_writer *writer);
void sn_write_or_end(const sn_shard_job *job, sn_writer *writer, bool fetch_blocks);
seen_status sn_shard_take_or(sn_shard_job *job, const sn_reply *replies, const sn_reply **before);

/* Deletes the key that a job made by writing to a lost shard. */
void sn_shard_remove_stub(const sn_shard_job *job);

/* ---- layers.c and shards.c ---- */

seen_status sn_redis_make_layer(sn_store *store, sn_layer *layer);
seen_status sn_redis_seal_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_remove_layer(sn_store *store, const sn_layer *layer);
seen_status sn_redis_delete_layer(sn_redis *redis, uint64_t id, const sn_layer *layer);
seen_status sn_redis_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                            sn_shard_state *states);
seen_status sn_redis_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                  bool sealed);
seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count);
seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count);
seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added);

/* ---- servers.c, clock.c and advice.c ---- */

/* One command, put to every master. */
typedef struct sn_poll {
    sn_call *calls;
    size_t count;
} sn_poll;

/* An `optional` poll is brief. A master that did not answer has no reply. Free it in any case. */
seen_status sn_poll_masters(sn_redis *redis, bool optional, const char *command, sn_poll *poll);
void sn_poll_free(sn_poll *poll);
/* The value of a field in a reply to INFO, up to its line's end, or NULL. */
const char *sn_info_field(const sn_reply *info, const char *name);
/* 0 where there is none. */
uint64_t sn_info_number(const sn_reply *info, const char *name);

/* Each asks the masters again, unless what it knows is at most this old. */
void sn_probe_module(sn_redis *redis, uint64_t max_age_ms);
void sn_probe_load(sn_redis *redis);

seen_status sn_redis_check_room(sn_store *store, uint64_t bytes);
seen_status sn_redis_now(sn_store *store, uint64_t *now);
const char *sn_redis_path(sn_store *store, bool ask);
seen_status sn_redis_advise(sn_store *store, const sn_reporter *reporter);
seen_status sn_redis_proxy_cannot(const sn_redis *redis, const char *feature);

/* ---- batch/ and leases.c ---- */

seen_status sn_redis_visit(sn_store *store, sn_visit *visit);
seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request);

#endif
