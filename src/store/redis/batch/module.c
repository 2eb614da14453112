/* The module path: hashes go to the server, where the kernel runs. */
#include "core/module_wire.h"
#include "store/redis/batch/path.h"
#include "util/system.h"

static void encode_shard(const sn_slice *slice, const sn_key *key, sn_writer *writer) {
    const sn_shard_exchange *shard = &slice->shard;
    sn_write_bytes(writer, key->text, key->size);
    uint8_t *request = sn_write_space(writer, SN_WIRE_HASHES_AT + slice->count * SN_WIRE_HASH_SIZE);
    if (request != NULL) {
        sn_put(request, 8, sn_shard_stamp(shard->redis->id, shard->layer->number, shard->shard));
        sn_put(request + SN_WIRE_QUOTA_AT, 8, slice->quota);
        for (size_t i = 0; i < slice->count; i++) {
            sn_hash hash = slice->items->hashes[slice->first + i];
            hash.place = sn_place_in_shard(&shard->layer->geometry, hash);
            sn_wire_put_hash(request + SN_WIRE_HASHES_AT + i * SN_WIRE_HASH_SIZE, hash);
        }
    }
}

static void encode(sn_slice *first, sn_writer *writer, bool add) {
    sn_write_command(writer, 3 + (size_t)2 * first->joined);
    if (add) {
        SN_WRITE_LITERAL(writer, "$8\r\nSEEN.ADD\r\n");
    } else {
        SN_WRITE_LITERAL(writer, "$10\r\nSEEN.CHECK\r\n");
    }
    sn_key key;
    for (const sn_slice *slice = first; slice <= first + first->joined; slice++) {
        sn_shard_exchange_key(&slice->shard, &key);
        encode_shard(slice, &key, writer);
    }
    if (first->shard.exchange.durable && first->shard.redis->durable) {
        sn_write_header_read(writer, &key, true);
    }
}

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    encode((sn_slice *)exchange, writer, false);
}

static void encode_write(sn_exchange *exchange, sn_writer *writer) {
    encode((sn_slice *)exchange, writer, true);
}

static seen_status decode_shard(sn_slice *slice, const uint8_t *bytes) {
    slice->written = (uint32_t)sn_get(bytes + SN_WIRE_ADDED_AT, 4);
    if (slice->written > slice->count ||
        sn_stamp_problem(&slice->shard, sn_get(bytes + SN_WIRE_STAMP_AT, 8)) != NULL) {
        return sn_reply_malformed();
    }
    slice->shard.sealed = sn_stamp_sealed(sn_get(bytes + SN_WIRE_STAMP_AT, 8));
    slice->shard.count = sn_get(bytes + SN_WIRE_COUNT_AT, 8);
    uint8_t *absent = slice->items->absent + slice->first;
    for (uint32_t i = 0, count = slice->count; i < count; i++) {
        absent[i] = (bytes[SN_WIRE_BITMAP_AT + i / 8] >> (7 - i % 8)) & 1;
    }
    uint32_t added = 0;
    for (uint32_t i = 0; i < slice->written; i++) {
        added += absent[i];
    }
    slice->charged = added;
    return SEEN_OK;
}

static seen_status decode(sn_exchange *exchange, const sn_reply *reply) {
    sn_slice *first = (sn_slice *)exchange;
    /* The module is gone or forbidden, or the shard is lost. The plain path will tell which. */
    exchange->refused = reply->type == SN_ERROR;
    if (exchange->refused) {
        first->join_refused = first->joined > 0 && (sn_reply_is_error(reply, "ERR wrong number") ||
                                                    sn_reply_is_error(reply, "CROSSSLOT"));
        return SEEN_OK;
    }
    if (exchange->commands > 1) {
        exchange->doubt |= reply[1].type != SN_ARRAY;
        SN_TRY(sn_shard_take_header(&first->shard, reply + 1));
    }
    size_t done = 0;
    for (sn_slice *slice = first; slice <= first + first->joined; slice++) {
        size_t size = sn_wire_reply_size(slice->count);
        if (reply->type != SN_STRING || reply->size < done + size) {
            return sn_reply_malformed();
        }
        SN_TRY(decode_shard(slice, (uint8_t *)reply->text + done));
        done += size;
    }
    return done == reply->size ? SEEN_OK : sn_reply_malformed();
}

/* In a Cluster each shard has a slot of its own, and waiting for replicas takes a fence on each. */
static void prepare_read(sn_slice *slice) {
    const sn_redis *redis = slice->shard.redis;
    _Atomic uint64_t *refused_until =
        &sn_traits_at(redis->place, slice->shard.exchange.slot)->joins_refused_until;
    slice->may_join = !redis->durable && !sn_client_is_cluster(redis->client) &&
                      (*refused_until == 0 || sn_steady_ms() >= *refused_until);
    slice->shard.exchange.weight = slice->count * SN_WIRE_HASH_SIZE;
}

static void prepare_write(sn_slice *slice) {
    prepare_read(slice);
    sn_shard_exchange_replicates(&slice->shard,
                                 slice->count * (slice->shard.layer->geometry.block_size + 80));
}

/* A few items that are read in the last layer too, with the others, often need no second trip. */
static bool writes_unread(const sn_pass *pass, bool blind) {
    (void)blind;
    return pass->layer_count == 1 || pass->count > SN_FEW;
}

static void note_refusal(sn_traits *traits, const sn_slice *slice) {
    if (slice->join_refused) { /* as by the first release's module */
        traits->joins_refused_until = sn_steady_ms() + (uint64_t)30 * SN_REFUSAL_MS;
        return;
    }
    traits->module = false;
    traits->module_refused_until = sn_steady_ms() + SN_REFUSAL_MS;
}

const sn_path_ops sn_module_path = {
    .event = SN_MODULE_REQUEST,
    .read = {{encode_read, decode}, SN_WIRE_MAX_HASHES, prepare_read},
    .write = {{encode_write, decode}, SN_WIRE_MAX_HASHES, prepare_write},
    .stops_at_quota = true,
    .writes_unread = writes_unread,
    .note_refusal = note_refusal};
