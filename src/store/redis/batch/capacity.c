/* A fixed filter must not grow before it holds its capacity, and its first layer must not take
 * more than that. No single command can see the layer's count, which is spread over its shards.
 *
 * Every pass reads the counts of the shards that it touches, and those give an upper bound on the
 * layer's count for nothing. A write that is small beside the room that this leaves goes ahead.
 * Any other write first reserves room, by raising a number that all writers share, and then counts
 * every shard. It lowers the number again once its items are in the shards' counts. */
#include "store/redis/batch/capacity.h"

#include <math.h>
#include <stdlib.h>

#include "core/sizing.h"
#include "store/redis/layers.h"
#include "store/redis/records.h"
#include "util/system.h"

enum {
    /* A write needs no reservation if it would take this many like it to use up the room. */
    RACERS = 64,
    QUICKEST_ADD_NS = 100, /* what an item takes at the least, on the bulk path */
    PREFETCH_DISTANCE = 16,
    LONGEST_PAUSE_US = 50000
};

typedef seen_status run_fn(sn_client *client, sn_exchanges exchanges);

static const sn_layer *layer_of(const sn_batch *batch) {
    return &batch->pass->layers[batch->pass->layer_count - 1];
}

static bool has_limit(const sn_batch *batch) {
    return batch->pass->add && batch->pass->limit != 0;
}

static uint64_t room_beside(const sn_batch *batch, uint64_t held, uint64_t reserved) {
    return batch->pass->limit - sn_min(batch->pass->limit, held + reserved);
}

/* ---- Estimating the layer's count ---- */

/* Only what the shards have gained since they were last all counted is estimated, so the bound
 * gets tighter as the layer fills. */
static uint64_t held_at_most(sn_capacity *known, const sn_grouped *items) {
    uint32_t shards = items->layer->geometry.shards;
    sn_count_sample gains = {0};
    pthread_mutex_lock(&known->mutex);
    bool counted = known->shards == shards;
    for (const sn_group *group = items->groups; group < items->groups + items->group_count;
         group++) {
        if (group->counted) {
            uint64_t before = counted ? known->counts[group->shard] : 0;
            sn_sample_add(&gains, group->stored - sn_min(group->stored, before));
        }
    }
    uint64_t total = counted ? known->total : 0;
    pthread_mutex_unlock(&known->mutex);
    return total + sn_count_at_most(&gains, shards);
}

/* A worker may stall between its look at the room and its write, while another fills the layer.
 * So the write must also be within the margin that sizing leaves beyond the capacity. Of its
 * `count` items, about `fresh` are expected to be new. */
static bool is_small(const sn_batch *batch, uint64_t count, uint64_t fresh, uint64_t held) {
    uint64_t reserved =
        atomic_load_explicit(&batch->redis->capacity.reserved, memory_order_relaxed);
    double limit = (double)batch->pass->limit;
    return sn_max(count, fresh * RACERS) <= room_beside(batch, held, reserved) &&
           (double)count <= 4 * sqrt(limit) + limit / 2048;
}

/* Whether other workers have had the time to fill the layer since this handle's last pass. Without
 * this test, each idle worker would write one batch into a full layer. A batch of at most
 * sqrt(limit) / RACERS items is exempt, since sizing leaves a margin for hundreds of those. */
static bool is_outdated(const sn_batch *batch, uint64_t count, uint64_t held) {
    uint64_t noted_at =
        atomic_load_explicit(&batch->redis->capacity.noted_at, memory_order_relaxed);
    return count * RACERS * count * RACERS > batch->pass->limit &&
           sn_steady_ns() - noted_at > room_beside(batch, held, 0) * QUICKEST_ADD_NS;
}

/* ---- Counting every shard ---- */

static void encode_count(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write_header_read(writer, &key, false);
}

static seen_status decode_count(sn_exchange *exchange, const sn_reply *reply) {
    return sn_shard_take_header((sn_shard_exchange *)exchange, reply);
}

/* Takes over `counts`. Returns the layer's count. */
static uint64_t remember_counts(sn_capacity *known, uint64_t *counts, uint32_t shards) {
    sn_count_sample all = {0};
    for (uint32_t shard = 0; shard < shards; shard++) {
        sn_sample_add(&all, counts[shard]);
    }
    uint64_t total = sn_count_at_most(&all, shards);
    pthread_mutex_lock(&known->mutex);
    free(known->counts);
    known->counts = counts;
    known->shards = shards;
    known->total = total;
    pthread_mutex_unlock(&known->mutex);
    return total;
}

