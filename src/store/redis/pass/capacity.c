/* Holds the first layer of a fixed filter to its capacity, which is the `limit` of a pass. The
 * filter must not grow before the layer holds that many items, and the layer must not take more.
 * But no single command can see the layer's count, which is the sum of its shards' counts.
 *
 * Every pass reads the counts of the shards that it touches. Those are a sample of all the shards,
 * and give an upper estimate of the layer's count at no cost. A write that is small beside the
 * *room*, the items that the layer can still take, goes ahead on that estimate.
 *
 * Any other write makes a *reservation*: it adds its size to a number in the hints key, which all
 * writers share. It then counts every shard, and writes no more items than the counts and the other
 * writers' reservations leave room for. Once its items are in the shards' counts, it subtracts its
 * reservation again. If a writer dies first, whoever needs the room cancels the reservation. */
#include <math.h>
#include <stdlib.h>

#include "core/sizing.h"
#include "store/redis/layers.h"
#include "store/redis/marks.h"
#include "store/redis/pass/internal.h"
#include "util/system.h"

enum {
    QUICKEST_ADD_NS = 100, /* the least time that an item takes, on the bulk path */
    FIRST_PAUSE_US = 250,
    LONGEST_PAUSE_US = 50000,
    PREFETCH_DISTANCE = 16
};

static const sn_layer *last_layer(const sn_pass_state *state) {
    return &state->pass->layers[state->pass->layer_count - 1];
}

static bool has_limit(const sn_pass_state *state) {
    return state->pass->add && state->pass->limit != 0;
}

/* The room that is left if the layer holds `held` items, and `reserved` more are on their way. */
static uint64_t room_left(const sn_pass_state *state, uint64_t held, uint64_t reserved) {
    return state->pass->limit - sn_min(state->pass->limit, held + reserved);
}

/* ---- Estimating the layer's count ---- */

/* Returns an upper estimate of the layer's count, from the groups whose headers were read. If this
 * handle has counted every shard before, only the gain since then is estimated. So the estimate
 * gets tighter as the layer fills. */
static uint64_t estimate_held(sn_capacity *known, const sn_grouped_items *items) {
    uint32_t shards = items->layer->geometry.shards;
    sn_count_sample gains = {0};
    pthread_mutex_lock(&known->mutex);
    bool has_counted = known->shards == shards;
    for (size_t g = 0; g < items->group_count; g++) {
        const sn_group *group = &items->groups[g];
        if (group->has_header) {
            uint64_t before = has_counted ? known->counts[group->shard] : 0;
            sn_sample_add(&gains, group->count - sn_min(group->count, before));
        }
    }
    uint64_t total_before = has_counted ? known->total : 0;
    pthread_mutex_unlock(&known->mutex);
    return total_before + sn_count_at_most(&gains, shards);
}

/* Whether a write of `count` items, of which about `expected_new` are new, needs no reservation
 * when the layer holds `held`. The write must be small beside the room. It must also fit in the
 * margin that sizing leaves beyond the capacity, because this worker may stall before it writes,
 * while another worker fills the layer. */
static bool is_small_write(const sn_pass_state *state, uint64_t count, uint64_t expected_new,
                           uint64_t held) {
    uint64_t reserved =
        atomic_load_explicit(&state->redis->capacity.reserved, memory_order_relaxed);
    double limit = (double)state->pass->limit;
    return sn_max(count, expected_new * SN_RACING_WRITERS) <= room_left(state, held, reserved) &&
           (double)count <= 4 * sqrt(limit) + limit / 2048;
}

/* Whether other workers have had the time to fill the layer since this handle estimated `held`.
 * Without this test, each idle worker would write one batch into a full layer. A batch of at most
 * sqrt(limit) / SN_RACING_WRITERS items is exempt, since sizing leaves a margin for hundreds of
 * such batches. */
static bool estimate_is_outdated(const sn_pass_state *state, uint64_t count, uint64_t held) {
    uint64_t estimated_at =
        atomic_load_explicit(&state->redis->capacity.estimated_at, memory_order_relaxed);
    uint64_t racing_items = count * SN_RACING_WRITERS;
    return racing_items * racing_items > state->pass->limit &&
           sn_steady_ns() - estimated_at > room_left(state, held, 0) * QUICKEST_ADD_NS;
}

