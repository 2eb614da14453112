/* SET NX takes one. Changing one must not touch a lease that has passed to another, which with no
 * scripts needs WATCH and MULTI; all share the root's slot, so a batch is one transaction. */
#include "store/redis/leases.h"

#include <stdlib.h>

#include "store/redis/keys.h"
#include "store/redis/open_leases.h"

enum {
    PIECE = 512,
    VALUE_SIZE = 16,
    /* A transaction fails only if one of our own leases ends or changes under it. In a batch
     * that may go on for long, so its items then go one by one. */
    BATCH_ATTEMPTS = 4,
    MAX_ATTEMPTS = 20
};

typedef struct lease_exchange {
    sn_exchange exchange;
    sn_redis *redis;
    const sn_lease_request *request;
    const uint32_t *items; /* indexes in the request */
    size_t count;
    seen_answer *found; /* one for each of those */
    bool conflict;
} lease_exchange;

static void write_key(const lease_exchange *lease, size_t i, sn_writer *writer) {
    sn_key key;
    sn_lease_key(lease->redis, lease->request->hashes[lease->items[i]], &key);
    sn_write_bytes(writer, key.text, key.size);
}

static void write_for_all(const lease_exchange *lease, const char *command, sn_writer *writer) {
    sn_write_start(writer, lease->count, command);
    for (size_t i = 0; i < lease->count; i++) {
        write_key(lease, i, writer);
    }
}

static void write_set(const lease_exchange *lease, size_t i, bool only_new, sn_writer *writer) {
    const sn_lease_request *request = lease->request;
    uint8_t value[VALUE_SIZE] = {0};
    if (request->verb == SEEN_VERB_CLAIM) {
        sn_put(value, 8, request->owner);
        sn_put(value + 8, 8, request->holder);
    }
    sn_key key;
    sn_lease_key(lease->redis, request->hashes[lease->items[i]], &key);
    if (request->duration_ms == 0) {
        sn_write(writer, "DEL %b", key.text, key.size);
    } else {
        sn_write(writer, only_new ? "SET %b %b PX %u NX" : "SET %b %b PX %u", key.text, key.size,
                 value, sizeof value, request->duration_ms);
    }
}

static void encode_take(sn_exchange *exchange, sn_writer *writer) {
    write_set((lease_exchange *)exchange, 0, true, writer);
}

static seen_status decode_take(sn_exchange *exchange, const sn_reply *reply) {
    *((lease_exchange *)exchange)->found = reply->type == SN_NIL ? SEEN_SKIPPED : SEEN_NEW;
    return reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STATUS);
}

static seen_answer judge(const sn_lease_request *request, const sn_reply *value) {
    const uint8_t *bytes = (uint8_t *)value->text;
    if (value->type != SN_STRING || value->size != VALUE_SIZE ||
        sn_get(bytes, 8) != request->owner) {
        return SEEN_BUSY;
    }
    bool taken_over = request->verb == SEEN_VERB_CLAIM && sn_get(bytes + 8, 8) != request->holder;
    return taken_over ? SEEN_NEW : SEEN_YOURS;
}

static seen_status judge_all(lease_exchange *lease, const sn_reply *values) {
    SN_TRY(sn_reply_expect(values, SN_ARRAY));
    if (values->size != lease->count || sn_reply_next(values) != values + 1 + lease->count) {
        return sn_reply_malformed();
    }
    for (size_t i = 0; i < lease->count; i++) {
        lease->found[i] = judge(lease->request, &values[1 + i]);
    }
    return SEEN_OK;
}

static void encode_read(sn_exchange *exchange, sn_writer *writer) {
    write_for_all((lease_exchange *)exchange, "MGET", writer);
}

static seen_status decode_read(sn_exchange *exchange, const sn_reply *reply) {
    return judge_all((lease_exchange *)exchange, reply);
}

/* Stage 0 watches and reads. Stage 1 changes those that are still ours. */
static void encode_change(sn_exchange *exchange, sn_writer *writer) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    if (exchange->stage == 0) {
        write_for_all(lease, "WATCH", writer);
        write_for_all(lease, "MGET", writer);
        return;
    }
    sn_write(writer, "MULTI");
    writer->asking = false; /* it holds for the whole transaction */
    for (size_t i = 0; i < lease->count; i++) {
        if (lease->found[i] != SEEN_BUSY) {
            write_set(lease, i, false, writer);
        }
    }
    sn_write(writer, "EXEC");
}

