/* The contents of one whole shard: reading, overwriting and merging. */
#include "store/redis/redis.h"
#include "util/system.h"

enum {
    PIECE_SIZE = 512 << 10, /* a server's query buffer may be as small as 1 MiB */
    MERGE_ATTEMPTS = 8      /* the slot may be moving */
};

typedef struct content_job {
    sn_shard_job shard;
    const uint8_t *source;
    uint8_t *target;
    uint64_t count;
    bool forbidden;
} content_job;

static seen_status run(content_job *job) {
    sn_job *only = &job->shard.job;
    only->next = NULL;
    seen_status status = sn_client_run(job->shard.redis->client, (sn_jobs){only, only});
    sn_shard_remove_stub(&job->shard);
    return status;
}

static void encode_read(sn_job *job, sn_writer *writer) {
    sn_key key;
    sn_shard_job_key((sn_shard_job *)job, &key);
    sn_write(writer, "GET %b", key.text, key.size);
}

static seen_status decode_read(sn_job *job, const sn_reply *reply) {
    content_job *read = (content_job *)job;
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&read->shard, reply, &blocks));
    memcpy(read->target, blocks, sn_blocks_size(&read->shard.layer->geometry));
    return SEEN_OK;
}

seen_status sn_redis_read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                uint8_t *blocks, uint64_t *count) {
    static const sn_job_ops operations = {encode_read, decode_read};
    content_job job = {0};
    sn_shard_job_init(&job.shard, &operations, sn_redis_of(store), layer, shard);
    job.target = blocks;
    SN_TRY(run(&job));
    *count = job.shard.count;
    return SEEN_OK;
}

/* The header is read first, so that a lost shard is not made anew at full size, and again last. */
static void encode_write(sn_job *job, sn_writer *writer) {
    const content_job *write = (content_job *)job;
    size_t size = sn_blocks_size(&write->shard.layer->geometry);
    sn_key key;
    sn_shard_job_key(&write->shard, &key);
    if (job->stage == 0) {
        sn_write_header_read(writer, &key, false);
        return;
    }
    for (size_t at = 0; at < size; at += PIECE_SIZE) {
        sn_write(writer, "SETRANGE %b %u %b", key.text, key.size, (uint64_t)(SN_HEADER_SIZE + at),
                 write->source + at, (size_t)sn_min(PIECE_SIZE, size - at));
    }
    sn_write(writer, "BITFIELD %b GET i64 128 SET u63 193 %u", key.text, key.size, write->count);
}

static seen_status decode_write(sn_job *job, const sn_reply *reply) {
    sn_shard_job *shard = (sn_shard_job *)job;
    if (job->stage == 0) {
        job->stage++;
        return sn_shard_take_header(shard, reply);
    }
    for (uint32_t i = 1; i < job->commands; i++) {
        SN_TRY(sn_shard_expect(shard, reply++, SN_INTEGER));
    }
    return sn_shard_take_counted(shard, reply, 0);
}

seen_status sn_redis_write_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count) {
    static const sn_job_ops operations = {encode_write, decode_write};
    content_job job = {.source = blocks, .count = count};
    sn_probe_load(sn_redis_of(store));
    sn_shard_job_init(&job.shard, &operations, sn_redis_of(store), layer, shard);
    sn_shard_job_replicates(&job.shard, sn_shard_size(&layer->geometry));
    return run(&job);
}

static void encode_merge(sn_job *job, sn_writer *writer) {
    const content_job *merge = (content_job *)job;
    uint8_t *delta = sn_write_or_start(&merge->shard, writer);
    if (delta != NULL) {
        memcpy(delta, merge->source, sn_blocks_size(&merge->shard.layer->geometry));
    }
    sn_write_or_end(&merge->shard, writer, false);
}

static seen_status decode_merge(sn_job *job, const sn_reply *replies) {
    const sn_reply *header = NULL;
    SN_TRY(sn_shard_take_or((sn_shard_job *)job, replies, &header));
    ((content_job *)job)->forbidden = job->refused;
    return job->refused ? SEEN_OK : sn_shard_take_header((sn_shard_job *)job, header);
}

static void encode_count(sn_job *job, sn_writer *writer) {
    sn_key key;
    sn_shard_job_key((sn_shard_job *)job, &key);
    sn_write_count_change(writer, &key, job->doubt ? 0 : (int64_t)((content_job *)job)->count, 0);
}

static seen_status decode_count(sn_job *job, const sn_reply *reply) {
    return sn_shard_take_counted((sn_shard_job *)job, reply, 0);
}

seen_status sn_redis_merge_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t added) {
    static const sn_job_ops merge_ops = {encode_merge, decode_merge};
    static const sn_job_ops count_ops = {encode_count, decode_count};

    sn_redis *redis = sn_redis_of(store);
    if (store->address->proxy) {
        return sn_redis_proxy_cannot(redis, "a merge (MULTI and BITOP)");
    }
    sn_probe_load(redis);
    content_job job = {.source = blocks, .count = added};
    for (int attempt = 0; !job.shard.job.done; attempt++) {
        if (attempt == MERGE_ATTEMPTS) {
            return job.forbidden ? sn_fail(SEEN_ERR_UNSUPPORTED,
                                           "cannot merge into %s: Redis refuses MULTI or BITOP, or "
                                           "is short of memory",
                                           store->address->display)
                                 : sn_fail(SEEN_ERR_UNAVAILABLE,
                                           "cannot merge into %s: a shard is moving, or its "
                                           "connection keeps breaking",
                                           store->address->display);
        }
        sn_sleep_us(attempt > 0 ? (uint64_t)4000 << attempt : 0);
        sn_shard_job_init(&job.shard, &merge_ops, redis, layer, shard);
        sn_shard_job_replicates(&job.shard, sn_shard_size(&layer->geometry));
        job.shard.job.spans_keys = true;
        SN_TRY(run(&job));
    }
    sn_shard_job_init(&job.shard, &count_ops, redis, layer, shard);
    sn_shard_job_replicates(&job.shard, 0);
    return run(&job);
}
