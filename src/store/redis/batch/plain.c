/* The plain path: GETRANGE each block, then BITFIELD the missing bits. The old bits that BITFIELD
 * returns name the winner: whoever sets an item's last clear bit. */
#include "core/kernel.h"
#include "store/redis/batch/sheet.h"

static void encode_look(sn_job *job, sn_writer *writer) {
    const sn_task *task = (sn_task *)job;
    const sn_geometry *geometry = &task->shard.layer->geometry;
    sn_key key;
    sn_shard_job_key(&task->shard, &key);
    for (uint32_t i = task->first; i < task->first + task->count; i++) {
        size_t offset = SN_HEADER_SIZE + sn_block_offset(geometry, task->sheet->hashes[i]);
        sn_write_command(writer, 4);
        SN_WRITE_LITERAL(writer, "$8\r\nGETRANGE\r\n");
        sn_write_bytes(writer, key.text, key.size);
        sn_write_number(writer, offset);
        sn_write_number(writer, offset + geometry->block_size - 1);
    }
    sn_write_header_read(writer, &key, job->durable);
}

static seen_status decode_look(sn_job *job, const sn_reply *replies) {
    sn_task *task = (sn_task *)job;
    sn_sheet *sheet = task->sheet;
    const sn_geometry *geometry = &task->shard.layer->geometry;
    bool whole = true;
    for (uint32_t i = task->first; i < task->first + task->count; i++, replies++) {
        SN_TRY(sn_shard_expect(&task->shard, replies, SN_STRING));
        if (replies->size > geometry->block_size) {
            return sn_reply_malformed();
        }
        whole = whole && replies->size == geometry->block_size;
        sheet->lanes[i] =
            whole ? sn_missing_lanes(geometry, (uint8_t *)replies->text, sheet->hashes[i]) : 0;
        sheet->absent[i] = sheet->lanes[i] != 0;
    }
    SN_TRY(sn_shard_take_header(&task->shard, replies));
    return whole ? SEEN_OK : sn_shard_lost(&task->shard, "has the wrong length");
}

static void prepare_look(sn_task *task) {
    task->shard.job.weight = task->count * (task->shard.layer->geometry.block_size + 80);
}

static size_t count_bits(const sn_task *task) {
    size_t bits = 0;
    for (uint32_t i = task->first; i < task->first + task->count; i++) {
        bits += (size_t)__builtin_popcount(task->sheet->lanes[i]);
    }
    return bits;
}

static void encode_write(sn_job *job, sn_writer *writer) {
    const sn_task *task = (sn_task *)job;
    const sn_geometry *geometry = &task->shard.layer->geometry;
    uint32_t width = sn_lane_width(geometry);
    bool fence = task->shard.redis->durable;
    /* A server that has taken over or restarted since the look may lack bits that the look saw. */
    if (sn_client_epoch(task->shard.redis->client) != task->sheet->epoch) {
        for (uint32_t i = task->first; i < task->first + task->count; i++) {
            task->sheet->lanes[i] = sn_all_lanes(task->shard.layer);
        }
    }
    sn_key key;
    sn_shard_job_key(&task->shard, &key);
    sn_write_count_change(writer, &key, task->charged, 4 * (count_bits(task) + fence));
    for (uint32_t i = task->first; i < task->first + task->count; i++) {
        sn_hash hash = task->sheet->hashes[i];
        uint64_t block = (SN_HEADER_SIZE + sn_block_offset(geometry, hash)) * 8;
        for (uint32_t lanes = task->sheet->lanes[i]; lanes != 0; lanes &= lanes - 1) {
            SN_WRITE_LITERAL(writer, "$3\r\nSET\r\n$2\r\nu1\r\n");
            sn_write_number(writer,
                            block + sn_lane_bit(hash, (uint32_t)__builtin_ctz(lanes), width));
            SN_WRITE_LITERAL(writer, "$1\r\n1\r\n");
        }
    }
    if (fence) {
        SN_WRITE_LITERAL(writer, "$6\r\nINCRBY\r\n$3\r\ni64\r\n$3\r\n256\r\n$1\r\n1\r\n");
    }
}

static seen_status decode_write(sn_job *job, const sn_reply *reply) {
    sn_task *task = (sn_task *)job;
    SN_TRY(
        sn_shard_take_counted(&task->shard, reply, count_bits(task) + task->shard.redis->durable));
    const sn_reply *old_bit = reply + 3;
    for (uint32_t i = task->first; i < task->first + task->count; i++) {
        bool flipped = false;
        for (uint32_t lanes = task->sheet->lanes[i]; lanes != 0; lanes &= lanes - 1, old_bit++) {
            if ((uint64_t)old_bit->integer > 1) {
                return sn_reply_malformed();
            }
            flipped |= old_bit->integer == 0;
        }
        task->sheet->absent[i] = flipped;
    }
    task->written = task->count;
    return SEEN_OK;
}

static void prepare_write(sn_task *task) {
    task->shard.job.weight = task->count * task->shard.layer->geometry.lanes * SN_BYTES_PER_BIT;
    sn_shard_job_replicates(&task->shard, task->shard.job.weight);
    /* Nearly all of them win, so counting them here saves a round trip. */
    task->charged = task->group->reserved ? 0 : task->count;
}

/* The server regrows a BITFIELD's list for each field, so long ones cost more an item. */
const sn_path_ops sn_plain_path = {.look = {{encode_look, decode_look}, 256, prepare_look},
                                   .write = {{encode_write, decode_write}, 16, prepare_write}};
