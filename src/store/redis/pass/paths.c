/* The three paths by which a group of items reaches its shard, and the choice among them. They give
 * the same answers and store the same bytes, and differ in where the bits are tested:
 *
 *   - The plain path fetches each item's block, and sets the clear bits with BITFIELD. Every server
 *     and proxy allows it.
 *   - The bulk path fetches the whole shard, which is cheaper for a large group.
 *   - The module path sends the hashes to seen-module.so, inside the server.
 *
 * Each path has a read and a write. Each of those is three functions: `prepare` fills in a slice,
 * `encode` writes its commands, and `decode` takes the replies and fills in the items' `absent`.
 * The client may encode and decode a slice more than once. docs/paths.md is the user's view. */
#include "core/kernel.h"
#include "core/module_wire.h"
#include "place/probes.h"
#include "store/redis/pass/internal.h"
#include "store/redis/shards.h"
#include "util/system.h"

enum {
    /* Sizes on the wire, in bytes. */
    BYTES_PER_SET_BIT = 42, /* to set one bit with BITFIELD */
    BLOCK_FRAMING = 80,     /* around one block, in a GETRANGE or a replica's SETRANGE */

    /* How long a path is left alone after a server has refused it. */
    MODULE_REFUSAL_MS = 2000,
    BULK_REFUSAL_MS = 30000
};

/* ---- The plain path ---- */

/* The header is read last, so that a sound stamp vouches for the blocks that were read before. */
static void encode_plain_read(sn_exchange *exchange, sn_writer *writer) {
    const sn_slice *slice = (sn_slice *)exchange;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
        size_t offset = SN_HEADER_SIZE + sn_block_offset(geometry, slice->items->hashes[i]);
        sn_write_command(writer, 4);
        SN_WRITE_LITERAL(writer, "$8\r\nGETRANGE\r\n");
        sn_write_bytes(writer, key.text, key.size);
        sn_write_number(writer, offset);
        sn_write_number(writer, offset + geometry->block_size - 1);
    }
    sn_write_header_read(writer, &key, exchange->durable);
}

static seen_status decode_plain_read(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    sn_grouped_items *items = slice->items;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    bool blocks_are_whole = true;
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++, replies++) {
        SN_TRY(sn_shard_expect(&slice->shard, replies, SN_STRING));
        if (replies->size > geometry->block_size) {
            return sn_reply_malformed();
        }
        blocks_are_whole = blocks_are_whole && replies->size == geometry->block_size;
        const uint8_t *block = (uint8_t *)replies->text;
        items->clear_lanes[i] =
            blocks_are_whole ? sn_missing_lanes(geometry, block, items->hashes[i]) : 0;
        items->absent[i] = items->clear_lanes[i] != 0;
    }
    /* A short block is reported only after the header is checked, since the header tells a missing
     * shard from a truncated shard. */
    SN_TRY(sn_shard_decode_header(&slice->shard, replies));
    return blocks_are_whole ? SEEN_OK : sn_shard_lost(&slice->shard, "has the wrong length");
}

static void prepare_plain_read(sn_slice *slice) {
    slice->shard.exchange.weight =
        slice->size * (slice->shard.layer->geometry.block_size + BLOCK_FRAMING);
}

static size_t count_clear_lanes(const sn_slice *slice) {
    size_t lanes = 0;
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
        lanes += (size_t)__builtin_popcount(slice->items->clear_lanes[i]);
    }
    return lanes;
}

/* How many fields follow the stamp and the count in a plain write: one for each bit, and the fence
 * if the handle waits for replicas. */
static size_t count_plain_fields(const sn_slice *slice) {
    return count_clear_lanes(slice) + (slice->shard.redis->waits_for_replicas ? 1 : 0);
}

