/* A mirrored filter's log in Redis, behind the table in store/log.h. Each segment is one string, to
 * which APPEND adds a record. One more key has how far each sector has been checkpointed. */
#include "store/redis/log.h"

#include <stdlib.h>

#include "store/redis/leases.h"
#include "store/redis/marks.h"
#include "store/redis/shards.h"
#include "util/events.h"

/* The progress key, whose name ends in ":folds" (the stored word for checkpoints), starts with an
 * 8-byte number for each sector: the segment up to which the sector has been checkpointed. Then
 * come the *turn*, a byte that names the next sector to checkpoint, and a fence for WAIT. These are
 * their offsets in bits. */
enum {
    TURN_BIT = SN_SECTORS * 64,
    FENCE_BIT = TURN_BIT + 64
};

/* ---- Appending and reading ---- */

typedef struct segment_exchange {
    sn_exchange exchange;
    sn_redis *redis;
    sn_key key;
    sn_log_round_trip *round_trip;
    size_t wanted;  /* the most bytes to read from the segment */
    bool appending; /* the present attempt appends the record */
} segment_exchange;

/* Whether the server may have changed since the log's last round trip that succeeded. */
static bool has_server_changed(const sn_redis *redis) {
    return sn_client_epoch(redis->client) != redis->log_epoch;
}

/* A record must not be appended twice, nor to a server that may have been rolled back. So it is
 * left out if an earlier attempt may have run, or the epoch has changed, and the log is then only
 * read. */
static void encode_round_trip(sn_exchange *exchange, sn_writer *writer) {
    segment_exchange *log = (segment_exchange *)exchange;
    const sn_log_round_trip *round_trip = log->round_trip;
    const sn_key *key = &log->key;
    log->appending =
        round_trip->record != NULL && !exchange->in_doubt && !has_server_changed(log->redis);
    log->round_trip->sent = log->appending || (round_trip->sent && exchange->in_doubt);
    if (log->appending) {
        sn_write(writer, "APPEND %b %b", key->text, key->size, round_trip->record,
                 round_trip->record_size);
    }
    sn_write(writer, "GETRANGE %b %u %u", key->text, key->size, (uint64_t)round_trip->from,
             (uint64_t)(round_trip->from + log->wanted - 1));
}

/* A key of another type reads as an empty segment. */
static seen_status decode_round_trip(sn_exchange *exchange, const sn_reply *reply) {
    segment_exchange *log = (segment_exchange *)exchange;
    sn_log_round_trip *round_trip = log->round_trip;
    round_trip->size = round_trip->length = 0;
    if (sn_reply_is_error(reply, "WRONGTYPE")) {
        return SEEN_OK;
    }
    if (log->appending) {
        SN_TRY(sn_reply_expect(reply, SN_INTEGER));
        round_trip->length = (uint64_t)reply++->integer;
    }
    SN_TRY(sn_reply_expect(reply, SN_STRING));
    if (reply->size > log->wanted) {
        return sn_reply_malformed();
    }
    round_trip->size = reply->size;
    memcpy(round_trip->bytes, reply->text, reply->size);
    return SEEN_OK;
}

/* WAIT covers only what came before the connection's last write. So a round trip that must wait for
 * replicas, and that may append nothing, also raises the fence in the progress key. */
typedef struct fence_exchange {
    sn_exchange exchange;
    sn_key key;
} fence_exchange;

static void encode_fence(sn_exchange *exchange, sn_writer *writer) {
    const sn_key *key = &((fence_exchange *)exchange)->key;
    sn_write(writer, "BITFIELD %b INCRBY i64 %u 1", key->text, key->size, (uint64_t)FENCE_BIT);
}

static seen_status decode_fence(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_expect(reply, SN_ARRAY);
}