/* ---- Counting every shard ---- */

static void encode_count_read(sn_exchange *exchange, sn_writer *writer) {
    sn_key key;
    sn_shard_exchange_key((sn_shard_exchange *)exchange, &key);
    sn_write_header_read(writer, &key, false);
}

static seen_status decode_count_read(sn_exchange *exchange, const sn_reply *reply) {
    return sn_shard_decode_header((sn_shard_exchange *)exchange, reply);
}

static seen_status read_all_counts(const sn_pass_state *state, sn_round_trip_fn *run,
                                   uint64_t *counts) {
    static const sn_exchange_ops operations = {encode_count_read, decode_count_read};
    const sn_layer *layer = last_layer(state);
    sn_shard_exchange *reads = calloc(layer->geometry.shards, sizeof *reads);
    if (reads == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        sn_shard_exchange_init(&reads[shard], &operations, state->redis, layer, shard);
        sn_exchanges_push(&exchanges, &reads[shard].exchange);
    }
    seen_status status = run(state->redis->client, exchanges);
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        counts[shard] = reads[shard].count;
    }
    free(reads);
    return status;
}

/* Gives the layer's count in `held`, and keeps the shards' counts for later estimates. */
static seen_status count_layer(const sn_pass_state *state, sn_round_trip_fn *run, uint64_t *held) {
    uint32_t shards = last_layer(state)->geometry.shards;
    uint64_t *counts = calloc(shards, sizeof *counts);
    seen_status status = counts != NULL ? read_all_counts(state, run, counts) : sn_out_of_memory();
    if (status != SEEN_OK) {
        free(counts);
        return status;
    }
    sn_count_sample all = {0};
    for (uint32_t shard = 0; shard < shards; shard++) {
        sn_sample_add(&all, counts[shard]);
    }
    *held = sn_count_at_most(&all, shards);

    sn_capacity *known = &state->redis->capacity;
    pthread_mutex_lock(&known->mutex);
    free(known->counts);
    known->counts = counts;
    known->shards = shards;
    known->total = *held;
    pthread_mutex_unlock(&known->mutex);
    return SEEN_OK;
}

/* ---- Reservations ---- */

typedef struct reservation_exchange {
    sn_exchange exchange;
    sn_key key;
    int64_t change;
    uint64_t total; /* of all writers' reservations, after the change */
} reservation_exchange;

/* A change that may have run already is not made a second time. */
static void encode_reservation(sn_exchange *exchange, sn_writer *writer) {
    const reservation_exchange *reservation = (reservation_exchange *)exchange;
    sn_write(writer, "BITFIELD %b OVERFLOW SAT INCRBY u63 %u %d", reservation->key.text,
             reservation->key.size, sn_u63_offset(SN_RESERVED_AT),
             exchange->in_doubt ? 0 : reservation->change);
}

static seen_status decode_reservation(sn_exchange *exchange, const sn_reply *reply) {
    SN_TRY(sn_reply_expect_integers(reply, 1));
    ((reservation_exchange *)exchange)->total = (uint64_t)reply[1].integer;
    return SEEN_OK;
}

/* Adds `change` to the sum of all writers' reservations, and gives the new sum in `total`. */
static seen_status change_reserved(sn_redis *redis, int64_t change, sn_round_trip_fn *run,
                                   uint64_t *total) {
    static const sn_exchange_ops operations = {encode_reservation, decode_reservation};
    reservation_exchange reservation = {.change = change};
    sn_hints_key(redis, redis->id, &reservation.key);
    reservation.exchange = (sn_exchange){.ops = &operations, .slot = reservation.key.slot};
    SN_TRY(run(redis->client, sn_one_exchange(&reservation.exchange)));
    *total = reservation.total;
    return SEEN_OK;
}

/* If this fails, another writer will later take the reservation for dead, and cancel it. */
static void release_reservation(sn_pass_state *state, sn_round_trip_fn *run) {
    uint64_t total;
    if (state->reservation > 0 &&
        change_reserved(state->redis, -(int64_t)state->reservation, run, &total) == SEEN_OK) {
        state->redis->capacity.reserved = total;
    }
    state->reservation = 0;
}