static seen_status count_layer(const sn_batch *batch, run_fn *run, uint64_t *held) {
    static const sn_exchange_ops operations = {encode_count, decode_count};
    const sn_layer *layer = layer_of(batch);
    uint32_t shards = layer->geometry.shards;
    sn_shard_exchange *reads = calloc(shards, sizeof *reads);
    uint64_t *counts = calloc(shards, sizeof *counts);
    seen_status status = reads != NULL && counts != NULL ? SEEN_OK : sn_out_of_memory();
    sn_exchanges exchanges = {0};
    for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
        sn_shard_exchange_init(&reads[shard], &operations, batch->redis, layer, shard);
        sn_exchanges_push(&exchanges, &reads[shard].exchange);
    }
    status = status == SEEN_OK ? run(batch->redis->client, exchanges) : status;
    for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
        counts[shard] = reads[shard].count;
    }
    free(reads);
    if (status != SEEN_OK) {
        free(counts);
        return status;
    }
    *held = remember_counts(&batch->redis->capacity, counts, shards);
    return SEEN_OK;
}

/* ---- Reservations ---- */

typedef struct reservation {
    sn_exchange exchange;
    sn_key key;
    int64_t change;
    uint64_t total; /* of all writers, after the change */
} reservation;

static void encode_reservation(sn_exchange *exchange, sn_writer *writer) {
    const reservation *self = (reservation *)exchange;
    sn_write(writer, "BITFIELD %b OVERFLOW SAT INCRBY u63 %u %d", self->key.text, self->key.size,
             (uint64_t)SN_RESERVED_AT * 8 + 1, exchange->doubt ? 0 : self->change);
}

static seen_status decode_reservation(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_expect_integers(reply, 1));
    ((reservation *)exchange)->total = (uint64_t)reply[1].integer;
    return SEEN_OK;
}

static seen_status change_reserved(sn_redis *redis, int64_t change, run_fn *run, uint64_t *total) {
    static const sn_exchange_ops operations = {encode_reservation, decode_reservation};
    reservation self = {.change = change};
    sn_hints_key(redis, redis->id, &self.key);
    self.exchange = (sn_exchange){.ops = &operations, .slot = self.key.slot};
    SN_TRY(run(redis->client, (sn_exchanges){&self.exchange, &self.exchange}));
    *total = self.total;
    return SEEN_OK;
}

/* Gives back the pass's reservation. If that fails, another writer will later cancel it as dead. */
static void release(sn_batch *batch, run_fn *run) {
    uint64_t left;
    if (batch->reserved > 0 &&
        change_reserved(batch->redis, -(int64_t)batch->reserved, run, &left) == SEEN_OK) {
        batch->redis->capacity.reserved = left;
    }
    batch->reserved = 0;
}

typedef struct layer_load {
    uint64_t held;     /* by the shards' counts */
    uint64_t reserved; /* by other writers */
} layer_load;

/* The counts are read after the reservations, so a write that ends in between is in at least one of
 * the two totals. */
static seen_status reserve_and_count(sn_batch *batch, uint64_t wanted, run_fn *run,
                                     layer_load *load) {
    uint64_t total = 0;
    seen_status status = change_reserved(batch->redis, (int64_t)wanted, run, &total);
    /* At maxmemory Redis refuses the reservation, though the module can still add items. */
    SN_TRY(status == SEEN_ERR_FULL ? SEEN_OK : status);
    batch->reserved = status == SEEN_OK ? wanted : 0;
    load->reserved = total - sn_min(total, wanted);
    return count_layer(batch, run, &load->held);
}

/* A dead writer may have set bits and never counted them, so the counts are first raised to what
 * the bits show. Raising to a value, unlike adding, is safe for several workers to do at once. */