/* One BITFIELD reads the stamp, raises the count, and sets the bits that the read found clear. */
static void encode_plain_write(sn_exchange *exchange, sn_writer *writer) {
    const sn_slice *slice = (sn_slice *)exchange;
    const sn_geometry *geometry = &slice->shard.layer->geometry;
    uint32_t width = sn_lane_width(geometry);
    /* All of an item's bits are written if there was no read, or if the server may have restarted
     * or failed over since the read. Such a server may lack bits that the read saw. */
    if (!sn_same_server(slice->group->lanes_read_over, exchange->connection)) {
        for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
            slice->items->clear_lanes[i] = UINT32_MAX >> (32 - geometry->lanes);
        }
    }
    sn_key key;
    sn_shard_exchange_key(&slice->shard, &key);
    if (exchange->reads_first) {
        sn_write(writer, "STRLEN %b", key.text, key.size);
    }
    sn_write_count_change(writer, &key, slice->count_raised_by, count_plain_fields(slice));
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
        sn_hash hash = slice->items->hashes[i];
        uint64_t block = (SN_HEADER_SIZE + sn_block_offset(geometry, hash)) * 8;
        for (uint32_t lanes = slice->items->clear_lanes[i]; lanes != 0; lanes &= lanes - 1) {
            SN_WRITE_LITERAL(writer, "$3\r\nSET\r\n$2\r\nu1\r\n");
            sn_write_number(writer,
                            block + sn_lane_bit(hash, (uint32_t)__builtin_ctz(lanes), width));
            SN_WRITE_LITERAL(writer, "$1\r\n1\r\n");
        }
    }
    if (slice->shard.redis->waits_for_replicas) { /* INCRBY i64 256 1 raises the fence. */
        SN_WRITE_LITERAL(writer, "$6\r\nINCRBY\r\n$3\r\ni64\r\n$3\r\n256\r\n$1\r\n1\r\n");
    }
}

/* Checks the reply to the STRLEN before a blind write. If the server refused STRLEN, the write has
 * run all the same, and its winner must be reported. So a refusal is no failure. */
static seen_status check_length(sn_shard_exchange *shard, const sn_reply *length) {
    int64_t size = (int64_t)sn_shard_size(&shard->layer->geometry);
    if (length->type != SN_INTEGER || length->integer == size) {
        return SEEN_OK;
    }
    shard->padded = length->integer < size;
    return sn_shard_lost(shard, "has the wrong length");
}

/* BITFIELD returns the old value of each bit. An item was absent if any of its bits was still 0,
 * and only one writer can find that. */
static seen_status decode_plain_write(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    const sn_reply *fields = exchange->reads_first ? sn_reply_next(replies) : replies;
    SN_TRY(sn_shard_decode_bitfield(&slice->shard, fields, count_plain_fields(slice)));
    if (exchange->reads_first) {
        SN_TRY(check_length(&slice->shard, replies));
    }
    const sn_reply *old_bit = fields + 3; /* past the array itself, the stamp and the count */
    for (uint32_t i = slice->first; i < slice->first + slice->size; i++) {
        bool was_absent = false;
        for (uint32_t lanes = slice->items->clear_lanes[i]; lanes != 0; lanes &= lanes - 1) {
            if ((uint64_t)old_bit->integer > 1) {
                return sn_reply_malformed();
            }
            was_absent |= old_bit->integer == 0;
            old_bit++;
        }
        slice->items->absent[i] = was_absent;
    }
    slice->written = slice->size;
    return SEEN_OK;
}

static void prepare_plain_write(sn_slice *slice) {
    sn_exchange *exchange = &slice->shard.exchange;
    exchange->weight = slice->size * slice->shard.layer->geometry.lanes * BYTES_PER_SET_BIT;
    sn_shard_exchange_writes(&slice->shard, exchange->weight);
    /* BITFIELD takes the lost end of a truncated shard for zeros. A read would have noticed the
     * loss, so a blind write starts with STRLEN. */
    exchange->reads_first = !slice->group->is_read;
    /* Nearly all of these items win, so counting them all now usually saves a correction. */
    slice->count_raised_by = slice->group->count_raised_early ? 0 : slice->size;
}

static bool plain_skips_read(const sn_pass *pass, bool blind) {
    (void)pass;
    return blind;
}

/* The most items in a slice. Writes are short, because the server reallocates a BITFIELD's list of
 * fields for each field, so that a long command costs more for each item. */
enum {
    MAX_PLAIN_READ = 256,
    MAX_PLAIN_WRITE = 16
};

/* No server refuses this path, so it has no `remember_refusal`. */
static const sn_path_ops plain_path = {
    .event = SN_PLAIN_REQUEST,
    .read = {{encode_plain_read, decode_plain_read}, MAX_PLAIN_READ, prepare_plain_read},
    .write = {{encode_plain_write, decode_plain_write}, MAX_PLAIN_WRITE, prepare_plain_write},
    .finds_clear_lanes = true,
    .skips_read = plain_skips_read};

