/* The bulk path: whole shards travel, and the kernel runs here. A write fetches the shard and ORs a
 * delta into it in one transaction, and finds the winners by a replay on the fetched bytes. */
#include "core/kernel.h"
#include "store/redis/batch/path.h"
#include "util/system.h"

static void run_kernel(const sn_slice *slice, uint8_t *blocks, bool add) {
    sn_bitmap bitmap = {.geometry = slice->shard.layer->geometry};
    bitmap.blocks = blocks;
    sn_kernel_run(&bitmap, slice->items->hashes + slice->first, slice->count, add,
                  slice->items->absent + slice->first);
}

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GET %b", key.text, key.size);
    if (exchange->durable) {
        sn_write_header_read(writer, &key, true);
    }
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&slice->shard, replies, &blocks));
    run_kernel(slice, blocks, false);
    return exchange->durable ? sn_shard_take_header(&slice->shard, replies + 1) : SEEN_OK;
}

static void prepare_read(sn_slice *slice) {
    slice->shard.exchange.weight = (uint32_t)sn_shard_size(&slice->shard.layer->geometry);
}

static void encode_write(sn_exchange *exchange, sn_writer *writer) {
    const sn_slice *slice = (sn_slice *)exchange;
    uint8_t *delta = sn_write_or_start(&slice->shard, writer);
    if (delta != NULL) {
        run_kernel(slice, delta, true);
    }
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    sn_write(writer, "GET %b", key.text, key.size);
    sn_write_or_end(&slice->shard, writer);
}

static seen_status decode_write(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    const sn_reply *before = NULL;
    SN_TRY(sn_shard_take_or(&slice->shard, replies, &before));
    slice->forbidden = exchange->refused;
    if (exchange->refused) {
        return SEEN_OK;
    }
    uint8_t *blocks;
    SN_TRY(sn_shard_take_whole(&slice->shard, before, &blocks));
    run_kernel(slice, blocks, true);
    slice->written = slice->count;
    return SEEN_OK;
}

static void prepare_write(sn_slice *slice) {
    size_t size = sn_shard_size(&slice->shard.layer->geometry);
    slice->shard.exchange.weight = (uint32_t)(2 * size);
    slice->shard.exchange.spans_keys = true;
    sn_shard_exchange_replicates(&slice->shard, size);
}

/* It cannot stop at a quota, so in a growing filter a read must first tell the room. */
static bool writes_unread(const sn_pass *pass, bool blind) {
    (void)blind;
    return !pass->bounded;
}

static void note_refusal(sn_traits *traits, const sn_slice *slice) {
    if (slice->shard.exchange.cut || slice->shard.exchange.doubt) {
        /* Its limits or its ACL may have changed, so find them out again. */
        traits->transactions &= slice->shard.exchange.cut;
        traits->carried_size = 0;
    } else if (slice->forbidden) {
        traits->bulk_refused_until = sn_steady_ms() + (uint64_t)15 * SN_REFUSAL_MS;
    }
}

const sn_path_ops sn_bulk_path = {
    .event = SN_BULK_REQUEST,
    .read = {{encode_read, decode_read}, UINT32_MAX, prepare_read},
    .write = {{encode_write, decode_write}, UINT32_MAX, prepare_write},
    .writes_unread = writes_unread,
    .note_refusal = note_refusal};
