/* Implements a store's table and its log on the simulated server. Every command goes through
 * connection.c, so it may be delayed or lose its reply. */
#include "remote.h"

#include <inttypes.h>
#include <stdlib.h>

#include "connection.h"
#include "core/bytes.h"
#include "core/kernel.h"
#include "judge.h"
#include "scheduler.h"
#include "server.h"
#include "util/error.h"

typedef struct remote {
    sn_store store;
    uint32_t log_epoch;
} remote;

sn_location remote_location;

void make_small(sn_layer *layer) {
    layer->capacity = server.root.grows ? 60 + 20 * layer->level : layer->capacity;
    layer->geometry = (sn_geometry){.shards = MOST_SHARDS - (layer->level + 1) % 3,
                                    .blocks = server.root.grows ? 4 : 16,
                                    .block_size = 512,
                                    .lanes = 16};
}

static void close_store(sn_store *store) {
    free(store);
}

static seen_status open_store(sn_store *store, sn_root *root) {
    ((remote *)store)->log_epoch = own_connection()->epoch;
    *root = server.root;
    return send_command();
}

/* ---- The chain ---- */

static void copy_marks(sn_store *store, sn_marks *marks) {
    *marks = server.marks;
    marks->epoch = own_connection()->epoch;
    sn_store_remember_marks(store, marks);
}

static seen_status read_marks(sn_store *store, sn_marks *marks) {
    SN_TRY(send_command());
    copy_marks(store, marks);
    return SEEN_OK;
}

static seen_status raise_mark(sn_store *store, sn_mark mark, uint64_t value) {
    static const char *const names[] = {"made",     "sealed",    "retired",  "swept",  "leased",
                                        "log made", "log start", "fallback", "cleared"};
    (void)store;
    SN_TRY(send_command());
    trace("raise %s to %" PRIu64, names[mark], value);
    server.marks.at[mark] = sn_max(server.marks.at[mark], value);
    return await_reply();
}

static seen_status read_layers(sn_store *store, uint64_t first, size_t count, sn_layer *layers) {
    (void)store;
    SN_TRY(send_command());
    for (size_t i = 0; i < count; i++) {
        if (server.layers[first + i].blocks.size == 0) {
            return sn_fail(SEEN_ERR_NOT_FOUND, "layer %" PRIu64 " is missing", first + i);
        }
        layers[i] = server.layers[first + i].layer;
    }
    return SEEN_OK;
}

static seen_status check_room(sn_store *store, uint64_t bytes) {
    (void)store;
    (void)bytes;
    return SEEN_OK;
}

static seen_status make_layer(sn_store *store, sn_layer *layer) {
    (void)store;
    SN_TRY(send_command());
    stored_layer *stored = &server.layers[layer->number];
    if (stored->blocks.size == 0) {
        trace("make layer %" PRIu64 " of level %" PRIu32, layer->number, layer->level);
        make_small(layer);
        size_t size = layer->geometry.shards * sn_blocks_size(&layer->geometry);
        *stored = (stored_layer){.layer = *layer, .blocks = {calloc(1, size), size}};
    }
    *layer = stored->layer;
    return await_reply();
}

static seen_status seal_layer(sn_store *store, const sn_layer *layer) {
    (void)store;
    (void)layer;
    return send_command();
}

static seen_status remove_layer(sn_store *store, const sn_layer *layer) {
    (void)store;
    SN_TRY(send_command());
    trace("remove layer %" PRIu64, layer->number);
    string_delete(&server.layers[layer->number].blocks);
    return await_reply();
}

/* ---- Shards ---- */

/* Returns what a survey would say is wrong with the layer's shards, or NULL. */
static const char *problem_of(const sn_layer *layer) {
    const stored_layer *stored = &server.layers[layer->number];
    if (stored->blocks.size == 0) {
        return "is missing";
    }
    return sn_geometry_equal(&stored->layer.geometry, &layer->geometry) ? NULL
                                                                        : "has the wrong length";
}

/* Sends a command on a shard, and points `*blocks` at the server's copy of the shard. */
static seen_status reach_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                               uint8_t **blocks) {
    SN_TRY(send_command());
    if (problem_of(layer) != NULL) {
        (void)sn_store_lost_shard(store, layer, shard, problem_of(layer));
        return SEEN_ERR_LOST;
    }
    *blocks = server.layers[layer->number].blocks.bytes + shard * sn_blocks_size(&layer->geometry);
    return SEEN_OK;
}

static seen_status survey(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states) {
    (void)store;
    (void)count_bits;
    SN_TRY(send_command());
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        states[shard] = (sn_shard_state){.problem = problem_of(layer),
                                         .count = server.layers[layer->number].counts[shard]};
    }
    return SEEN_OK;
}

static seen_status read_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count) {
    uint8_t *stored = NULL;
    SN_TRY(reach_shard(store, layer, shard, &stored));
    trace("read shard %" PRIu64 ".%" PRIu32, layer->number, shard);
    memcpy(blocks, stored, sn_blocks_size(&layer->geometry));
    *count = server.layers[layer->number].counts[shard];
    return SEEN_OK;
}

static seen_status checkpoint_shard(sn_store *store, const sn_layer *layer, uint32_t shard,
                                    const uint8_t *blocks, uint64_t count) {
    uint8_t *stored = NULL;
    SN_TRY(reach_shard(store, layer, shard, &stored));
    trace("checkpoint shard %" PRIu64 ".%" PRIu32, layer->number, shard);
    sn_or_bytes(stored, blocks, sn_blocks_size(&layer->geometry));
    uint64_t *kept = &server.layers[layer->number].counts[shard];
    *kept = sn_max(*kept, count);
    return await_reply();
}