/* ---- The bulk path ---- */

/* Checks or adds the slice's items in a local copy of the shard's blocks, and fills in `absent`. */
static void run_kernel(const sn_slice *slice, uint8_t *blocks, bool add) {
    sn_bitmap bitmap = {.geometry = slice->shard.layer->geometry};
    bitmap.blocks = blocks;
    sn_kernel_run(&bitmap, slice->items->hashes + slice->first, slice->size, add,
                  slice->items->absent + slice->first);
}

static void encode_bulk_read(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "GET %b", key.text, key.size);
    if (exchange->durable) { /* GET has the header too, so this is only for the fence. */
        sn_write_header_read(writer, &key, true);
    }
}

static seen_status decode_bulk_read(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    uint8_t *blocks;
    SN_TRY(sn_shard_decode_whole(&slice->shard, replies, &blocks));
    run_kernel(slice, blocks, false);
    return exchange->durable ? sn_shard_decode_header(&slice->shard, replies + 1) : SEEN_OK;
}

static void prepare_bulk_read(sn_slice *slice) {
    slice->shard.exchange.weight = (uint32_t)sn_shard_size(&slice->shard.layer->geometry);
}

/* One transaction fetches the shard, and then ORs in a delta that has all the items' bits. */
static void encode_bulk_write(sn_exchange *exchange, sn_writer *writer) {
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

/* The reply has the shard as it was just before the OR. Adding the items to that copy, in order,
 * shows which of them won. */
static seen_status decode_bulk_write(sn_exchange *exchange, const sn_reply *replies) {
    sn_slice *slice = (sn_slice *)exchange;
    const sn_reply *shard_before = NULL;
    SN_TRY(sn_shard_decode_or(&slice->shard, replies, &shard_before));
    slice->forbidden = exchange->refused;
    if (exchange->refused) {
        return SEEN_OK;
    }
    uint8_t *blocks;
    SN_TRY(sn_shard_decode_whole(&slice->shard, shard_before, &blocks));
    run_kernel(slice, blocks, true);
    slice->written = slice->size;
    return SEEN_OK;
}

static void prepare_bulk_write(sn_slice *slice) {
    size_t size = sn_shard_size(&slice->shard.layer->geometry);
    slice->shard.exchange.weight = (uint32_t)(2 * size);
    slice->shard.exchange.spans_keys = true;
    sn_shard_exchange_writes(&slice->shard, size);
}

/* An OR cannot stop at a quota, so where there are quotas a read must first tell the room. */
static bool bulk_skips_read(const sn_pass *pass, bool blind) {
    (void)blind;
    return !pass->has_shard_quotas;
}

/* A slice that was refused only because its slot is moving says nothing about the server. */
static void remember_bulk_refusal(sn_capabilities *server, const sn_slice *slice) {
    const sn_exchange *exchange = &slice->shard.exchange;
    if (exchange->connection_failed || exchange->in_doubt) {
        /* The server's limits on a client may have changed, so they must be probed again. A doubt
         * with no broken connection means that MULTI was refused, so that is probed again too. */
        server->largest_shard_passed = 0;
        if (!exchange->connection_failed) {
            server->transactions = false;
        }
    } else if (slice->forbidden) {
        server->bulk_refused_until = sn_steady_ms() + BULK_REFUSAL_MS;
    }
}

static const sn_path_ops bulk_path = {
    .event = SN_BULK_REQUEST,
    .read = {{encode_bulk_read, decode_bulk_read}, UINT32_MAX, prepare_bulk_read},
    .write = {{encode_bulk_write, decode_bulk_write}, UINT32_MAX, prepare_bulk_write},
    .skips_read = bulk_skips_read,
    .remember_refusal = remember_bulk_refusal};

/* ---- The module path; core/module_wire.h has the bytes of its requests and replies ---- */

static void write_module_request(const sn_slice *slice, sn_writer *writer) {
    const sn_shard_exchange *shard = &slice->shard;
    uint8_t *request = sn_write_space(writer, SN_WIRE_HASHES_AT + slice->size * SN_WIRE_HASH_SIZE);
    if (request == NULL) {
        return;
    }
    sn_put(request, 8, sn_shard_stamp(shard->redis->id, shard->layer->number, shard->number));
    sn_put(request + SN_WIRE_QUOTA_AT, 8, slice->quota);
    for (size_t i = 0; i < slice->size; i++) {
        sn_hash hash = slice->items->hashes[slice->first + i];
        hash.place = sn_place_in_shard(&shard->layer->geometry, hash);
        sn_wire_put_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE, hash);
    }
}

