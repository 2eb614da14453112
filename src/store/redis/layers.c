/* Makes, seals, surveys and deletes the layers of a filter in Redis.
 *
 * A layer is a record, which has its geometry, and one string for each shard. When a pass finds the
 * last layer full, the caller grows the filter in four steps, of which this file does two:
 *
 *   1. sn_redis_make_layer stores the next layer's record, and allocates its shards.
 *   2. The mark SN_MADE is raised (marks.c), which puts the new layer in the chain.
 *   3. sn_redis_seal_layer sets the seal in each shard of the layer before. Every pass reads that
 *      byte, so a worker that still writes to the old layer learns of the new layer.
 *   4. The mark SN_SEALED is raised. Only then does any worker add items to the new layer.
 *
 * There is no lock. Any number of workers may take these steps at once, or die half-way, so every
 * command here is safe to repeat. */
#include "store/redis/layers.h"

#include <stdlib.h>

#include "store/redis/marks.h"
#include "store/redis/shard_exchange.h"

/* ---- Running an exchange on many shards ---- */

/* The server runs a pipeline with no break for other clients. So a layer's shards are taken a few
 * in each round trip, and these say how many. */
enum {
    WHOLE_SHARDS_AT_ONCE = 4, /* for commands that go through all of a shard's bytes */
    DELETIONS_AT_ONCE = 32,
    HEADERS_AT_ONCE = 256
};

/* What to do to each shard of a layer. */
typedef struct layer_work {
    const sn_exchange_ops *ops;
    sn_redis *redis;
    const sn_layer *layer;
    uint64_t id;            /* of the filter; only a deletion may name another than the store's */
    bool durable;           /* wait for replicas, if the user has asked for that */
    bool make_sealed;       /* for making shards */
    bool count_bits;        /* for a survey */
    sn_shard_state *states; /* for a survey: its results, by the number of the shard */
} layer_work;

typedef struct layer_exchange {
    sn_shard_exchange shard;
    const layer_work *work;
} layer_exchange;

static layer_work work_on(sn_redis *redis, const sn_layer *layer, const sn_exchange_ops *ops) {
    return (layer_work){.ops = ops, .redis = redis, .layer = layer, .id = redis->id};
}

/* Does the work in one round trip, for up to `count` shards from number `first` on. */
static seen_status run_on_shards(const layer_work *work, uint32_t first, uint32_t count) {
    count = (uint32_t)sn_min(count, work->layer->geometry.shards - first);
    layer_exchange *each = calloc(count, sizeof *each);
    if (each == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (uint32_t i = 0; i < count; i++) {
        sn_shard_exchange *shard = &each[i].shard;
        sn_shard_exchange_init(shard, work->ops, work->redis, work->layer, first + i);
        shard->exchange.slot = sn_shard_slot(work->id, work->layer, first + i);
        shard->exchange.durable = work->durable;
        each[i].work = work;
        sn_exchanges_push(&exchanges, &shard->exchange);
    }
    seen_status status = sn_client_run(work->redis->client, exchanges);
    for (uint32_t i = 0; i < count; i++) {
        sn_shard_remove_stub(&each[i].shard);
    }
    free(each);
    return status;
}

static seen_status run_on_all_shards(const layer_work *work, uint32_t at_once) {
    for (uint32_t first = 0; first < work->layer->geometry.shards; first += at_once) {
        SN_TRY(run_on_shards(work, first, at_once));
    }
    return SEEN_OK;
}

/* ---- Reading the records of layers ---- */

static seen_status decode_layer(sn_redis *redis, const sn_record *record, uint64_t number,
                                sn_layer *layer) {
    if (!record->found) {
        /* Only the caller can tell a lost layer from a retired one. So this sets the message for a
         * loss, but returns SEEN_ERR_NOT_FOUND. */
        (void)sn_record_lost(redis, &record->key);
        return SEEN_ERR_NOT_FOUND;
    }
    if (!sn_layer_decode(record->bytes, record->size, layer) || layer->number != number) {
        return sn_store_damaged(&redis->store, "a layer's record does not decode");
    }
    return SEEN_OK;
}

seen_status sn_read_layers_of(sn_redis *redis, uint64_t id, uint64_t first, size_t count,
                              sn_layer *layers) {
    sn_record *records = calloc(sn_max(count, 1), sizeof *records);
    if (records == NULL) {
        return sn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        sn_layer_key(redis, id, first + i, &records[i].key);
    }
    seen_status status = sn_records_read(redis, records, count);
    for (size_t i = 0; i < count && status == SEEN_OK; i++) {
        status = decode_layer(redis, &records[i], first + i, &layers[i]);
    }
    free(records);
    return status;
}

seen_status sn_redis_read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    sn_redis *redis = sn_redis_of(store);
    return sn_read_layers_of(redis, redis->id, first, count, layers);
}