typedef struct layer_usage {
    uint64_t held;     /* the sum of the shards' counts */
    uint64_t reserved; /* by other writers */
} layer_usage;

/* Reserves room for `wanted` items, whether or not they fit, and finds what others have taken. The
 * counts are read after the reservations, so a write that ends in between is in at least one of the
 * two sums. */
static seen_status reserve_and_count(sn_pass_state *state, uint64_t wanted, sn_round_trip_fn *run,
                                     layer_usage *usage) {
    uint64_t total = 0;
    seen_status status = change_reserved(state->redis, (int64_t)wanted, run, &total);
    /* At maxmemory Redis refuses the reservation, though the module can still add items. */
    if (status != SEEN_OK && status != SEEN_ERR_FULL) {
        return status;
    }
    state->reservation = status == SEEN_OK ? wanted : 0;
    usage->reserved = total - sn_min(total, wanted);
    return count_layer(state, run, &usage->held);
}

/* Sets the shard's count to `count` unless it is higher, in the way that a mark is raised. Unlike
 * an addition, that is safe for several workers to do at once. */
static seen_status raise_count_to(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                  uint64_t count) {
    sn_key key;
    sn_shard_key(redis, redis->id, layer, shard, &key);
    uint64_t offset = sn_u63_offset(SN_COUNT_AT);
    sn_reply *reply;
    SN_TRY(sn_client_call(redis->client, &(sn_exchange){.slot = key.slot}, &reply,
                          "BITFIELD %b OVERFLOW SAT INCRBY u63 %u %d INCRBY u63 %u %u", key.text,
                          key.size, offset, -(int64_t)count, offset, count));
    seen_status status = sn_reply_expect_integers(reply, 2);
    free(reply);
    return status;
}

/* A dead writer may have set bits and never counted them. So before its reservation goes, each
 * count that is clearly below what the shard's set bits show is raised to that figure. */