static seen_status decode_change(sn_exchange *exchange, const sn_reply *reply) {
    lease_exchange *lease = (lease_exchange *)exchange;
    for (uint32_t i = 1; i < exchange->commands; i++) {
        SN_TRY(sn_reply_expect(reply++, SN_STATUS));
    }
    if (exchange->stage == 0) {
        exchange->stage++;
        return judge_all(lease, reply);
    }
    lease->conflict = reply->type == SN_NIL;
    return lease->conflict ? SEEN_OK : sn_reply_expect(reply, SN_ARRAY);
}

/* At maxmemory a transaction is refused, even one that only deletes. So the leases that were ours a
 * round trip ago are deleted without one, and get their cooldown if that has made room. */
static void encode_let_go(sn_exchange *exchange, sn_writer *writer) {
    const lease_exchange *lease = (lease_exchange *)exchange;
    sn_write_start(writer, 1, "DEL");
    write_key(lease, 0, writer);
    if (lease->request->duration_ms != 0) {
        write_set(lease, 0, true, writer);
    }
}

static seen_status decode_let_go(sn_exchange *exchange, const sn_reply *reply) {
    (void)exchange;
    return sn_reply_expect(reply, SN_INTEGER);
}

static const sn_exchange_ops let_go_ops = {encode_let_go, decode_let_go};
static const sn_exchange_ops take_ops = {encode_take, decode_take};
static const sn_exchange_ops read_ops = {encode_read, decode_read};
static const sn_exchange_ops change_ops = {encode_change, decode_change};

/* The items of one piece of a request that are still open. */
typedef struct piece {
    sn_redis *redis;
    const sn_lease_request *request;
    size_t count;
    int64_t miscounted; /* open leases, less those that are counted */
    uint32_t items[PIECE];
    seen_answer found[PIECE];
} piece;

static lease_exchange exchange_for(piece *p, const sn_exchange_ops *ops, size_t first,
                                   size_t count) {
    sn_key root;
    sn_root_key(p->redis, SN_LIVE, &root);
    return (lease_exchange){.exchange = {.ops = ops,
                                         .slot = root.slot,
                                         .spans_keys = count > 1,
                                         .durable = ops != &read_ops},
                            .redis = p->redis,
                            .request = p->request,
                            .items = p->items + first,
                            .count = count,
                            .found = p->found + first};
}

static void mark_unknown(const lease_exchange *lease) {
    for (size_t i = 0; lease->exchange.ops != &read_ops && i < lease->count; i++) {
        lease->request->answers[lease->items[i]] = SEEN_UNKNOWN;
    }
}

/* One transaction changes every copy of an item at once, but they are answered as if one by one. */
static void answer_changed(piece *p, size_t first, size_t count) {
    const sn_lease_request *request = p->request;
    for (size_t i = first; i < first + count; i++) {
        seen_answer found = p->found[i];
        seen_answer repeat = request->verb == SEEN_VERB_CLAIM ? SEEN_YOURS : SEEN_BUSY;
        for (size_t j = first; j < i && found != repeat && found != SEEN_BUSY; j++) {
            bool same = memcmp(&request->hashes[p->items[i]], &request->hashes[p->items[j]],
                               sizeof(sn_hash)) == 0;
            found = same ? repeat : found;
        }
        /* After a lost reply, this is also what our own first attempt would have left. */
        seen_answer *answer = &request->answers[p->items[i]];
        *answer = *answer == SEEN_UNKNOWN && found == repeat ? SEEN_UNKNOWN : found;
        p->miscounted -= request->duration_ms == 0 && found == SEEN_YOURS;
    }
}

static seen_status let_go(piece *p, size_t first, size_t count) {
    for (size_t i = first; i < first + count; i++) {
        lease_exchange lease = exchange_for(p, &read_ops, i, 1);
        SN_TRY(sn_client_run(p->redis->client, (sn_exchanges){&lease.exchange, &lease.exchange}));
        lease = exchange_for(p, &let_go_ops, i, 1);
        seen_status status =
            p->found[i] == SEEN_YOURS
                ? sn_client_run(p->redis->client, (sn_exchanges){&lease.exchange, &lease.exchange})
                : SEEN_OK;
        if (status != SEEN_OK) {
            mark_unknown(&lease);
            return status;
        }
        answer_changed(p, i, 1);
    }
    return SEEN_OK;
}

