/* The commands and checks that all jobs on a shard share. Any write makes a missing key anew, full
 * of zeros, and a read of one gives zeros. So each job reads the stamp with its write, or after its
 * reads, and trusts nothing that came with a wrong one. */

#include "store/redis/redis.h"

void sn_shard_job_init(sn_shard_job *job, const sn_job_ops *ops, sn_redis *redis,
                       const sn_layer *layer, uint32_t shard) {
    *job = (sn_shard_job){.job = {.ops = ops, .slot = sn_shard_slot(redis->id, layer, shard)},
                          .redis = redis,
                          .layer = layer,
                          .shard = shard};
}

void sn_shard_job_key(const sn_shard_job *job, sn_key *key) {
    sn_shard_key(job->redis, job->redis->id, job->layer, job->shard, key);
}

void sn_shard_job_replicates(sn_shard_job *job, size_t bytes) {
    job->job.durable = true;
    job->job.replicated = (uint32_t)bytes;
    job->job.replicas = sn_traits_at(job->redis, job->job.slot)->replicas;
}

seen_status sn_shard_lost(const sn_shard_job *job, const char *problem) {
    sn_key key;
    sn_shard_job_key(job, &key);
    sn_set_message("(key %s) %s", key.text, problem);
    return sn_store_lost_shard(&job->redis->store, job->layer, job->shard, seen_last_error());
}

const char *sn_stamp_problem(const sn_shard_job *job, uint64_t stamp) {
    if (sn_stamp_matches(stamp, sn_shard_stamp(job->redis->id, job->layer->number, job->shard))) {
        return NULL;
    }
    return sn_stamp_matches(stamp, 0) ? "is missing" : "was replaced";
}

/* Fails unless `stamp` is this shard's, and notes the seal. */
static seen_status take_stamp(sn_shard_job *job, uint64_t stamp) {
    const char *problem = sn_stamp_problem(job, stamp);
    job->stub = job->job.durable && sn_stamp_matches(stamp, 0);
    job->sealed = sn_stamp_sealed(stamp);
    return problem != NULL ? sn_shard_lost(job, problem) : SEEN_OK;
}

seen_status sn_shard_expect(const sn_shard_job *job, const sn_reply *reply, sn_reply_type type) {
    if (reply->type != type && sn_reply_is_error(reply, "WRONGTYPE")) {
        return sn_shard_lost(job, "was replaced");
    }
    if (sn_reply_is_error(reply, "ERR") &&
        (strstr(reply->text, "offset") != NULL || strstr(reply->text, "proto-max") != NULL)) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "Redis refuses a shard's size: raise proto-max-bulk-len to 4mb or more");
    }
    return sn_reply_expect(reply, type);
}

/* `fields` start at the stamp. */
static seen_status take_fields(sn_shard_job *job, const char *fields, size_t size) {
    const uint8_t *bytes = (const uint8_t *)fields;
    SN_TRY(take_stamp(job, size >= 16 ? sn_get(bytes, 8) : 0));
    job->count = size >= 16 ? sn_get(bytes + SN_COUNT_AT - SN_STAMP_AT, 8) : 0;
    return SEEN_OK;
}

seen_status sn_shard_take_whole(sn_shard_job *job, const sn_reply *reply, uint8_t **blocks) {
    if (reply->type != SN_NIL) {
        SN_TRY(sn_shard_expect(job, reply, SN_STRING));
    }
    bool has_header = reply->size >= SN_HEADER_SIZE;
    SN_TRY(take_fields(job, has_header ? reply->text + SN_STAMP_AT : NULL, has_header ? 16 : 0));
    if (reply->size != sn_shard_size(&job->layer->geometry)) {
        job->padded = job->job.spans_keys && reply->size < sn_shard_size(&job->layer->geometry);
        return sn_shard_lost(job, "has the wrong length");
    }
    *blocks = (uint8_t *)reply->text + SN_HEADER_SIZE;
    return SEEN_OK;
}

/* The offsets below are these fields', in bits or bytes. A count's top bit is never set. */
_Static_assert(SN_STAMP_AT == 16 && SN_COUNT_AT == 24 && SN_FENCE_AT == 32, "see the commands");