static seen_status make_round_trip(sn_store *store, sn_log_round_trip *round_trip) {
    sn_count_event(SN_LOG_REQUEST, 1);
    static const sn_exchange_ops operations = {encode_round_trip, decode_round_trip};
    sn_redis *redis = sn_redis_of(store);
    segment_exchange log = {.redis = redis, .round_trip = round_trip, .wanted = round_trip->size};
    sn_segment_key(redis, redis->id, round_trip->segment, &log.key);
    log.exchange = (sn_exchange){.ops = &operations,
                                 .slot = log.key.slot,
                                 .durable = round_trip->confirm && redis->waits_for_replicas};
    sn_exchanges exchanges = sn_one_exchange(&log.exchange);
    fence_exchange fence;
    if (log.exchange.durable) {
        static const sn_exchange_ops fence_ops = {encode_fence, decode_fence};
        sn_progress_key(redis, &fence.key);
        fence.exchange = (sn_exchange){.ops = &fence_ops, .slot = fence.key.slot, .durable = true};
        sn_exchanges_push(&exchanges, &fence.exchange);
    }
    sn_root_check check;
    /* While leases are in use, an append reads the hints too, to learn whether any are open. */
    round_trip->has_marks |= round_trip->record != NULL && sn_leases_are_in_use(redis);
    if (round_trip->has_marks) {
        sn_root_check_start(redis, &check, &exchanges);
    }
    sn_epoch epoch = sn_client_epoch(redis->client);
    seen_status status = sn_client_run(redis->client, exchanges);
    /* The record is known not to be in the log if no attempt is in doubt, and APPEND gave no
     * length. */
    round_trip->sent &= log.exchange.in_doubt || round_trip->length != 0;
    SN_TRY(status);
    if (round_trip->has_marks) {
        SN_TRY(sn_root_check_finish(redis, &check, &round_trip->marks));
    }
    round_trip->server_changed = has_server_changed(redis);
    redis->log_epoch = epoch;
    return SEEN_OK;
}

/* ---- Whole segments ---- */

static seen_status begin_segment(sn_store *store, uint64_t segment, const uint8_t *header,
                                 size_t size) {
    sn_redis *redis = sn_redis_of(store);
    sn_key key;
    sn_segment_key(redis, redis->id, segment, &key);
    sn_epoch_guard_begin(redis->log_epoch);
    seen_status status = sn_record_write(redis, &key, header, size, false);
    if (status == SEEN_OK) {
        status = sn_redis_raise_mark(store, SN_LOG_MADE, segment + 1);
    }
    return sn_epoch_guard_end() ? SEEN_OK : status;
}

/* Runs the command on each segment, in one round trip, and sums the replies. */
static seen_status sum_segments(sn_store *store, const char *command, uint64_t first, uint64_t end,
                                uint64_t *sum) {
    sn_redis *redis = sn_redis_of(store);
    size_t count = end > first ? end - first : 0;
    sn_call *calls = calloc(count + 1, sizeof *calls);
    if (calls == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (size_t i = 0; i < count; i++) {
        sn_key key;
        sn_segment_key(redis, redis->id, first + i, &key);
        sn_call_init(&calls[i], key.slot);
        sn_write(&calls[i].request, "%s %s", command, key.text);
        sn_exchanges_push(&exchanges, &calls[i].exchange);
    }
    seen_status status = sn_client_run(redis->client, exchanges);
    *sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (status == SEEN_OK && calls[i].reply->type == SN_INTEGER) {
            *sum += (uint64_t)calls[i].reply->integer;
        }
        sn_call_free(&calls[i]);
    }
    free(calls);
    return status;
}

static seen_status remove_segments(sn_store *store, uint64_t first, uint64_t end) {
    return sum_segments(store, "DEL", first, end, &(uint64_t){0});
}

static seen_status measure_segments(sn_store *store, uint64_t first, uint64_t end,
                                    uint64_t *bytes) {
    return sum_segments(store, "STRLEN", first, end, bytes);
}

/* APPEND allocates up to twice a string's length. ORing the string with itself makes Redis store it
 * anew at its exact length. */
static seen_status trim_segment(sn_store *store, uint64_t segment) {
    sn_key key;
    sn_segment_key(sn_redis_of(store), sn_redis_of(store)->id, segment, &key);
    sn_reply *reply = NULL;
    seen_status status =
        sn_client_call(sn_redis_of(store)->client, &(sn_exchange){.slot = key.slot}, &reply,
                       "BITOP OR %b %b", key.text, key.size, key.text, key.size);
    free(reply);
    return status;
}