/* The command has a key and a request for `leader`, and for each of its followers. */
static void write_module_command(const sn_slice *leader, sn_writer *writer, bool add) {
    sn_write_command(writer, 3 + (size_t)2 * leader->followers);
    if (add) {
        SN_WRITE_LITERAL(writer, "$8\r\nSEEN.ADD\r\n");
    } else {
        SN_WRITE_LITERAL(writer, "$10\r\nSEEN.CHECK\r\n");
    }
    sn_key key;
    for (const sn_slice *slice = leader; slice <= leader + leader->followers; slice++) {
        sn_shard_exchange_key(&slice->shard, &key);
        sn_write_bytes(writer, key.text, key.size);
        write_module_request(slice, writer);
    }
    /* This raises the fence. A slice that waits for replicas has no followers. */
    if (leader->shard.exchange.durable && leader->shard.redis->waits_for_replicas) {
        sn_write_header_read(writer, &key, true);
    }
}

static void encode_module_read(sn_exchange *exchange, sn_writer *writer) {
    write_module_command((sn_slice *)exchange, writer, false);
}

static void encode_module_write(sn_exchange *exchange, sn_writer *writer) {
    write_module_command((sn_slice *)exchange, writer, true);
}

/* Decodes one slice's part of the module's reply. */
static seen_status decode_module_part(sn_slice *slice, const uint8_t *bytes) {
    uint64_t stamp = sn_get(bytes + SN_WIRE_STAMP_AT, 8);
    slice->written = (uint32_t)sn_get(bytes + SN_WIRE_ADDED_AT, 4);
    if (slice->written > slice->size || sn_stamp_problem(&slice->shard, stamp) != NULL) {
        return sn_reply_malformed();
    }
    slice->shard.sealed = sn_stamp_sealed(stamp);
    slice->shard.count = sn_get(bytes + SN_WIRE_COUNT_AT, 8);
    uint8_t *absent = slice->items->absent + slice->first;
    for (uint32_t i = 0, size = slice->size; i < size; i++) {
        absent[i] = (bytes[SN_WIRE_BITMAP_AT + i / 8] >> (7 - i % 8)) & 1;
    }
    uint32_t added = 0;
    for (uint32_t i = 0; i < slice->written; i++) {
        added += absent[i];
    }
    slice->count_raised_by = added; /* The module counts exactly, so no correction follows. */
    return SEEN_OK;
}

/* After an error the module has changed nothing. It may be gone, forbidden or too old, or the shard
 * may be lost. The plain path takes over, and reports a lost shard. */
static seen_status decode_module(sn_exchange *exchange, const sn_reply *reply) {
    sn_slice *leader = (sn_slice *)exchange;
    exchange->refused = reply->type == SN_ERROR;
    if (exchange->refused) {
        /* CROSSSLOT is no fault of the module. Later passes send one shard in each command. */
        if (leader->followers > 0 && sn_reply_is_error(reply, "CROSSSLOT")) {
            leader->shard.redis->is_hidden_cluster = true;
        } else {
            leader->forbidden = true;
        }
        return SEEN_OK;
    }
    if (exchange->commands > 1) { /* If the fence failed, the module's command has still run. */
        exchange->in_doubt |= reply[1].type != SN_ARRAY;
        SN_TRY(sn_shard_decode_header(&leader->shard, reply + 1));
    }
    size_t decoded = 0;
    for (sn_slice *slice = leader; slice <= leader + leader->followers; slice++) {
        size_t size = sn_wire_reply_size(slice->size);
        if (reply->type != SN_STRING || reply->size < decoded + size) {
            return sn_reply_malformed();
        }
        SN_TRY(decode_module_part(slice, (uint8_t *)reply->text + decoded));
        decoded += size;
    }
    return decoded == reply->size ? SEEN_OK : sn_reply_malformed();
}

/* Shards cannot share a command in a Cluster, where their slots differ. Nor can they when the
 * handle waits for replicas, since the fence that follows the command is in one shard. */