static seen_status cancel_dead_reservations(const sn_batch *batch, uint64_t reserved) {
    sn_redis *redis = batch->redis;
    const sn_layer *layer = layer_of(batch);
    sn_geometry one_shard = layer->geometry;
    one_shard.shards = 1;
    sn_shard_state *states = calloc(layer->geometry.shards, sizeof *states);
    seen_status status =
        states != NULL ? sn_redis_survey(&redis->store, layer, true, states) : sn_out_of_memory();
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        double items = sn_items_from_bits(&one_shard, states[shard].set_bits);
        if (states[shard].problem != NULL || items - sqrt(items) <= (double)states[shard].count) {
            continue;
        }
        sn_key key;
        sn_shard_key(redis, redis->id, layer, shard, &key);
        uint64_t bit = (uint64_t)SN_COUNT_AT * 8 + 1;
        sn_reply *reply = NULL;
        status = sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                                "BITFIELD %b OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u",
                                key.text, key.size, bit, -(int64_t)items, bit, (uint64_t)items);
        status = status == SEEN_OK ? sn_reply_expect_integers(reply, 2) : status;
        free(reply);
    }
    free(states);
    SN_TRY(status);
    return change_reserved(redis, -(int64_t)reserved, sn_client_run, &reserved);
}

/* Reserves room for up to `wanted` items, and waits while other writers' reservations take all
 * that is left. `*granted` is 0 only if the layer is full. */
static seen_status wait_for_room(sn_batch *batch, uint64_t wanted, uint64_t *granted) {
    uint64_t timeout_us = (uint64_t)batch->redis->place->timeout_ms * 1000;
    /* Only the pauses count as waiting, since a server that stalls holds up the others too. */
    uint64_t waited_us = 0;
    uint64_t unchanged_us = 0;
    uint64_t pause_us = 250;
    layer_load last = {0};
    for (bool asking = true;;) {
        layer_load load;
        SN_TRY(reserve_and_count(batch, asking ? wanted : 0, sn_client_run, &load));
        uint64_t room = room_beside(batch, load.held, load.reserved);
        *granted = asking ? sn_min(wanted, room) : 0;
        bool unchanged = load.held == last.held && load.reserved == last.reserved;
        /* A write under way counts its losers too for a moment, so one look proves nothing. */
        if (*granted > 0 || (room == 0 && load.reserved == 0 && unchanged)) {
            return SEEN_OK;
        }
        release(batch, sn_client_run);
        last = load;
        asking = room > 0;
        unchanged_us = unchanged ? unchanged_us : 0;
        /* A reservation is dead once it has shown no progress for the time-out, and for a
         * microsecond an item more, since the bulk path shows none until it ends. */
        uint64_t patience_us = timeout_us + sn_min(load.reserved, batch->redis->store.batch_limit);
        if (unchanged_us > patience_us) {
            SN_TRY(cancel_dead_reservations(batch, load.reserved));
        } else if (waited_us > 3 * patience_us) {
            return sn_fail(SEEN_ERR_UNAVAILABLE,
                           "other workers' batches keep taking the last room in %s",
                           batch->redis->store.location->display);
        }
        if (load.reserved > 0 && !asking) {
            sn_sleep_us(pause_us);
            unchanged_us += pause_us;
            pause_us = sn_min(2 * pause_us, LONGEST_PAUSE_US);
        }
        waited_us += pause_us;
    }
}

/* ---- Cutting a batch to the room ---- */

/* The index in the pass of the first absent item beyond `room` distinct ones. Copies of an item
 * take no room; counting them could leave a sorted backlog with very little in each pass. */
static seen_status find_cut(const sn_pass *pass, uint64_t room, size_t *cut) {
    uint32_t size = (uint32_t)(room + room / 2 + 1); /* `room` is less than a batch */
    uint32_t *table = calloc(size, sizeof *table);   /* one more than an index, or 0 */
    if (table == NULL) {
        return sn_out_of_memory();
    }
    for (*cut = 0; *cut < pass->count; ++*cut) {
        const sn_hash *hash = &pass->hashes[*cut];
        if (pass->answers[*cut] != SEEN_SKIPPED) {
            continue;
        }
        if (*cut + PREFETCH_DISTANCE < pass->count) {
            __builtin_prefetch(&table[sn_scale(hash[PREFETCH_DISTANCE].bits, size)]);
        }
        size_t at = sn_scale(hash->bits, size);
        while (table[at] != 0 && memcmp(&pass->hashes[table[at] - 1], hash, sizeof *hash) != 0) {
            at = at + 1 < size ? at + 1 : 0;
        }
        if (table[at] == 0 && room-- == 0) {
            break;
        }
        table[at] = (uint32_t)*cut + 1;
    }
    free(table);
    return SEEN_OK;
}