static seen_status cancel_dead_reservations(const sn_pass_state *state, uint64_t reserved) {
    sn_redis *redis = state->redis;
    const sn_layer *layer = last_layer(state);
    sn_geometry one_shard = layer->geometry;
    one_shard.shards = 1;
    sn_shard_state *surveyed = calloc(layer->geometry.shards, sizeof *surveyed);
    if (surveyed == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = sn_redis_survey(&redis->store, layer, true, surveyed);
    for (uint32_t shard = 0; shard < layer->geometry.shards && status == SEEN_OK; shard++) {
        double items = sn_items_from_bits(&one_shard, surveyed[shard].set_bits);
        if (surveyed[shard].problem == NULL &&
            items - sqrt(items) > (double)surveyed[shard].count) {
            status = raise_count_to(redis, layer, shard, (uint64_t)items);
        }
    }
    free(surveyed);
    SN_TRY(status);
    uint64_t total;
    return change_reserved(redis, -(int64_t)reserved, sn_client_run, &total);
}

/* Reserves room for up to `wanted` items, and says in `granted` how many may be written. That is 0
 * only if the layer is full. While other writers' reservations take all the room, this gives its
 * reservation back and only watches, since some of their items may turn out to be repeats. */
static seen_status wait_for_room(sn_pass_state *state, uint64_t wanted, uint64_t *granted) {
    uint64_t timeout_us = (uint64_t)state->redis->place->timeout_ms * 1000;
    /* Only the pauses count as waiting, since a server that stalls holds up other writers too. */
    uint64_t waited_us = 0;
    uint64_t unchanged_us = 0;
    uint64_t pause_us = FIRST_PAUSE_US;
    layer_usage last = {0};
    for (uint64_t asked = wanted;;) {
        layer_usage usage;
        SN_TRY(reserve_and_count(state, asked, sn_client_run, &usage));
        uint64_t room = room_left(state, usage.held, usage.reserved);
        *granted = sn_min(asked, room);
        bool unchanged = usage.held == last.held && usage.reserved == last.reserved;
        /* A plain write counts its repeats too until it corrects the count. So the layer is full
         * only if two looks agree. */
        if (*granted > 0 || (room == 0 && usage.reserved == 0 && unchanged)) {
            return SEEN_OK;
        }
        release_reservation(state, sn_client_run);
        last = usage;
        asked = room > 0 ? wanted : 0;
        if (!unchanged) {
            unchanged_us = 0;
        }
        /* A reservation is dead once it has shown no progress for the time-out, plus a microsecond
         * for each of its items, since the bulk path shows no progress until it ends. */
        uint64_t patience_us = timeout_us + sn_min(usage.reserved, state->redis->store.batch_limit);
        if (unchanged_us > patience_us) {
            SN_TRY(cancel_dead_reservations(state, usage.reserved));
        } else if (waited_us > 3 * patience_us) {
            return sn_fail(SEEN_ERR_UNAVAILABLE,
                           "other workers' batches keep taking the last room in %s",
                           state->redis->store.location->display);
        }
        if (usage.reserved > 0 && room == 0) {
            sn_sleep_us(pause_us);
            unchanged_us += pause_us;
            pause_us = sn_min(2 * pause_us, LONGEST_PAUSE_US);
        }
        waited_us += pause_us;
    }
}

/* ---- Cutting the batch down to the room ---- */

/* Finds the index in the pass of the first unanswered item that comes after `room` distinct items.
 * Duplicates take no room. Counting them could leave very few items in each pass over a
 * sorted backlog. */
static seen_status find_first_without_room(const sn_pass_state *state, uint64_t room,
                                           size_t *index) {
    const sn_pass *pass = state->pass;
    /* This is an open-addressed set of the items so far. An entry is 0, or one more than an index.
     * Its size fits in 32 bits, since `room` is less than the size of the batch. */
    uint32_t size = (uint32_t)(room + room / 2 + 1);
    uint32_t *table = calloc(size, sizeof *table);
    if (table == NULL) {
        return sn_out_of_memory();
    }
    size_t i = 0;
    for (; i < pass->count; i++) {
        const sn_hash *hash = &pass->hashes[i];
        if (!sn_awaits_answer(pass->answers, state->set_aside, i)) {
            continue;
        }
        if (i + PREFETCH_DISTANCE < pass->count) {
            __builtin_prefetch(&table[sn_scale(hash[PREFETCH_DISTANCE].bits, size)]);
        }
        size_t at = sn_scale(hash->bits, size);
        while (table[at] != 0 && memcmp(&pass->hashes[table[at] - 1], hash, sizeof *hash) != 0) {
            at = at + 1 < size ? at + 1 : 0;
        }
        if (table[at] == 0) {
            if (room == 0) {
                break;
            }
            room--;
            table[at] = (uint32_t)i + 1;
        }
    }
    free(table);
    *index = i;
    return SEEN_OK;
}

/* Leaves in the groups only the earliest `room` distinct items, and their duplicates. */
static seen_status keep_earliest(const sn_pass_state *state, sn_grouped_items *items,
                                 uint64_t room) {
    size_t end;
    SN_TRY(find_first_without_room(state, room, &end));
    for (size_t g = 0; g < items->group_count; g++) {
        sn_group *group = &items->groups[g];
        while (group->size > 0 && items->origins[group->first + group->size - 1] >= end) {
            group->size--;
        }
    }
    return SEEN_OK;
}

/* ---- The steps of a pass ---- */

/* Tries to reserve room for the whole batch, repeats included, so that the module and the bulk path
 * need no read. It costs three small round trips and a look at every shard, which pays only for a
 * large batch. `held` is the handle's estimate. */
static bool reserve_whole_batch(sn_pass_state *state, uint64_t held) {
    uint64_t count = state->pass->count;
    uint64_t shards = last_layer(state)->geometry.shards;
    if (count > room_left(state, held, 0) || count < sn_max(512, SN_FEW_ITEMS * shards)) {
        return false;
    }
    layer_usage usage;
    if (reserve_and_count(state, count, sn_client_try, &usage) == SEEN_OK &&
        count <= room_left(state, usage.held, usage.reserved)) {
        return true;
    }
    release_reservation(state, sn_client_try);
    return false;
}

void sn_capacity_begin(sn_pass_state *state) {
    if (!has_limit(state)) {
        return;
    }
    sn_capacity *known = &state->redis->capacity;
    state->began_full = atomic_load_explicit(&known->found_full, memory_order_relaxed);
    uint64_t count = state->pass->count;
    uint64_t held = atomic_load_explicit(&known->held, memory_order_relaxed);
    uint64_t expected_new = sn_divide_up(count * known->new_share, SN_WHOLE_SHARE);
    if (held != 0 && is_small_write(state, count, expected_new, held) &&
        !estimate_is_outdated(state, count, held)) {
        return;
    }
    state->room_is_uncertain = !reserve_whole_batch(state, held);
}

/* Says in `granted` how many of `wanted` absent items may be written. `held` is the estimate. */
static seen_status obtain_room(sn_pass_state *state, uint64_t wanted, uint64_t held,
                               uint64_t *granted) {
    seen_status status = state->outage.status == SEEN_OK ? wait_for_room(state, wanted, granted)
                                                         : sn_failure_restore(&state->outage);
    if (status == SEEN_ERR_UNAVAILABLE && sn_client_is_cluster(state->redis->client)) {
        /* While a master is down the layer cannot be counted. The other masters' items may then
         * take a quarter of the estimated room, with no reservation. */
        *granted = room_left(state, held, 0) / 4;
        if (*granted < wanted) {
            sn_failure_keep(&state->outage, status);
        }
        return SEEN_OK;
    }
    SN_TRY(status);
    /* Another worker may have filled the layer with these very items since we read them. So the
     * filter must grow only if a second pass, which reads them again, finds no room either. */
    state->pass->full = *granted == 0 && state->began_full;
    state->redis->capacity.found_full = *granted == 0;
    return SEEN_OK;
}

seen_status sn_cut_to_capacity(sn_pass_state *state, sn_grouped_items *items) {
    if (!state->room_is_uncertain) {
        return SEEN_OK;
    }
    /* Groups that are written again after a refusal keep the room that they get now. */
    state->room_is_uncertain = false;
    uint64_t absent = 0;
    bool sealed = false;
    for (size_t g = 0; g < items->group_count; g++) {
        absent += items->groups[g].size;
        sealed |= items->groups[g].sealed;
    }
    if (absent == 0) {
        return SEEN_OK;
    }
    if (sealed) {
        return keep_earliest(state, items, 0);
    }
    uint64_t held = estimate_held(&state->redis->capacity, items);
    if (is_small_write(state, absent, absent, held)) {
        return SEEN_OK;
    }
    uint64_t granted = 0;
    SN_TRY(obtain_room(state, absent, held, &granted));
    return granted < absent ? keep_earliest(state, items, granted) : SEEN_OK;
}

void sn_capacity_remember(const sn_pass_state *state, const sn_grouped_items *items) {
    if (!has_limit(state)) {
        return;
    }
    sn_capacity *known = &state->redis->capacity;
    /* A small pass says little about the next. With SN_FEW_ITEMS extra winners, it predicts that
     * the next pass will be all new. */
    uint64_t share = (state->winners + SN_FEW_ITEMS) * SN_WHOLE_SHARE / state->pass->count + 1;
    atomic_store_explicit(&known->new_share, (uint32_t)sn_min(share, SN_WHOLE_SHARE),
                          memory_order_relaxed);
    atomic_store_explicit(&known->estimated_at, sn_steady_ns(), memory_order_relaxed);
    atomic_store_explicit(&known->held, sn_max(estimate_held(known, items), 1),
                          memory_order_relaxed);
}

/* Whether a write of the pass lost its reply. An item that wrote to a sealed shard is SEEN_UNKNOWN
 * too, but that write was answered and counted. */
static bool has_lost_a_reply(const sn_pass *pass) {
    if (pass->wrote_to_sealed == NULL) {
        return memchr(pass->answers, SEEN_UNKNOWN, pass->count) != NULL;
    }
    for (size_t i = 0; i < pass->count; i++) {
        if (pass->answers[i] == SEEN_UNKNOWN && !pass->wrote_to_sealed[i]) {
            return true;
        }
    }
    return false;
}

/* After a lost reply, items may be in the shards and not in their counts. The reservation then
 * stays, and stands for those items until some writer needs the room and counts the bits. */
void sn_capacity_end(sn_pass_state *state, seen_status status) {
    if (state->reservation == 0 || has_lost_a_reply(state->pass)) {
        return;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, status);
    release_reservation(state, status == SEEN_OK ? sn_client_run : sn_client_try);
    (void)sn_failure_restore(&failure);
}
