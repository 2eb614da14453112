/* Leases in Redis: a key for each, which holds its owner and expires with it.
 *
 * SET NX takes one. Changing one must not touch a lease that has passed to another, which with no
 * scripts needs WATCH and MULTI; all share the root's slot, so a batch is one transaction. */
#include <stdlib.h>

#include "store/redis/redis.h"

enum {
    PIECE = 512,
    VALUE_SIZE = 16,
    /* A transaction fails only if one of our own leases ends or changes under it. In a batch
     * that may go on for long, so its items then go one by one. */
    BATCH_ATTEMPTS = 4,
    MAX_ATTEMPTS = 20
};

typedef struct lease_job {
    sn_job job;
    sn_redis *redis;
    const sn_lease_request *request;
    const uint32_t *items; /* places in the request */
    size_t count;
    seen_answer *found; /* one for each of those */
    bool conflict;
} lease_job;

static void write_key(const lease_job *lease, size_t i, sn_writer *writer) {
    sn_key key;
    sn_lease_key(lease->redis, lease->request->hashes[lease->items[i]], &key);
    sn_write_bytes(writer, key.text, key.size);
}

static void write_for_all(const lease_job *lease, const char *command, sn_writer *writer) {
    sn_write_start(writer, lease->count, command);
    for (size_t i = 0; i < lease->count; i++) {
        write_key(lease, i, writer);
    }
}

