/* The module path: hashes go to the server, where the kernel runs. */
#include "core/module_wire.h"
#include "store/redis/batch/sheet.h"

static void encode(sn_task *task, sn_writer *writer, bool add) {
    const sn_shard_job *shard = &task->shard;
    sn_key key;
    sn_shard_job_key(shard, &key);
    sn_write_command(writer, 3);
    if (add) {
        SN_WRITE_LITERAL(writer, "$8\r\nSEEN.ADD\r\n");
    } else {
        SN_WRITE_LITERAL(writer, "$10\r\nSEEN.CHECK\r\n");
    }
    sn_write_bytes(writer, key.text, key.size);
    uint8_t *request = sn_write_space(writer, SN_WIRE_HASHES_AT + task->count * SN_WIRE_HASH_SIZE);
    if (request != NULL) {
        sn_put(request, 8, sn_shard_stamp(shard->redis->id, shard->layer->number, shard->shard));
        sn_put(request + SN_WIRE_QUOTA_AT, 8, task->quota);
        for (size_t i = 0; i < task->count; i++) {
            sn_hash hash = task->sheet->hashes[task->first + i];
            hash.place = sn_place_in_shard(&shard->layer->geometry, hash);
            sn_wire_put_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE, hash);
        }
    }
    if (shard->job.durable && shard->redis->durable) {
        sn_write_header_read(writer, &key, true);
    }
}

static void encode_look(sn_job *job, sn_writer *writer) {
    encode((sn_task *)job, writer, false);
}

static void encode_write(sn_job *job, sn_writer *writer) {
    encode((sn_task *)job, writer, true);
}

static seen_status decode(sn_job *job, const sn_reply *reply) {
    sn_task *task = (sn_task *)job;
    /* The module is gone or forbidden, or the shard is lost. The plain path will tell which. */
    job->refused = reply->type == SN_ERROR;
    if (job->refused) {
        return SEEN_OK;
    }
    if (reply->type != SN_STRING || reply->size != sn_wire_reply_size(task->count)) {
        return sn_reply_malformed();
    }
    if (job->commands > 1) {
        job->doubt |= reply[1].type != SN_ARRAY;
        SN_TRY(sn_shard_take_header(&task->shard, reply + 1));
    }
    const uint8_t *bytes = (uint8_t *)reply->text;
    task->written = (uint32_t)sn_get(bytes + SN_WIRE_ADDED_AT, 4);
    if (task->written > task->count ||
        sn_stamp_problem(&task->shard, sn_get(bytes + SN_WIRE_STAMP_AT, 8)) != NULL) {
        return sn_reply_malformed();
    }
    task->shard.sealed = sn_stamp_sealed(sn_get(bytes + SN_WIRE_STAMP_AT, 8));
    task->shard.count = sn_get(bytes + SN_WIRE_COUNT_AT, 8);
    uint8_t *absent = task->sheet->absent + task->first;
    for (uint32_t i = 0, count = task->count; i < count; i++) {
        absent[i] = (bytes[SN_WIRE_BITMAP_AT + i / 8] >> (7 - i % 8)) & 1;
    }
    uint32_t added = 0;
    for (uint32_t i = 0; i < task->written; i++) {
        added += absent[i];
    }
    task->charged = added;
    return SEEN_OK;
}

static void prepare_look(sn_task *task) {
    task->shard.job.weight = task->count * SN_WIRE_HASH_SIZE;
}

static void prepare_write(sn_task *task) {
    prepare_look(task);
    sn_shard_job_replicates(&task->shard,
                            task->count * (task->shard.layer->geometry.block_size + 80));
}

const sn_path_ops sn_module_path = {
    .look = {{encode_look, decode}, SN_WIRE_MAX_HASHES, prepare_look},
    .write = {{encode_write, decode}, SN_WIRE_MAX_HASHES, prepare_write}};