void sn_write_header_read(sn_writer *writer, const sn_key *key, bool fence) {
    sn_write(writer,
             fence ? "BITFIELD %b GET i64 128 GET u63 193 INCRBY i64 256 1" : "GETRANGE %b 16 31",
             key->text, key->size);
}

seen_status sn_shard_take_header(sn_shard_job *job, const sn_reply *reply) {
    if (reply->type == SN_ARRAY) {
        return sn_shard_take_counted(job, reply, 1);
    }
    SN_TRY(sn_shard_expect(job, reply, SN_STRING));
    return take_fields(job, reply->text, reply->size);
}

void sn_write_count_change(sn_writer *writer, const sn_key *key, int64_t change, size_t more) {
    /* A clear may have reset the count since it was raised. */
    sn_write_start(writer, more,
                   change < 0 ? "BITFIELD %b GET i64 128 OVERFLOW SAT INCRBY u63 193 %d"
                              : "BITFIELD %b GET i64 128 INCRBY u63 193 %d",
                   key->text, key->size, change);
}

seen_status sn_shard_take_counted(sn_shard_job *job, const sn_reply *reply, size_t more) {
    SN_TRY(sn_shard_expect(job, reply, SN_ARRAY));
    SN_TRY(sn_reply_expect_integers(reply, 2 + more));
    job->count = (uint64_t)reply[2].integer;
    return take_stamp(job, (uint64_t)reply[1].integer);
}

static void delta_key(const sn_shard_job *job, sn_key *key) {
    sn_shard_job_key(job, key);
    key->size = (size_t)(stpcpy(key->text + key->size, ":delta") - key->text);
}

/* The delta lives only inside the transaction, so no crash can leave it behind. */
uint8_t *sn_write_or_start(const sn_shard_job *job, sn_writer *writer) {
    sn_key delta;
    delta_key(job, &delta);
    size_t size = sn_shard_size(&job->layer->geometry);
    sn_write(writer, "MULTI");
    sn_write_start(writer, 1, "SET %b", delta.text, delta.size);
    uint8_t *bytes = sn_write_space(writer, size);
    return bytes != NULL ? (uint8_t *)memset(bytes, 0, size) + SN_HEADER_SIZE : NULL;
}

void sn_write_or_end(const sn_shard_job *job, sn_writer *writer, bool fetch_blocks) {
    sn_key key;
    sn_key delta;
    sn_shard_job_key(job, &key);
    delta_key(job, &delta);
    if (fetch_blocks) {
        sn_write(writer, "GET %b", key.text, key.size);
    } else {
        sn_write_header_read(writer, &key, false);
    }
    sn_write(writer, "BITOP OR %b %b %b", key.text, key.size, key.text, key.size, delta.text,
             delta.size);
    sn_write(writer, "DEL %b", delta.text, delta.size);
    sn_write(writer, "EXEC");
}

seen_status sn_shard_take_or(sn_shard_job *job, const sn_reply *replies, const sn_reply **before) {
    const sn_reply *reply = replies;
    const sn_reply *error = NULL;
    for (int command = 0; command < 5; command++, reply = sn_reply_next(reply)) {
        error = error == NULL && reply->type == SN_ERROR ? reply : error;
    }
    /* Without MULTI the rest ran one by one, so what they read proves nothing. */
    job->job.doubt |= replies->type == SN_ERROR;
    if (reply->type == SN_ARRAY && reply->size == 4 && error == NULL) {
        *before = sn_reply_next(reply + 1);
        const sn_reply *ored = sn_reply_next(*before);
        job->job.refused =
            reply[1].type == SN_ERROR || (ored->type == SN_ERROR && (*before)->type != SN_ERROR);
        return SEEN_OK;
    }
    if (reply->type != SN_ERROR && reply->type != SN_NIL && error == NULL) {
        return sn_reply_malformed();
    }
    job->job.refused = true;
    if (error != NULL && job->redis->store.address->path == SN_PATH_BULK) {
        return sn_reply_expect(error, SN_STATUS);
    }
    return SEEN_OK;
}

void sn_shard_remove_stub(const sn_shard_job *job) {
    if (job->stub || job->padded) {
        sn_key key;
        sn_shard_job_key(job, &key);
        sn_remove_stub(job->redis, &key, SN_STAMP_AT, job->padded);
    }
}
