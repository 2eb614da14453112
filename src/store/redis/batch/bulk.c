/* The bulk path: whole shards travel, and the kernel runs here. A write fetches the shard and ORs a
 * delta into it in one transaction, and finds the winners by a replay on the fetched bytes. */
#include "core/kernel.h"
#include "store/redis/batch/sheet.h"

static void run_kernel(const sn_task *task, uint8_t *blocks, bool add) {
    sn_bitmap bitmap = {.geometry = task->shard.layer->geometry};
    bitmap.blocks = blocks;
    sn_kernel_run(&bitmap, task->sheet->hashes + task->first, task->count, add,
                  task->sheet->absent + task->first);
}

static void encode_look(sn_job *job, sn_writer *writer) {
    sn_key key;
    sn_shard_job_key((sn_shard_job *)job, &key);
    sn_write(writer, "GET %b", key.text, key.size);
    if (job->durable) {
        sn_write_header_read(writer, &key, true);
    }
}

static seen_status decode_look(sn_job *job, const sn_reply *replies) {
    sn_task *task = (sn_task *)job;
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&task->shard, replies, &blocks));
    run_kernel(task, blocks, false);
    return job->durable ? sn_shard_take_header(&task->shard, replies + 1) : SEEN_OK;
}

static void prepare_look(sn_task *task) {
    task->shard.job.weight = (uint32_t)sn_shard_size(&task->shard.layer->geometry);
}

static void encode_write(sn_job *job, sn_writer *writer) {
    const sn_task *task = (sn_task *)job;
    uint8_t *delta = sn_write_or_start(&task->shard, writer);
    if (delta != NULL) {
        run_kernel(task, delta, true);
    }
    sn_write_or_end(&task->shard, writer, true);
}

static seen_status decode_write(sn_job *job, const sn_reply *replies) {
    sn_task *task = (sn_task *)job;
    const sn_reply *before = NULL;
    SN_TRY(sn_shard_take_or(&task->shard, replies, &before));
    task->forbidden = job->refused;
    if (job->refused) {
        return SEEN_OK;
    }
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&task->shard, before, &blocks));
    run_kernel(task, blocks, true);
    task->written = task->count;
    return SEEN_OK;
}

static void prepare_write(sn_task *task) {
    size_t size = sn_shard_size(&task->shard.layer->geometry);
    task->shard.job.weight = (uint32_t)(2 * size);
    task->shard.job.spans_keys = true;
    sn_shard_job_replicates(&task->shard, size);
}

const sn_path_ops sn_bulk_path = {
    .look = {{encode_look, decode_look}, UINT32_MAX, prepare_look},
    .write = {{encode_write, decode_write}, UINT32_MAX, prepare_write}};