/* ---- Surveying ---- */

static void encode_survey(sn_exchange *exchange, sn_writer *writer) {
    const layer_exchange *survey = (layer_exchange *)exchange;
    sn_key key;
    sn_shard_exchange_key(&survey->shard, &key);
    sn_write(writer, "STRLEN %b", key.text, key.size);
    if (survey->work->count_bits) {
        sn_write(writer, "BITCOUNT %b %u -1", key.text, key.size, (uint64_t)SN_HEADER_SIZE);
    }
    sn_write_header_read(writer, &key, false);
}

/* A lost shard is no failure here. Its problem goes in its state. */
static seen_status decode_survey(sn_exchange *exchange, const sn_reply *replies) {
    const layer_exchange *survey = (layer_exchange *)exchange;
    sn_shard_state *state = &survey->work->states[survey->shard.number];
    const sn_reply *length = replies++;
    *state = (sn_shard_state){.problem = "was replaced"};
    if (sn_reply_is_error(length, "WRONGTYPE")) {
        return SEEN_OK;
    }
    SN_TRY(sn_reply_expect(length, SN_INTEGER));
    uint64_t set_bits = 0;
    if (survey->work->count_bits) {
        SN_TRY(sn_reply_expect(replies, SN_INTEGER));
        set_bits = (uint64_t)replies->integer;
        replies++;
    }
    SN_TRY(sn_reply_expect(replies, SN_STRING));
    const uint8_t *stamp_and_count = (uint8_t *)replies->text;
    uint64_t stamp = replies->size == 16 ? sn_get(stamp_and_count, 8) : 0;
    state->problem = sn_stamp_problem(&survey->shard, stamp);
    if (state->problem == NULL &&
        (uint64_t)length->integer != sn_shard_size(&survey->shard.layer->geometry)) {
        state->problem = "has the wrong length";
    }
    if (state->problem == NULL) {
        state->count = sn_get(stamp_and_count + 8, 8);
        state->set_bits = set_bits;
    }
    return SEEN_OK;
}

static const sn_exchange_ops survey_ops = {encode_survey, decode_survey};

seen_status sn_redis_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                            sn_shard_state *states) {
    layer_work survey = work_on(sn_redis_of(store), layer, &survey_ops);
    survey.count_bits = count_bits;
    survey.states = states;
    return run_on_all_shards(&survey, count_bits ? WHOLE_SHARDS_AT_ONCE : HEADERS_AT_ONCE);
}

/* Looks again at a shard that seems to be missing, before anything is deleted on that account. This
 * fails if reads come from a replica that lags. A stub does not count as `found`. */
static seen_status look_for_shard_on_master(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                            bool *found) {
    sn_record start = {0};
    sn_shard_key(redis, redis->id, layer, shard, &start.key);
    SN_TRY(sn_record_read_confirmed(redis, &start));
    *found = start.size > 0 && start.bytes[0] != 0;
    return SEEN_OK;
}

/* ---- Making ---- */

/* One command makes a shard. It adds 0 to the last byte, which allocates the whole string at once,
 * and it sets the header's first 16 bytes and the stamp's token. It keeps any seal, count and bits
 * that the shard has, so it can be repeated. */