static seen_status run_range(piece *p, const sn_exchange_ops *ops, size_t first, size_t count,
                             bool *refused) {
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        lease_exchange lease = exchange_for(p, ops, first, count);
        seen_status status =
            sn_client_run(p->redis->client, (sn_exchanges){&lease.exchange, &lease.exchange});
        if (lease.exchange.doubt) {
            mark_unknown(&lease);
        }
        if (status == SEEN_ERR_FULL && p->request->verb == SEEN_VERB_RELEASE) {
            return let_go(p, first, count);
        }
        *refused = lease.exchange.refused ||
                   (lease.conflict && count > 1 && attempt + 1 == BATCH_ATTEMPTS);
        if (status != SEEN_OK || *refused) {
            return status;
        }
        if (!lease.conflict) {
            if (ops == &change_ops) {
                answer_changed(p, first, count);
            }
            return SEEN_OK;
        }
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the leases of %s keep changing",
                   p->redis->store.location->display);
}

/* While the slot moves its keys are on two servers, and only one key at a time can follow. */
static seen_status run_together(piece *p, const sn_exchange_ops *ops) {
    bool refused = false;
    if (p->count > 0) {
        SN_TRY(run_range(p, ops, 0, p->count, &refused));
    }
    for (size_t i = 0; refused && i < p->count; i++) {
        bool never;
        SN_TRY(run_range(p, ops, i, 1, &never));
    }
    return SEEN_OK;
}

/* Answers the items that were found so, and keeps the rest. */
static void answer(piece *p, seen_answer found) {
    size_t kept = 0;
    for (size_t i = 0; i < p->count; i++) {
        if (p->found[i] == found) {
            p->request->answers[p->items[i]] = found;
        } else {
            p->found[kept] = p->found[i];
            p->items[kept++] = p->items[i];
        }
    }
    p->count = kept;
}

/* Nearly all are free, so counting them all first saves a round trip. */
static seen_status take_free(piece *p) {
    sn_lease_tally tally;
    SN_TRY(sn_lease_tally_init(&tally, p->redis, (int64_t)p->count, p->request->duration_ms));
    lease_exchange *leases = calloc(p->count, sizeof *leases);
    if (leases == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {&tally.exchange, &tally.exchange};
    for (size_t i = 0; i < p->count; i++) {
        leases[i] = exchange_for(p, &take_ops, i, 1);
        sn_exchanges_push(&exchanges, &leases[i].exchange);
    }
    seen_status status = sn_client_run(p->redis->client, exchanges);
    for (size_t i = 0; i < p->count; i++) {
        p->found[i] = leases[i].exchange.done ? p->found[i] : SEEN_SKIPPED;
        if (leases[i].exchange.doubt) {
            mark_unknown(&leases[i]);
        }
        p->miscounted -= p->found[i] != SEEN_NEW && !leases[i].exchange.doubt;
    }
    p->miscounted -= (int64_t)tally.run_out;
    sn_lower_expiry(&tally);
    free(leases);
    answer(p, SEEN_NEW);
    return status;
}

static seen_status run_piece(piece *p) {
    bool taking = p->request->verb == SEEN_VERB_CLAIM;
    SN_TRY(taking ? take_free(p) : SEEN_OK);
    /* Watching other workers' leases too would make the transaction fail whenever they moved. */
    SN_TRY(run_together(p, &read_ops));
    answer(p, SEEN_BUSY);
    SN_TRY(run_together(p, &change_ops));
    sn_tally_leases(p->redis, p->miscounted, taking || p->count == 0 ? 0 : p->request->duration_ms);
    return SEEN_OK;
}

seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request) {
    sn_redis *redis = sn_redis_of(store);
    if (request->verb == SEEN_VERB_ADD) {
        return sn_end_leases(redis, request->hashes, request->count);
    }
    if (redis->place->address.proxy) {
        return sn_proxy_cannot(redis->place, "leases (WATCH and MULTI)");
    }
    for (size_t done = 0; done < request->count; done += PIECE) {
        piece p = {
            .redis = redis, .request = request, .count = sn_min(PIECE, request->count - done)};
        for (size_t i = 0; i < p.count; i++) {
            p.items[i] = (uint32_t)(done + i);
        }
        SN_TRY(run_piece(&p));
    }
    return SEEN_OK;
}