static void prepare_module_read(sn_slice *slice) {
    const sn_redis *redis = slice->shard.redis;
    slice->may_share_command = !redis->waits_for_replicas && !redis->is_hidden_cluster &&
                               !sn_client_is_cluster(redis->client);
    slice->shard.exchange.weight = slice->size * SN_WIRE_HASH_SIZE;
}

static void prepare_module_write(sn_slice *slice) {
    prepare_module_read(slice);
    uint32_t block_size = slice->shard.layer->geometry.block_size;
    sn_shard_exchange_writes(&slice->shard, slice->size * (block_size + BLOCK_FRAMING));
}

/* The module's write needs no read. But where older layers must be read anyway, a few items are
 * read in the last layer too: if all of them are repeats, that saves the second round trip. */
static bool module_skips_read(const sn_pass *pass, bool blind) {
    (void)blind;
    return pass->layer_count == 1 || pass->count > SN_FEW_ITEMS;
}

static void remember_module_refusal(sn_capabilities *server, const sn_slice *slice) {
    if (slice->forbidden) {
        server->module = false;
        server->module_refused_until = sn_steady_ms() + MODULE_REFUSAL_MS;
    }
}

static const sn_path_ops module_path = {
    .event = SN_MODULE_REQUEST,
    .read = {{encode_module_read, decode_module}, SN_WIRE_MAX_HASHES, prepare_module_read},
    .write = {{encode_module_write, decode_module}, SN_WIRE_MAX_HASHES, prepare_module_write},
    .stops_at_quota = true,
    .skips_read = module_skips_read,
    .remember_refusal = remember_module_refusal};

/* ---- Choosing a path ---- */

/* Compares the bytes on the wire. The plain path also costs the server more time for each byte, so
 * when the bulk path sends fewer bytes, it is quicker too. */
static bool bulk_is_cheaper(const sn_redis *redis, const sn_layer *layer, const sn_group *group,
                            bool write) {
    enum {
        PLAIN_READ_FRAMING = 90,
        BULK_FRAMING = 600
    };
    const sn_geometry *geometry = &layer->geometry;
    uint64_t plain_per_item = group->is_read ? 0 : geometry->block_size + PLAIN_READ_FRAMING;
    uint64_t bulk = sn_shard_size(geometry) + BULK_FRAMING;
    if (write) {
        /* After a read, only new items are left. Over a filter's life, about three quarters of a
         * new item's bits are still clear. */
        uint64_t new_share = group->is_read ? SN_WHOLE_SHARE : redis->new_share;
        plain_per_item += new_share * geometry->lanes * BYTES_PER_SET_BIT * 3 / 4 / SN_WHOLE_SHARE;
        bulk += sn_shard_size(geometry); /* the delta */
    }
    return group->size * plain_per_item > bulk;
}

/* Whether the shard's server can take the bulk path now. Finding out may take round trips. */
static bool bulk_is_possible(sn_redis *redis, const sn_capabilities *server, const sn_layer *layer,
                             uint32_t shard, bool write) {
    sn_probe_load(redis->place);
    if (write && (!server->transactions || sn_steady_ms() < server->bulk_refused_until)) {
        return false;
    }
    if (server->short_of_memory && redis->place->address.path != SN_PATH_BULK) {
        return false;
    }
    return sn_whole_shards_fit(redis, layer, shard);
}

/* The address may force a path. If the server refuses that path, the plain path is used for a
 * while. */
const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, const sn_group *group,
                                  bool write) {
    sn_path wanted = redis->place->address.path;
    if (group->plain_only || wanted == SN_PATH_PLAIN) {
        return &plain_path;
    }
    const sn_capabilities *server =
        sn_capabilities_at(redis->place, sn_shard_slot(redis->id, layer, group->shard));
    if (wanted == SN_PATH_MODULE) {
        bool was_refused = !server->module && sn_steady_ms() < server->module_refused_until;
        return was_refused ? &plain_path : &module_path;
    }
    if (wanted == SN_PATH_AUTO && server->module) {
        return &module_path;
    }
    if (wanted == SN_PATH_AUTO && !bulk_is_cheaper(redis, layer, group, write)) {
        return &plain_path;
    }
    return bulk_is_possible(redis, server, layer, group->shard, write) ? &bulk_path : &plain_path;
}