static void encode_make(sn_exchange *exchange, sn_writer *writer) {
    const layer_exchange *make = (layer_exchange *)exchange;
    const sn_shard_exchange *shard = &make->shard;
    uint8_t header[SN_HEADER_SIZE];
    sn_header_encode(shard->redis->id, shard->layer, shard->number, header);
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    uint64_t last_byte = sn_shard_size(&shard->layer->geometry) - 1;
    sn_write(
        writer,
        "BITFIELD %b INCRBY u8 %u 0 SET i64 0 %d SET i64 64 %d SET u56 128 %u INCRBY u8 184 %u",
        key.text, key.size, last_byte * 8, (int64_t)sn_get(header, 8),
        (int64_t)sn_get(header + 8, 8), sn_get(header + SN_STAMP_AT, 7),
        (uint64_t)make->work->make_sealed);
}

static seen_status decode_make(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_shard_expect((sn_shard_exchange *)exchange, reply, SN_ARRAY));
    return sn_reply_expect_integers(reply, 5);
}

static const sn_exchange_ops make_ops = {encode_make, decode_make};

/* Stores the layer's record, unless another worker has stored a record with that number. Either way
 * `layer` becomes what is stored, so that all workers make the same shards. */
static seen_status agree_on_record(sn_redis *redis, sn_layer *layer) {
    uint8_t bytes[SN_LAYER_RECORD_SIZE];
    sn_layer_encode(layer, bytes);
    sn_record stored;
    sn_layer_key(redis, redis->id, layer->number, &stored.key);
    SN_TRY(sn_record_write(redis, &stored.key, bytes, sizeof bytes, false));
    seen_status status = sn_read_layers_of(redis, redis->id, layer->number, 1, layer);
    if (status == SEEN_ERR_NOT_FOUND) { /* Either reads lag, or the record is lost already. */
        SN_TRY(sn_record_read_confirmed(redis, &stored));
        status = sn_read_layers_of(redis, redis->id, layer->number, 1, layer);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_ERR_LOST : status;
}

/* Fails with SEEN_ERR_FULL if a shard that has just been made is gone. A server that evicts keys
 * accepts every shard, and makes room for it by dropping another. */
static seen_status check_none_evicted(sn_redis *redis, const sn_layer *layer) {
    sn_shard_state *states = calloc(sn_max(layer->geometry.shards, 1), sizeof *states);
    if (states == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = sn_redis_survey(&redis->store, layer, false, states);
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        if (states[shard].problem == NULL) {
            continue;
        }
        bool found = false;
        status = look_for_shard_on_master(redis, layer, shard, &found);
        if (status == SEEN_OK && !found) {
            status = sn_fail(SEEN_ERR_FULL, "%s does not fit in maxmemory: Redis evicts its shards",
                             redis->store.location->display);
        }
    }
    free(states);
    return status;
}

seen_status sn_redis_make_layer(sn_store *store, sn_layer *layer) {
    sn_redis *redis = sn_redis_of(store);
    SN_TRY(agree_on_record(redis, layer));
    if (redis->binding == SN_LIVE && layer->number == 0) {
        SN_TRY(sn_write_anchor(redis)); /* Making layer 0 is the end of creating a filter. */
    }
    layer_work make = work_on(redis, layer, &make_ops);
    make.durable = true;
    uint64_t bytes_at_once = (uint64_t)WHOLE_SHARDS_AT_ONCE * SN_MAX_SHARD;
    uint32_t at_once =
        (uint32_t)sn_min(HEADERS_AT_ONCE, bytes_at_once / sn_shard_size(&layer->geometry));
    sn_marks marks;
    for (uint32_t first = 0; first < layer->geometry.shards; first += at_once) {
        /* Stop if another worker has finished the layer. Once it is in use, a missing shard is a
         * lost shard, and making that shard again would hide the loss. */
        SN_TRY(sn_redis_read_marks(store, &marks));
        if (marks.at[SN_MADE] > layer->number) {
            return SEEN_OK;
        }
        SN_TRY(run_on_shards(&make, first, at_once));
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, check_none_evicted(redis, layer));
    /* If others have finished the layer meanwhile, they may even have retired and deleted it. */
    if (failure.status == SEEN_ERR_FULL && sn_redis_read_marks(store, &marks) == SEEN_OK &&
        marks.at[SN_MADE] > layer->number) {
        return SEEN_OK;
    }
    return sn_failure_restore(&failure);
}

/* ---- Sealing ---- */

/* The command reads the stamp and sets the seal. It also raises the fence, since another worker may
 * have set the seal already. */
static void encode_seal(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "BITFIELD %b GET i64 128 SET u8 184 1 INCRBY i64 256 1", key.text, key.size);
}