/* ---- The log ---- */

/* One try at a round trip, which reads at most `wanted` bytes. Returns false if the connection
 * broke on the way. */
static bool try_round_trip(sn_log_round_trip *round_trip, bool appending, size_t wanted) {
    string *segment = &server.segments[round_trip->segment];
    round_trip->sent |= appending;
    round_trip->length = 0;
    if (appending && one_in(odds.disconnect)) {
        tally("delayed appends");
        server_delay(round_trip->segment, round_trip->record, round_trip->record_size);
        own_connection()->broken = true;
        return false;
    }
    if (appending) {
        string_append(segment, round_trip->record, round_trip->record_size);
        trace("append kind %d for layer %d to %" PRIu64 ", now %zu", round_trip->record[4],
              round_trip->record[23], round_trip->segment, segment->size);
        round_trip->length = segment->size;
        if (!stays_up()) {
            tally("lost replies");
            round_trip->length = 0;
            return false;
        }
    }
    round_trip->size = sn_min(wanted, segment->size - sn_min(segment->size, round_trip->from));
    trace("read %zu of %" PRIu64 " from %zu", round_trip->size, round_trip->segment,
          round_trip->from);
    if (round_trip->size > 0) {
        memcpy(round_trip->bytes, segment->bytes + round_trip->from, round_trip->size);
    }
    return !round_trip->has_marks || stays_up();
}

static seen_status make_round_trip(sn_store *store, sn_log_round_trip *round_trip) {
    remote *own = (remote *)store;
    uint32_t epoch = own_connection()->epoch;
    size_t wanted = round_trip->size;
    do {
        SN_TRY(send_command());
        round_trip->server_changed = own_connection()->epoch != own->log_epoch;
    } while (!try_round_trip(round_trip, round_trip->record != NULL && !round_trip->server_changed,
                             wanted));
    if (round_trip->has_marks) {
        copy_marks(store, &round_trip->marks);
    }
    own->log_epoch = epoch;
    return SEEN_OK;
}

static seen_status begin_segment(sn_store *store, uint64_t segment, const uint8_t *header,
                                 size_t size) {
    sn_epoch_guard_begin(((remote *)store)->log_epoch);
    seen_status status = send_command();
    if (status == SEEN_OK && server.segments[segment].size == 0) {
        trace("begin %" PRIu64, segment);
        string_append(&server.segments[segment], header, size);
    }
    status = status == SEEN_OK ? raise_mark(store, SN_LOG_MADE, segment + 1) : status;
    return sn_epoch_guard_end() ? SEEN_OK : status;
}

static seen_status remove_segments(sn_store *store, uint64_t first, uint64_t end) {
    (void)store;
    SN_TRY(send_command());
    trace("remove segments %" PRIu64 " to %" PRIu64, first, end - 1);
    for (uint64_t segment = first; segment < end; segment++) {
        string_delete(&server.segments[segment]);
    }
    return await_reply();
}

static seen_status trim_segment(sn_store *store, uint64_t segment) {
    (void)store;
    (void)segment;
    return send_command();
}

static seen_status take_turn(sn_store *store, uint32_t count, uint32_t *first,
                             uint64_t checkpointed[SN_SECTORS]) {
    (void)store;
    SN_TRY(send_command());
    tally("checkpoints");
    *first = server.turn;
    server.turn = (uint8_t)(server.turn + count);
    memcpy(checkpointed, server.checkpointed, sizeof server.checkpointed);
    return await_reply();
}

static seen_status save_progress(sn_store *store, const bool *done, uint64_t segment,
                                 uint64_t checkpointed[SN_SECTORS]) {
    (void)store;
    SN_TRY(send_command());
    trace("checkpointed before %" PRIu64, segment);
    if (done == NULL) {
        memset(server.checkpointed, 0, sizeof server.checkpointed);
        return await_reply();
    }
    for (size_t sector = 0; sector < SN_SECTORS; sector++) {
        server.checkpointed[sector] =
            sn_max(server.checkpointed[sector], done[sector] ? segment : 0);
    }
    memcpy(checkpointed, server.checkpointed, sizeof server.checkpointed);
    return await_reply();
}

static const sn_log_ops log_operations = {.round_trip = make_round_trip,
                                          .begin = begin_segment,
                                          .remove = remove_segments,
                                          .trim = trim_segment,
                                          .take_turn = take_turn,
                                          .save_progress = save_progress,
                                          .checkpoint_shard = checkpoint_shard};

static const sn_store_ops operations = {.close = close_store,
                                        .open = open_store,
                                        .read_marks = read_marks,
                                        .raise_mark = raise_mark,
                                        .read_layers = read_layers,
                                        .check_room = check_room,
                                        .make_layer = make_layer,
                                        .seal_layer = seal_layer,
                                        .remove_layer = remove_layer,
                                        .survey = survey,
                                        .read_shard = read_shard,
                                        .log = &log_operations};

typedef seen_status store_maker(const sn_location *location, bool writable, sn_store **store);
store_maker new_store __asm__("__wrap_sn_file_store_new");
store_maker new_file_store __asm__("__real_sn_file_store_new");

/* The linker puts this in the place of sn_file_store_new. It makes the simulated store for
 * `remote_location`, and a real store for a mirror's bits in memory. */
seen_status new_store(const sn_location *location, bool writable, sn_store **store) {
    if (location != &remote_location) {
        return new_file_store(location, writable, store);
    }
    remote *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->store.ops = &operations;
    fresh->store.location = location;
    *store = &fresh->store;
    return SEEN_OK;
}
