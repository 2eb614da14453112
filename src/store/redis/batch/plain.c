/* The plain path: GETRANGE each block, then BITFIELD the missing bits. The old bits that BITFIELD
 * returns name the winner: whoever sets an item's last clear bit. */
#include "core/kernel.h"
#include "store/redis/batch/path.h"

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    const sn_slice *slice = (sn_slice *)exchange;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
        size_t offset = SN_HEADER_SIZE + sn_block_offset(geometry, slice->items->hashes[i]);
        sn_write_command(writer, 4);
        SN_WRITE_LITERAL(writer, "$8\r\nGETRANGE\r\n");
        sn_write_bytes(writer, key.text, key.size);
        sn_write_number(writer, offset);
        sn_write_number(writer, offset + geometry->block_size - 1);
    }
    sn_write_header_read(writer, &key, exchange->durable);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    sn_grouped *items = slice->items;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    bool whole = true;
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++, replies++) {
        SN_TRY(sn_shard_expect(&slice->shard, replies, SN_STRING));
        if (replies->size > geometry->block_size) {
            return sn_reply_malformed();
        }
        whole = whole && replies->size == geometry->block_size;
        items->lanes[i] =
            whole ? sn_missing_lanes(geometry, (uint8_t *)replies->text, items->hashes[i]) : 0;
        items->absent[i] = items->lanes[i] != 0;
    }
    SN_TRY(sn_shard_take_header(&slice->shard, replies));
    return whole ? SEEN_OK : sn_shard_lost(&slice->shard, "has the wrong length");
}

static void prepare_read(sn_slice *slice) {
    slice->shard.exchange.weight = slice->count * (slice->shard.layer->geometry.block_size + 80);
}

static size_t count_bits(const sn_slice *slice) {
    size_t bits = 0;
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
        bits += (size_t)__builtin_popcount(slice->items->lanes[i]);
    }
    return bits;
}

static void encode_write(sn_exchange *exchange, sn_writer *writer) {
    const sn_slice *slice = (sn_slice *)exchange;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    uint32_t width = sn_lane_width(geometry);
    bool fence = slice->shard.redis->durable;
    /* A server that has taken over or restarted since the read may lack bits that the read saw. */
    if (!sn_same_server(slice->group->lanes_from, exchange->connection)) {
        for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
            slice->items->lanes[i] = UINT32_MAX >> (32 - geometry->lanes);
        }
    }
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    if (exchange->reads_first) {
        sn_write(writer, "STRLEN %b", key.text, key.size);
    }
    sn_write_count_change(writer, &key, slice->charged, 4 * (count_bits(slice) + fence));
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
        sn_hash hash = slice->items->hashes[i];
        uint64_t block = (SN_HEADER_SIZE + sn_block_offset(geometry, hash)) * 8;
        for (uint32_t lanes = slice->items->lanes[i]; lanes != 0; lanes &= lanes - 1) {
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

/* If STRLEN was refused, the write has run all the same, and must name its winner. */
static seen_status take_length(sn_shard_exchange *shard, const sn_reply *reply) {
    int64_t size = (int64_t)sn_shard_size(&shard->layer->geometry);
    if (reply->type != SN_INTEGER || reply->integer == size) {
        return SEEN_OK;
    }
    shard->padded = reply->integer < size;
    return sn_shard_lost(shard, "has the wrong length");
}

static seen_status decode_write(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    const sn_reply *reply = exchange->reads_first ? sn_reply_next(replies) : replies;
    SN_TRY(sn_shard_take_counted(&slice->shard, reply,
                                 count_bits(slice) + slice->shard.redis->durable));
    SN_TRY(exchange->reads_first ? take_length(&slice->shard, replies) : SEEN_OK);
    const sn_reply *old_bit = reply + 3;
    for (uint32_t i = slice->first; i < slice->first + slice->count; i++) {
        bool flipped = false;
        for (uint32_t lanes = slice->items->lanes[i]; lanes != 0; lanes &= lanes - 1, old_bit++) {
            if ((uint64_t)old_bit->integer > 1) {
                return sn_reply_malformed();
            }
            flipped |= old_bit->integer == 0;
        }
        slice->items->absent[i] = flipped;
    }
    slice->written = slice->count;
    return SEEN_OK;
}

static void prepare_write(sn_slice *slice) {
    slice->shard.exchange.weight =
        slice->count * slice->shard.layer->geometry.lanes * SN_BYTES_PER_BIT;
    sn_shard_exchange_replicates(&slice->shard, slice->shard.exchange.weight);
    /* BITFIELD takes the lost end of a shard for zeros, so a blind write asks for the length. */
    slice->shard.exchange.reads_first = !slice->group->read;
    /* Nearly all of them win, so counting them here saves a round trip. */
    slice->charged = slice->group->reserved ? 0 : slice->count;
}

static bool writes_unread(const sn_pass *pass, bool blind) {
    (void)pass;
    return blind;
}

/* The server regrows a BITFIELD's list for each field, so long ones cost more an item. */
const sn_path_ops sn_plain_path = {.event = SN_PLAIN_REQUEST,
                                   .read = {{encode_read, decode_read}, 256, prepare_read},
                                   .write = {{encode_write, decode_write}, 16, prepare_write},
                                   .finds_lanes = true,
                                   .writes_unread = writes_unread};