/* A lost shard is reported to whoever reads it next. Failing here would also block its repair. */
static seen_status decode_seal(sn_exchange *exchange, const sn_reply *reply) {
    seen_status status = sn_shard_decode_bitfield((sn_shard_exchange *)exchange, reply, 1);
    return status == SEEN_ERR_LOST ? SEEN_OK : status;
}

seen_status sn_redis_seal_layer(sn_store *store, const sn_layer *layer) {
    static const sn_exchange_ops operations = {encode_seal, decode_seal};
    layer_work seal = work_on(sn_redis_of(store), layer, &operations);
    seal.durable = true;
    return run_on_all_shards(&seal, HEADERS_AT_ONCE);
}

/* ---- Deleting ---- */

static void encode_delete(sn_exchange *exchange, sn_writer *writer) {
    const layer_exchange *deletion = (layer_exchange *)exchange;
    const layer_work *work = deletion->work;
    sn_key key;
    sn_shard_key(work->redis, work->id, work->layer, deletion->shard.number, &key);
    sn_write(writer, "DEL %b", key.text, key.size);
}

static seen_status decode_delete(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_expect(reply, SN_INTEGER);
}

static const sn_exchange_ops delete_ops = {encode_delete, decode_delete};

/* The record goes last, so that after a crash it still names the shards that are left. */
seen_status sn_remove_layer_of(sn_redis *redis, uint64_t id, const sn_layer *layer) {
    layer_work deletion = work_on(redis, layer, &delete_ops);
    deletion.id = id;
    SN_TRY(run_on_all_shards(&deletion, DELETIONS_AT_ONCE));
    sn_key record;
    sn_layer_key(redis, id, layer->number, &record);
    return sn_key_delete(redis, &record);
}

seen_status sn_redis_remove_layer(sn_store *store, const sn_layer *layer) {
    sn_redis *redis = sn_redis_of(store);
    return sn_remove_layer_of(redis, redis->id, layer);
}

/* ---- Repairing ---- */

static seen_status is_shard_lost(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                 bool *lost) {
    bool found; /* Only the proof that reads do not lag matters here. The survey tells more. */
    SN_TRY(look_for_shard_on_master(redis, layer, shard, &found));
    layer_work survey = work_on(redis, layer, &survey_ops);
    survey.states = calloc(layer->geometry.shards, sizeof *survey.states);
    if (survey.states == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = run_on_shards(&survey, shard, 1);
    *lost = survey.states[shard].problem != NULL;
    free(survey.states);
    return status;
}

seen_status sn_redis_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                  bool sealed) {
    sn_redis *redis = sn_redis_of(store);
    /* Another repair may have come first, and workers may have used the new shard since. */
    bool lost = false;
    SN_TRY(is_shard_lost(redis, layer, shard, &lost));
    if (!lost) {
        return SEEN_OK;
    }
    layer_work deletion = work_on(redis, layer, &delete_ops);
    deletion.durable = true;
    SN_TRY(run_on_shards(&deletion, shard, 1));
    layer_work make = work_on(redis, layer, &make_ops);
    make.durable = true;
    make.make_sealed = sealed;
    return run_on_shards(&make, shard, 1);
}