static void write_set(const lease_job *lease, size_t i, bool only_new, sn_writer *writer) {
    const sn_lease_request *request = lease->request;
    uint8_t value[VALUE_SIZE] = {0};
    if (request->action == SN_LEASE_TAKE) {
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

static void encode_take(sn_job *job, sn_writer *writer) {
    write_set((lease_job *)job, 0, true, writer);
}

static seen_status decode_take(sn_job *job, const sn_reply *reply) {
    *((lease_job *)job)->found = reply->type == SN_NIL ? SEEN_SKIPPED : SEEN_NEW;
    return reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STATUS);
}

static void encode_end(sn_job *job, sn_writer *writer) {
    write_for_all((lease_job *)job, "DEL", writer);
}

static seen_status decode_end(sn_job *job, const sn_reply *reply) {
    (void)job;
    return sn_reply_expect(reply, SN_INTEGER);
}

static seen_answer judge(const sn_lease_request *request, const sn_reply *value) {
    const uint8_t *bytes = (uint8_t *)value->text;
    if (value->type != SN_STRING || value->size != VALUE_SIZE ||
        sn_get(bytes, 8) != request->owner) {
        return SEEN_BUSY;
    }
    bool taken_over = request->action == SN_LEASE_TAKE && sn_get(bytes + 8, 8) != request->holder;
    return taken_over ? SEEN_NEW : SEEN_YOURS;
}

static seen_status judge_all(lease_job *lease, const sn_reply *values) {
    SN_TRY(sn_reply_expect(values, SN_ARRAY));
    if (values->size != lease->count || sn_reply_next(values) != values + 1 + lease->count) {
        return sn_reply_malformed();
    }
    for (size_t i = 0; i < lease->count; i++) {
        lease->found[i] = judge(lease->request, &values[1 + i]);
    }
    return SEEN_OK;
}

static void encode_read(sn_job *job, sn_writer *writer) {
    write_for_all((lease_job *)job, "MGET", writer);
}

static seen_status decode_read(sn_job *job, const sn_reply *reply) {
    return judge_all((lease_job *)job, reply);
}

/* Stage 0 watches and reads. Stage 1 changes those that are still ours. */
static void encode_change(sn_job *job, sn_writer *writer) {
    const lease_job *lease = (lease_job *)job;
    if (job->stage == 0) {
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

static seen_status decode_change(sn_job *job, const sn_reply *reply) {
    lease_job *lease = (lease_job *)job;
    for (uint32_t i = 1; i < job->commands; i++) {
        SN_TRY(sn_reply_expect(reply++, SN_STATUS));
    }
    if (job->stage == 0) {
        job->stage++;
        return judge_all(lease, reply);
    }
    lease->conflict = reply->type == SN_NIL;
    return lease->conflict ? SEEN_OK : sn_reply_expect(reply, SN_ARRAY);
}

static const sn_job_ops take_ops = {encode_take, decode_take};
static const sn_job_ops end_ops = {encode_end, decode_end};
static const sn_job_ops read_ops = {encode_read, decode_read};
static const sn_job_ops change_ops = {encode_change, decode_change};

/* The items of one piece of a request that are still open. */
typedef struct piece {
    sn_redis *redis;
    const sn_lease_request *request;
    size_t count;
    uint32_t items[PIECE];
    seen_answer found[PIECE];
} piece;

static lease_job job_for(piece *p, const sn_job_ops *ops, size_t first, size_t count) {
    sn_key root;
    sn_root_key(p->redis, SN_LIVE, &root);
    return (lease_job){.job = {.ops = ops,
                               .slot = root.slot,
                               .spans_keys = count > 1,
                               .durable = ops != &read_ops},
                       .redis = p->redis,
                       .request = p->request,
                       .items = p->items + first,
                       .count = count,
                       .found = p->found + first};
}

static void mark_unknown(const lease_job *lease) {
    for (size_t i = 0;
         lease->job.ops != &read_ops && lease->job.ops != &end_ops && i < lease->count; i++) {
        lease->request->answers[lease->items[i]] = SEEN_UNKNOWN;
    }
}

/* One transaction changes every copy of an item at once, but they are answered as if one by one. */
static void answer_changed(piece *p, size_t first, size_t count) {
    const sn_lease_request *request = p->request;
    for (size_t i = first; i < first + count; i++) {
        seen_answer found = p->found[i];
        seen_answer repeat = request->action == SN_LEASE_TAKE ? SEEN_YOURS : SEEN_BUSY;
        for (size_t j = first; j < i && found != repeat && found != SEEN_BUSY; j++) {
            bool same = memcmp(&request->hashes[p->items[i]], &request->hashes[p->items[j]],
                               sizeof(sn_hash)) == 0;
            found = same ? repeat : found;
        }
        /* After a lost reply, this is also what our own first attempt would have left. */
        seen_answer *answer = &request->answers[p->items[i]];
        *answer = *answer == SEEN_UNKNOWN && found == repeat ? SEEN_UNKNOWN : found;
    }
}

static seen_status run_range(piece *p, const sn_job_ops *ops, size_t first, size_t count,
                             bool *refused) {
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        lease_job lease = job_for(p, ops, first, count);
        seen_status status = sn_client_run(p->redis->client, (sn_jobs){&lease.job, &lease.job});
        if (lease.job.doubt) {
            mark_unknown(&lease);
        }
        *refused =
            lease.job.refused || (lease.conflict && count > 1 && attempt + 1 == BATCH_ATTEMPTS);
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
                   p->redis->store.address->display);
}

/* While the slot moves its keys are on two servers, and only one key at a time can follow. */
static seen_status run_together(piece *p, const sn_job_ops *ops) {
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

static seen_status take_free(piece *p) {
    lease_job *leases = calloc(p->count, sizeof *leases);
    if (leases == NULL) {
        return sn_out_of_memory();
    }
    sn_jobs jobs = {0};
    for (size_t i = 0; i < p->count; i++) {
        leases[i] = job_for(p, &take_ops, i, 1);
        sn_jobs_push(&jobs, &leases[i].job);
    }
    seen_status status = sn_client_run(p->redis->client, jobs);
    for (size_t i = 0; i < p->count; i++) {
        p->found[i] = leases[i].job.done ? p->found[i] : SEEN_SKIPPED;
        if (leases[i].job.doubt) {
            mark_unknown(&leases[i]);
        }
    }
    free(leases);
    answer(p, SEEN_NEW);
    return status;
}

static seen_status run_piece(piece *p) {
    if (p->request->action == SN_LEASE_END) {
        return run_together(p, &end_ops);
    }
    if (p->request->action == SN_LEASE_TAKE) {
        SN_TRY(take_free(p));
    }
    /* Watching other workers' leases too would make the transaction fail whenever they moved. */
    SN_TRY(run_together(p, &read_ops));
    answer(p, SEEN_BUSY);
    return run_together(p, &change_ops);
}

seen_status sn_redis_lease(sn_store *store, const sn_lease_request *request) {
    sn_redis *redis = sn_redis_of(store);
    if (request->action == SN_LEASE_END && !redis->leased) {
        return SEEN_OK;
    }
    if (request->action != SN_LEASE_END && store->address->proxy) {
        return sn_redis_proxy_cannot(redis, "leases (WATCH and MULTI)");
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