static seen_status cut_to_room(const sn_pass *pass, sn_grouped *items, uint64_t room) {
    size_t cut;
    SN_TRY(find_cut(pass, room, &cut));
    for (sn_group *group = items->groups; group < items->groups + items->group_count; group++) {
        while (group->count > 0 && items->origins[group->first + group->count - 1] >= cut) {
            group->count--;
        }
    }
    return SEEN_OK;
}

/* ---- The steps of a pass ---- */

/* Reserving room for every item spares a read, but costs three small round trips and a look at
 * every shard. */
static bool is_worth_reserving_unread(const sn_batch *batch) {
    return batch->pass->count >= sn_max(512, (uint64_t)SN_FEW * layer_of(batch)->geometry.shards);
}

void sn_capacity_begin(sn_batch *batch) {
    if (!has_limit(batch)) {
        return;
    }
    batch->began_full = atomic_load_explicit(&batch->redis->capacity.full, memory_order_relaxed);
    uint64_t count = batch->pass->count;
    uint64_t held = atomic_load_explicit(&batch->redis->capacity.held, memory_order_relaxed);
    uint64_t fresh = sn_divide_up(count * batch->redis->capacity.new_share, 256);
    if (held != 0 && is_small(batch, count, fresh, held) && !is_outdated(batch, count, held)) {
        return;
    }
    layer_load load;
    batch->reads_first = count > room_beside(batch, held, 0) || !is_worth_reserving_unread(batch) ||
                         reserve_and_count(batch, count, sn_client_try, &load) != SEEN_OK ||
                         count > room_beside(batch, load.held, load.reserved);
    if (batch->reads_first) {
        release(batch, sn_client_try);
    }
}

seen_status sn_capacity_admit(sn_batch *batch, sn_grouped *items) {
    if (!batch->reads_first) {
        return SEEN_OK;
    }
    batch->reads_first = false; /* what is written again on another path has its room already */
    uint64_t absent = 0;
    bool sealed = false;
    for (size_t g = 0; g < items->group_count; g++) {
        absent += items->groups[g].count;
        sealed |= items->groups[g].sealed;
    }
    if (absent == 0) {
        return SEEN_OK;
    }
    uint64_t held = held_at_most(&batch->redis->capacity, items);
    if (sealed || is_small(batch, absent, absent, held)) {
        return sealed ? cut_to_room(batch->pass, items, 0) : SEEN_OK;
    }
    uint64_t granted = 0;
    seen_status status = batch->outage.status == SEEN_OK ? wait_for_room(batch, absent, &granted)
                                                         : sn_failure_restore(&batch->outage);
    if (status == SEEN_ERR_UNAVAILABLE && sn_client_is_cluster(batch->redis->client)) {
        /* While a master is down the layer cannot be counted. The other masters' items may then
         * take a quarter of the estimated room, with no reservation. */
        granted = room_beside(batch, held, 0) / 4;
        sn_failure_keep(&batch->outage, granted < absent ? status : SEEN_OK);
    } else {
        SN_TRY(status);
        /* The items that filled the layer since our read may be these very ones, so it takes a
         * second pass to know that the filter must grow. */
        batch->pass->full = granted == 0 && batch->began_full;
        batch->redis->capacity.full = granted == 0;
    }
    return granted < absent ? cut_to_room(batch->pass, items, granted) : SEEN_OK;
}

void sn_capacity_note(const sn_batch *batch, const sn_grouped *items) {
    if (has_limit(batch)) {
        sn_capacity *known = &batch->redis->capacity;
        /* SN_FEW extra winners make a small pass predict that the next will be all new. */
        uint64_t share = sn_min((batch->won + SN_FEW) * 256 / batch->pass->count + 1, 256);
        atomic_store_explicit(&known->new_share, (uint32_t)share, memory_order_relaxed);
        atomic_store_explicit(&known->noted_at, sn_steady_ns(), memory_order_relaxed);
        atomic_store_explicit(&known->held, sn_max(held_at_most(known, items), 1),
                              memory_order_relaxed);
    }
}

/* After a lost reply, items may be in the shards and not in their counts. The reservation then
 * stays, and stands for those items until some writer needs the room and counts the bits. */
void sn_capacity_end(sn_batch *batch, seen_status status) {
    if (batch->reserved == 0 ||
        memchr(batch->pass->answers, SEEN_UNKNOWN, batch->pass->count) != NULL) {
        return;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    release(batch, status == SEEN_OK ? sn_client_run : sn_client_try);
    (void)sn_failure_restore(&failure);
}