/* ---- The progress of checkpointing ---- */

typedef struct progress_exchange {
    sn_exchange exchange;
    sn_key key;
    uint32_t count;   /* how many sectors to move the turn on by */
    const bool *done; /* NULL, or a flag for each sector that has just been checkpointed */
    uint64_t segment; /* the `done` sectors have been checkpointed up to this segment */

    /* Decoding the replies sets these. */
    uint32_t turn;          /* the turn before it was moved on */
    uint64_t *checkpointed; /* the number of each sector */
} progress_exchange;

/* Moves the turn on, raises the number of each sector that is done, and reads all the numbers. As
 * for a mark, a saturating subtraction and then an addition leave the larger of two values. */
static void encode_progress(sn_exchange *exchange, sn_writer *writer) {
    const progress_exchange *progress = (progress_exchange *)exchange;
    const sn_key *key = &progress->key;
    sn_write(writer, "BITFIELD %b INCRBY u8 %u %u", key->text, key->size, (uint64_t)TURN_BIT,
             (uint64_t)progress->count);
    for (uint64_t sector = 0; progress->done != NULL && sector < SN_SECTORS; sector++) {
        if (progress->done[sector]) {
            sn_write(writer, "BITFIELD %b OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u",
                     key->text, key->size, sector * 64 + 1, -(int64_t)progress->segment,
                     sector * 64 + 1, progress->segment);
        }
    }
    sn_write(writer, "GETRANGE %b 0 %u", key->text, key->size, (uint64_t)SN_SECTORS * 8 - 1);
}

static seen_status decode_progress(sn_exchange *exchange, const sn_reply *reply) {
    progress_exchange *progress = (progress_exchange *)exchange;
    _Static_assert(SN_SECTORS == 256, "the turn wraps as a byte does");
    SN_TRY(sn_reply_expect_integers(reply, 1));
    progress->turn = (uint8_t)(reply[1].integer - progress->count);
    for (uint32_t i = 1; i < exchange->commands; i++) {
        reply = sn_reply_next(reply);
    }
    SN_TRY(sn_reply_expect(reply, SN_STRING));
    for (size_t at = 0; at < (size_t)SN_SECTORS * 8; at += 8) {
        progress->checkpointed[at / 8] =
            at + 8 <= reply->size ? sn_get((uint8_t *)reply->text + at, 8) : 0;
    }
    return SEEN_OK;
}

static seen_status run_progress_exchange(sn_redis *redis, progress_exchange *progress) {
    static const sn_exchange_ops operations = {encode_progress, decode_progress};
    sn_progress_key(redis, &progress->key);
    progress->exchange =
        (sn_exchange){.ops = &operations, .slot = progress->key.slot, .durable = true};
    return sn_client_run(redis->client, sn_one_exchange(&progress->exchange));
}

static seen_status take_turn(sn_store *store, uint32_t count, uint32_t *first,
                             uint64_t checkpointed[SN_SECTORS]) {
    progress_exchange progress = {.count = count};
    progress.checkpointed = checkpointed;
    SN_TRY(run_progress_exchange(sn_redis_of(store), &progress));
    *first = progress.turn;
    return SEEN_OK;
}

static seen_status save_progress(sn_store *store, const bool *done, uint64_t segment,
                                 uint64_t checkpointed[SN_SECTORS]) {
    sn_redis *redis = sn_redis_of(store);
    if (done == NULL) {
        sn_key key;
        sn_progress_key(redis, &key);
        return sn_key_delete(redis, &key);
    }
    progress_exchange progress = {.done = done, .segment = segment};
    progress.checkpointed = checkpointed;
    return run_progress_exchange(redis, &progress);
}

const sn_log_ops sn_redis_log = {.round_trip = make_round_trip,
                                 .begin = begin_segment,
                                 .remove = remove_segments,
                                 .measure = measure_segments,
                                 .trim = trim_segment,
                                 .take_turn = take_turn,
                                 .save_progress = save_progress,
                                 .checkpoint_shard = sn_redis_checkpoint_shard};
