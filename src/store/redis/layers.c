#include "store/redis/layers.h"

#include <stdlib.h>

#include "store/redis/confirm.h"
#include "store/redis/records.h"
#include "store/redis/shard_exchange.h"

/* Exchanges at a time. The server runs a pipeline with no break, so those that touch a whole shard
 * go in small waves. */
enum {
    HEAVY_WAVE = 4,
    LIGHT_WAVE = 256
};

typedef struct layer_exchange {
    sn_shard_exchange shard;
    uint64_t id;
    bool count_bits;
    sn_shard_state *states;
} layer_exchange;

/* Runs an exchange like `model` on each shard from `first` up to `end`. */
static seen_status run_wave(const layer_exchange *model, const sn_exchange_ops *ops, uint32_t first,
                            uint32_t end) {
    layer_exchange *wave = calloc(end - first, sizeof *wave);
    if (wave == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (uint32_t shard = first; shard < end; shard++) {
        layer_exchange *exchange = &wave[shard - first];
        *exchange = *model;
        exchange->shard.shard = shard;
        exchange->shard.exchange.ops = ops;
        exchange->shard.exchange.slot = sn_shard_slot(model->id, model->shard.layer, shard);
        sn_exchanges_push(&exchanges, &exchange->shard.exchange);
    }
    seen_status status = sn_client_run(model->shard.redis->client, exchanges);
    for (uint32_t shard = first; shard < end; shard++) {
        sn_shard_remove_stub(&wave[shard - first].shard);
    }
    free(wave);
    return status;
}

static seen_status run_all(const layer_exchange *model, const sn_exchange_ops *ops, uint32_t wave) {
    uint32_t shards = model->shard.layer->geometry.shards;
    for (uint32_t first = 0; first < shards; first += wave) {
        SN_TRY(run_wave(model, ops, first, (uint32_t)sn_min(first + wave, shards)));
    }
    return SEEN_OK;
}

static layer_exchange model_for(sn_redis *redis, const sn_layer *layer, bool writes) {
    return (layer_exchange){
        .shard = {.exchange = {.durable = writes}, .redis = redis, .layer = layer},
        .id = redis->id};
}

/* ---- Making ---- */

/* One command allocates the string at its full length, and writes the fields that never change. It
 * leaves the seal, the count and the bits as they are, so it can be repeated. */
static void encode_make(sn_exchange *exchange, sn_writer *writer) {
    const sn_shard_exchange *shard = (sn_shard_exchange *)exchange;
    uint8_t header[SN_HEADER_SIZE];
    sn_header_encode(shard->redis->id, shard->layer, shard->shard, header);
    sn_key key;
    sn_shard_exchange_key(shard, &key);
    uint64_t last_byte = sn_shard_size(&shard->layer->geometry) - 1;
    sn_write(
        writer,
        "BITFIELD %b INCRBY u8 %u 0 SET i64 0 %d SET i64 64 %d SET u56 128 %u INCRBY u8 184 %u",
        key.text, key.size, last_byte * 8, (int64_t)sn_get(header, 8),
        (int64_t)sn_get(header + 8, 8), sn_get(header + SN_STAMP_AT, 7), (uint64_t)shard->sealed);
}

static seen_status decode_make(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_shard_expect((sn_shard_exchange *)exchange, reply, SN_ARRAY));
    return sn_reply_expect_integers(reply, 5);
}

static const sn_exchange_ops make_ops = {encode_make, decode_make};

/* A shard that seems missing gets its layer or itself deleted. */
static seen_status confirm_shard(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                 bool *found) {
    sn_record start = {0};
    sn_shard_key(redis, redis->id, layer, shard, &start.key);
    SN_TRY(sn_record_read_confirmed(redis, &start));
    *found = start.size > 0 && start.bytes[0] != 0;
    return SEEN_OK;
}

static seen_status check_all_made(sn_store *store, const sn_layer *layer) {
    sn_shard_state *states = calloc(sn_max(layer->geometry.shards, 1), sizeof *states);
    if (states == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = sn_redis_survey(store, layer, false, states);
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        bool found = states[shard].problem == NULL;
        status = found ? SEEN_OK : confirm_shard(sn_redis_of(store), layer, shard, &found);
        if (status == SEEN_OK && !found) {
            status = sn_fail(SEEN_ERR_FULL, "%s does not fit in maxmemory: Redis evicts its shards",
                             store->location->display);
        }
    }
    free(states);
    return status;
}

seen_status sn_redis_make_layer(sn_store *store, sn_layer *layer) {
    sn_redis *redis = sn_redis_of(store);
    uint8_t record[SN_LAYER_RECORD_SIZE];
    sn_record stored;
    sn_layer_encode(layer, record);
    sn_layer_key(redis, redis->id, layer->number, &stored.key);
    SN_TRY(sn_record_write(redis, &stored.key, record, sizeof record, false));
    seen_status status = sn_redis_read_layers(store, layer->number, 1, layer);
    if (status == SEEN_ERR_NOT_FOUND) {
        SN_TRY(sn_record_read_confirmed(redis, &stored));
        status = sn_redis_read_layers(store, layer->number, 1, layer);
    }
    SN_TRY(status == SEEN_ERR_NOT_FOUND ? SEEN_ERR_LOST : status);
    if (redis->binding == SN_LIVE && layer->number == 0) {
        SN_TRY(sn_redis_write_anchor(redis));
    }
    layer_exchange model = model_for(redis, layer, true);
    uint32_t shards = layer->geometry.shards;
    uint32_t wave = (uint32_t)sn_min(LIGHT_WAVE, (uint64_t)HEAVY_WAVE * SN_MAX_SHARD /
                                                     sn_shard_size(&layer->geometry));
    sn_marks marks;
    for (uint32_t first = 0; first < shards; first += wave) {
        /* Once the layer is in use, a missing shard is a lost one, and must stay so. */
        SN_TRY(sn_redis_read_marks(store, &marks));
        if (marks.at[SN_MADE] > layer->number) {
            return SEEN_OK;
        }
        SN_TRY(run_wave(&model, &make_ops, first, (uint32_t)sn_min(first + wave, shards)));
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, check_all_made(store, layer));
    if (failure.status == SEEN_ERR_FULL && sn_redis_read_marks(store, &marks) == SEEN_OK &&
        marks.at[SN_MADE] > layer->number) {
        return SEEN_OK;
    }
    return sn_failure_restore(&failure);
}

/* ---- Sealing ---- */

static void encode_seal(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    _Static_assert(SN_SEAL_AT * 8 == 184, "see the commands");
    sn_write(writer, "BITFIELD %b GET i64 128 SET u8 184 1 INCRBY i64 256 1", key.text, key.size);
}

/* A lost shard is reported to whoever reads it. Failing here would also block its repair. */
static seen_status decode_seal(sn_exchange *exchange, const sn_reply *reply) {
    seen_status status = sn_shard_take_counted((sn_shard_exchange *)exchange, reply, 1);
    return status == SEEN_ERR_LOST ? SEEN_OK : status;
}

seen_status sn_redis_seal_layer(sn_store *store, const sn_layer *layer) {
    static const sn_exchange_ops operations = {encode_seal, decode_seal};
    layer_exchange model = model_for(sn_redis_of(store), layer, true);
    return run_all(&model, &operations, LIGHT_WAVE);
}

/* ---- Deleting ---- */

static void encode_delete(sn_exchange *exchange, sn_writer *writer) {
    const layer_exchange *deletion = (layer_exchange *)exchange;
    sn_key key;
    sn_shard_key(deletion->shard.redis, deletion->id, deletion->shard.layer, deletion->shard.shard,
                 &key);
    sn_write(writer, "DEL %b", key.text, key.size);
}

static seen_status decode_delete(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_expect(reply, SN_INTEGER);
}

static const sn_exchange_ops delete_ops = {encode_delete, decode_delete};

seen_status sn_redis_delete_layer(sn_redis *redis, uint64_t id, const sn_layer *layer) {
    layer_exchange model = model_for(redis, layer, false);
    model.id = id;
    SN_TRY(run_all(&model, &delete_ops, 8 * HEAVY_WAVE));
    sn_key record;
    sn_layer_key(redis, id, layer->number, &record);
    return sn_key_delete(redis, &record);
}

seen_status sn_redis_remove_layer(sn_store *store, const sn_layer *layer) {
    return sn_redis_delete_layer(sn_redis_of(store), sn_redis_of(store)->id, layer);
}

/* ---- Surveying and repairing ---- */

static void encode_survey(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write(writer, "STRLEN %b", key.text, key.size);
    if (((layer_exchange *)exchange)->count_bits) {
        sn_write(writer, "BITCOUNT %b %u -1", key.text, key.size, (uint64_t)SN_HEADER_SIZE);
    }
    sn_write_header_read(writer, &key, false);
}

static seen_status decode_survey(sn_exchange *exchange, const sn_reply *replies) {
    layer_exchange *survey = (layer_exchange *)exchange;
    sn_shard_state *state = survey->states + survey->shard.shard;
    *state = (sn_shard_state){.problem = "was replaced"};
    if (sn_reply_is_error(replies, "WRONGTYPE")) {
        return SEEN_OK;
    }
    SN_TRY(sn_reply_expect(replies, SN_INTEGER));
    SN_TRY(sn_reply_expect(&replies[survey->count_bits], SN_INTEGER));
    const sn_reply *header = &replies[1 + survey->count_bits];
    SN_TRY(sn_reply_expect(header, SN_STRING));
    const uint8_t *fields = (uint8_t *)header->text;
    state->problem = sn_stamp_problem(&survey->shard, header->size == 16 ? sn_get(fields, 8) : 0);
    if (state->problem == NULL &&
        (uint64_t)replies->integer != sn_shard_size(&survey->shard.layer->geometry)) {
        state->problem = "has the wrong length";
    }
    if (state->problem == NULL) {
        state->count = sn_get(fields + 8, 8);
        state->set_bits = survey->count_bits ? (uint64_t)replies[1].integer : 0;
    }
    return SEEN_OK;
}

static const sn_exchange_ops survey_ops = {encode_survey, decode_survey};

seen_status sn_redis_survey(sn_store *store, const sn_layer *layer, bool count_bits,
                            sn_shard_state *states) {
    layer_exchange model = model_for(sn_redis_of(store), layer, false);
    model.count_bits = count_bits;
    model.states = states;
    return run_all(&model, &survey_ops, count_bits ? HEAVY_WAVE : LIGHT_WAVE);
}

seen_status sn_redis_repair_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                  bool sealed) {
    SN_TRY(confirm_shard(sn_redis_of(store), layer, shard, &(bool){false}));
    layer_exchange model = model_for(sn_redis_of(store), layer, false);
    model.states = calloc(layer->geometry.shards, sizeof *model.states);
    if (model.states == NULL) {
        return sn_out_of_memory();
    }
    /* Another repair may have got here first, and workers may have used the shard since. */
    seen_status status = run_wave(&model, &survey_ops, shard, shard + 1);
    bool lost = model.states[shard].problem != NULL;
    free(model.states);
    if (status != SEEN_OK || !lost) {
        return status;
    }
    model = model_for(sn_redis_of(store), layer, true);
    model.shard.sealed = sealed;
    SN_TRY(run_wave(&model, &delete_ops, shard, shard + 1));
    return run_wave(&model, &make_ops, shard, shard + 1);
}
