/* Sends exchanges down one connection without waiting between them, and matches the replies to them
 * in order. Each exchange leaves the pipeline in one of these ways:
 *
 *   what happens                    the exchange is                  and is in doubt if
 *   `decode` accepts the replies    done                             a reply is an unknown error
 *   MOVED or ASK                    retried on the node named        another of its commands ran
 *   a transient error               retried after a pause            another of its commands ran
 *   the connection fails            retried on a new connection      it had been sent
 *   WAIT counts too few replicas    retried after a pause            always
 *
 * To retry an exchange is to put it on the run's pending list, for the next round. An exchange that
 * spans keys is refused instead after ASK, TRYAGAIN or a failed connection.
 *
 * WAIT has two uses. One WAIT after the last exchange confirms all the durable exchanges. And a
 * WAIT after every PACE_SIZE bytes of large writes paces them, so that the replicas keep up. */
#include "client/pipeline.h"

#include "client/topology.h"
#include "core/bytes.h"
#include "util/events.h"
#include "util/system.h"

enum {
    /* Send as soon as this much is encoded, so that the server works while we encode the rest. */
    FLUSH_SIZE = 16 << 10,
    /* These are weights, in bytes; see has_room_for_next. */
    HEAVY_EXCHANGE = 256 << 10,
    WRITE_WEIGHT_LIMIT = 2 << 20,
    MIN_WEIGHT_LIMIT = 8 << 10,
    /* By default Redis drops a replica when 256 MiB wait for it, or 64 MiB for a minute. */
    PACE_SIZE = 16 << 20,
    /* A connection is no likelier to close within this time than during a round trip. */
    TRUST_NS = 50000
};

/* ---- How an exchange, or the whole pipeline, ends ---- */

static void mark_done(sn_pipeline *pipeline, sn_exchange *exchange) {
    exchange->done = true;
    pipeline->run->deadline = pipeline->deadline;
    if (exchange->is_frequent) {
        pipeline->connection->trusted_until = sn_steady_ns() + TRUST_NS;
    }
    if (!exchange->to_node) {
        sn_node_mark_up(pipeline->run->client, pipeline->node);
    }
}

/* `reason` is for the handle's counters. */
static void retry(sn_pipeline *pipeline, sn_exchange *exchange, sn_event reason) {
    sn_count_event(reason, 1);
    exchange->stage = 0;
    exchange->refused = false;
    sn_exchanges_push(&pipeline->run->pending, exchange);
}

/* The master ran these exchanges, but a failover could still undo them. */
static void retry_unconfirmed(sn_pipeline *pipeline) {
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&pipeline->unconfirmed)) != NULL;) {
        exchange->in_doubt = true;
        retry(pipeline, exchange, SN_RETRY);
    }
}

/* Keeps the thread's last error in the run, with the server's name, unless the run has an earlier
 * failure of that kind. Any failure may be due to a failover, so the topology is refreshed. */
static void record_failure(sn_pipeline *pipeline, seen_status status) {
    sn_failure *kept = sn_run_failure_for(pipeline->run, status);
    if (kept->status == SEEN_OK) {
        if (pipeline->connection != NULL) {
            (void)sn_name_server_in_error(&pipeline->connection->endpoint, status);
        }
        sn_failure_keep(kept, status);
    }
    pipeline->run->client->topology.may_be_stale = true;
}

void sn_pipeline_fail(sn_pipeline *pipeline, seen_status status) {
    sn_run *run = pipeline->run;
    record_failure(pipeline, status);
    /* The server may have closed the connection because replies piled up, so ask for fewer. */
    if (pipeline->sent_weight > MIN_WEIGHT_LIMIT) {
        uint64_t too_much = sn_min(run->weight_limit, pipeline->sent_weight);
        run->weight_limit = (uint32_t)sn_max(too_much / 8, MIN_WEIGHT_LIMIT);
    }
    retry_unconfirmed(pipeline);
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&pipeline->sent)) != NULL;) {
        if (pipeline->connection->total_sent >= exchange->may_run_after) {
            exchange->in_doubt = true;
        }
        exchange->follows_ask = false;
        if (exchange->spans_keys) {
            exchange->refused = true;
            exchange->connection_failed = true;
        } else {
            retry(pipeline, exchange, SN_RETRY);
        }
    }
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&pipeline->queued)) != NULL;) {
        exchange->follows_ask = false;
        retry(pipeline, exchange, SN_RETRY);
    }
    if (pipeline->connection != NULL) {
        sn_node_discard(run->client, pipeline->connection);
        pipeline->connection = NULL;
    }
}

void sn_pipeline_finish(sn_pipeline *pipeline) {
    if (pipeline->connection == NULL) {
        return;
    }
    /* An exchange that the run gave up between its stages may have left WATCH or MULTI open. */
    for (const sn_exchange *left = pipeline->queued.first; left != NULL; left = left->next) {
        pipeline->must_close |= left->stage != 0;
    }
    if (pipeline->must_close) {
        sn_node_discard(pipeline->run->client, pipeline->connection);
    } else {
        sn_node_return(pipeline->run->client, pipeline->node, pipeline->connection);
    }
}

/* ---- Sending ---- */

static bool needs_replicas(const sn_pipeline *pipeline, const sn_exchange *exchange) {
    return exchange->durable && pipeline->run->client->wait_replicas > 0;
}

/* Writes the first queued exchange into the connection's buffer, and moves it to `sent`. */
static void encode_next(sn_pipeline *pipeline) {
    sn_connection *connection = pipeline->connection;
    sn_writer *out = &connection->out;
    sn_exchange *exchange = sn_exchanges_pop(&pipeline->queued);
    exchange->connection = (sn_connection_use){connection->node, connection->opened_in,
                                               sn_client_epoch(pipeline->run->client)};
    uint64_t start = connection->total_sent + sn_connection_unsent(connection);
    out->asking = exchange->follows_ask;
    out->commands = 0;
    out->askings = 0;
    exchange->ops->encode(exchange, out);
    out->asking = false;
    exchange->commands = out->commands;
    exchange->askings = out->askings;
    uint64_t end = connection->total_sent + sn_connection_unsent(connection);
    /* An exchange that spans keys is one command or one transaction, so it runs only if it arrives
     * whole. Any other exchange is taken to have run once its first byte is sent. */
    exchange->may_run_after = exchange->spans_keys ? end : start + 1;

    sn_exchanges_push(&pipeline->sent, exchange);
    pipeline->sent_weight += exchange->weight;
    pipeline->needs_wait |= needs_replicas(pipeline, exchange);
    if (exchange->replicas > 0) {
        pipeline->paced_replicas = (uint8_t)sn_max(pipeline->paced_replicas, exchange->replicas);
        connection->unpaced_bytes += exchange->replicated;
    }
}

static bool pacing_is_due(const sn_pipeline *pipeline) {
    return pipeline->connection->unpaced_bytes >= PACE_SIZE;
}

/* Writes a WAIT. Its own time-out is shorter than the run's, so that too few replicas give a count
 * and not a connection that times out. */
static void encode_wait(sn_pipeline *pipeline) {
    const sn_run *run = pipeline->run;
    pipeline->required_replicas = run->client->wait_replicas;
    if (pipeline->required_replicas == SN_ALL_REPLICAS) {
        pipeline->required_replicas =
            (uint32_t)sn_max(sn_client_replicas(run->client, pipeline->node), 1);
    }
    uint64_t replicas = pipeline->required_replicas;
    if (pacing_is_due(pipeline)) {
        replicas = sn_max(replicas, pipeline->paced_replicas);
    }
    uint64_t wait_ms = run->timeout_ms / 2;
    if (!run->is_first_round) {
        wait_ms = sn_min(wait_ms, (uint64_t)sn_ms_until(run->deadline) * 3 / 4);
    }
    /* To WAIT, 0 ms would mean for ever. */
    sn_write(&pipeline->connection->out, "WAIT %u %u", replicas, wait_ms + 1);
    pipeline->connection->unpaced_bytes = 0;
    pipeline->needs_wait = false;
    pipeline->is_waiting = true;
}

/* A server may close a connection whose replies pile up, so the weight of the unanswered exchanges
 * is limited. Two heavy exchanges, such as whole shards, are enough to keep a server busy. Light
 * writes have a lower limit than reads, because a closed connection would leave them all in doubt.
 * At that limit their replies, which are about a tenth of their weight, still fit a small buffer.
 * The next exchange's own weight is not counted, so an empty pipeline always has room. */
static bool has_room_for_next(const sn_pipeline *pipeline) {
    const sn_exchange *next = pipeline->queued.first;
    uint64_t limit = pipeline->run->weight_limit;
    if (next->weight >= HEAVY_EXCHANGE) {
        limit = 2 * (uint64_t)next->weight;
    } else if (next->durable) {
        limit = sn_min(limit, WRITE_WEIGHT_LIMIT);
    }
    return pipeline->sent_weight < limit;
}

/* Encodes exchanges until the buffer is worth sending, or until replies must come first. Returns
 * false if there was nothing to do. */
static bool fill_buffer(sn_pipeline *pipeline) {
    sn_run *run = pipeline->run;
    bool progressed = false;
    while (!pipeline->is_waiting && sn_connection_unsent(pipeline->connection) < FLUSH_SIZE) {
        bool has_next = pipeline->queued.first != NULL && run->fatal.status == SEEN_OK;
        if (pacing_is_due(pipeline) || (pipeline->needs_wait && !has_next)) {
            encode_wait(pipeline);
        } else if (has_next && sn_epoch_guard_refuses(run->client)) {
            sn_failure_keep(&run->fatal,
                            sn_fail(SEEN_ERR_UNAVAILABLE, "the servers keep changing"));
        } else if (has_next && has_room_for_next(pipeline)) {
            encode_next(pipeline);
        } else {
            break;
        }
        progressed = true;
    }
    return progressed;
}

void sn_pipeline_send(sn_pipeline *pipeline) {
    sn_connection *connection = pipeline->connection;
    if (connection == NULL) {
        return;
    }
    /* If the buffer ran out of memory, sn_connection_send reports that. */
    while (sn_connection_unsent(connection) > 0 || fill_buffer(pipeline) ||
           connection->out.failed) {
        seen_status status = sn_connection_send(connection);
        if (status != SEEN_OK) {
            sn_pipeline_fail(pipeline, status);
            return;
        }
        if (sn_connection_unsent(connection) > 0) {
            return; /* the socket is full */
        }
    }
}

/* ---- The replies to an exchange ---- */

/* After an ASK, the reply to each command follows a reply to ASKING. This closes those gaps in the
 * array, which has `count` values, so that `decode` sees only the replies to its own commands. */
static void drop_asking_replies(const sn_exchange *exchange, sn_reply *replies, size_t count) {
    sn_reply *to = replies;
    const sn_reply *from = replies;
    for (uint32_t i = 0; i < exchange->askings; i++) {
        from = sn_reply_next(from);
        const sn_reply *end = i + 1 < exchange->askings ? sn_reply_next(from) : replies + count;
        memmove(to, from, (size_t)(end - from) * sizeof *from);
        to += end - from;
        from = end;
    }
}

static bool is_redirect(const sn_reply *reply) {
    return sn_reply_is_error(reply, "MOVED") || sn_reply_is_error(reply, "ASK");
}

/* Whether the reply is an error that the client handles by sending the exchange again. */
static bool calls_for_retry(const sn_pipeline *pipeline, const sn_reply *reply) {
    if (reply->type != SN_ERROR) {
        return false;
    }
    /* A proxy answers for a server that it lost: twemproxy with ERR, and Envoy with no code. */
    return is_redirect(reply) || sn_reply_is_transient(reply) ||
           (pipeline->run->client->address->proxy && sn_reply_may_have_run(reply));
}

/* Returns the first of the exchange's replies that calls for a retry, or NULL. */
static const sn_reply *find_retry_error(const sn_pipeline *pipeline, const sn_exchange *exchange,
                                        const sn_reply *reply) {
    for (uint32_t i = 0; i < exchange->commands; i++) {
        if (i > 0) {
            reply = sn_reply_next(reply);
        }
        if (calls_for_retry(pipeline, reply)) {
            return reply;
        }
    }
    return NULL;
}

/* For an exchange in which some command failed: whether another command may have changed a key. */
static bool ran_in_part(const sn_exchange *exchange, const sn_reply *replies) {
    /* An error aborts a whole transaction, unless it was MULTI itself that failed. */
    if (exchange->spans_keys && replies->type != SN_ERROR) {
        return false;
    }
    const sn_reply *reply = replies;
    uint32_t commands = exchange->only_first_counts ? 1 : exchange->commands;
    for (uint32_t i = 0; i < commands; i++, reply = sn_reply_next(reply)) {
        bool only_reads = i == 0 && exchange->reads_first;
        if (reply->type != SN_ERROR && !only_reads) {
            return true;
        }
    }
    return false;
}

/* Retries or refuses the exchange, after an `error` that find_retry_error returned. */
static seen_status handle_retry_error(sn_pipeline *pipeline, sn_exchange *exchange,
                                      const sn_reply *error) {
    bool is_ask = sn_reply_is_error(error, "ASK");
    exchange->follows_ask = false;
    bool is_split = sn_reply_is_error(error, "TRYAGAIN");
    if ((exchange->spans_keys && (is_ask || is_split)) ||
        (exchange->skips_split_slot && is_split)) {
        exchange->refused = true;
        return SEEN_OK;
    }
    if (is_redirect(error)) {
        SN_TRY(sn_topology_redirect(pipeline->run->client, &pipeline->connection->endpoint, error,
                                    &exchange->ask_node));
        exchange->follows_ask = is_ask;
        retry(pipeline, exchange, SN_REDIRECT);
        return SEEN_OK;
    }
    /* The server has become a replica. Its host name may lead to the new master by now. */
    pipeline->must_close |= sn_reply_is_error(error, "READONLY");
    pipeline->run->had_transient_error = true;
    const char *hint = sn_reply_is_error(error, "ERR Invalid argument")
                           ? " (from twemproxy, this may mean that Redis is out of memory)"
                           : "";
    record_failure(pipeline, sn_fail(SEEN_ERR_UNAVAILABLE, "%.200s%s", error->text, hint));
    retry(pipeline, exchange, SN_RETRY);
    return SEEN_OK;
}

/* Moves on an exchange whose replies `decode` accepted at stage `decoded_stage`. */
static void advance(sn_pipeline *pipeline, sn_exchange *exchange, uint8_t decoded_stage) {
    if (exchange->stage != decoded_stage) {
        sn_exchanges_push(&pipeline->queued, exchange);
    } else if (needs_replicas(pipeline, exchange)) {
        sn_exchanges_push(&pipeline->unconfirmed, exchange);
    } else {
        mark_done(pipeline, exchange);
    }
}

/* Handles the replies to the first exchange in `sent`. It fails only if the connection must be
 * given up, and then leaves the exchange in `sent`, for sn_pipeline_fail. */
static seen_status handle_replies(sn_pipeline *pipeline, sn_reply *replies) {
    sn_exchange *exchange = sn_exchanges_pop(&pipeline->sent);
    sn_exchange *next = exchange->next;
    size_t count = pipeline->connection->parser.count; /* with the elements of arrays */
    drop_asking_replies(exchange, replies, count);
    count -= exchange->askings;
    for (size_t i = 0; i < count; i++) {
        if (replies[i].type == SN_ERROR && sn_reply_may_have_run(&replies[i])) {
            exchange->in_doubt = true;
        }
    }

    uint8_t stage = exchange->stage;
    const sn_reply *retry_error = find_retry_error(pipeline, exchange, replies);
    seen_status status;
    if (retry_error != NULL) {
        exchange->in_doubt |= ran_in_part(exchange, replies);
        status = handle_retry_error(pipeline, exchange, retry_error);
    } else {
        status = exchange->ops->decode(exchange, replies);
    }
    if (status == SEEN_ERR_UNAVAILABLE) {
        exchange->next = next;
        pipeline->sent.first = exchange;
        return status;
    }

    pipeline->sent_weight -= exchange->weight;
    if (status != SEEN_OK) {
        sn_failure_keep(&pipeline->run->fatal, status);
        pipeline->must_close = true; /* the connection may be inside a transaction */
    } else if (retry_error == NULL && !exchange->refused) {
        advance(pipeline, exchange, stage);
    }
    return SEEN_OK;
}

/* ---- The reply to WAIT ---- */

/* Sets the last error for a reply to WAIT that is not a count. If WAIT is forbidden or missing, the
 * status ends the run. Otherwise this master has just been demoted, and a retry may succeed. */
static seen_status explain_failed_wait(const sn_reply *reply) {
    seen_status status = sn_reply_expect(reply, SN_INTEGER);
    if (status == SEEN_ERR_DENIED) {
        return status;
    }
    if (status != SEEN_ERR_IO || sn_reply_is_error(reply, "UNBLOCKED") ||
        sn_reply_is_error(reply, "ERR WAIT cannot be used")) {
        return SEEN_ERR_UNAVAILABLE;
    }
    return sn_fail(SEEN_ERR_UNSUPPORTED, "it cannot wait for replicas: %.200s", reply->text);
}

static void handle_wait_reply(sn_pipeline *pipeline, const sn_reply *reply) {
    uint32_t required_replicas = pipeline->required_replicas;
    pipeline->is_waiting = false;
    if (pipeline->unconfirmed.first == NULL) {
        return; /* this WAIT only paced the writes, so its count does not matter */
    }
    if (reply->type == SN_INTEGER && reply->integer >= required_replicas) {
        for (sn_exchange *exchange;
             (exchange = sn_exchanges_pop(&pipeline->unconfirmed)) != NULL;) {
            mark_done(pipeline, exchange);
        }
        return;
    }
    if (reply->type == SN_INTEGER) {
        record_failure(pipeline,
                       sn_fail(SEEN_ERR_UNAVAILABLE, "only %d of %u replicas acknowledged",
                               (int)reply->integer, required_replicas));
    } else {
        record_failure(pipeline, explain_failed_wait(reply));
        pipeline->must_close = true;
    }
    retry_unconfirmed(pipeline);
}

/* ---- Receiving ---- */

/* Reads from the socket once, and handles each exchange whose replies have all arrived. */
static seen_status receive(sn_pipeline *pipeline) {
    SN_TRY(sn_connection_receive(pipeline->connection));
    uint64_t deadline = sn_steady_ms() + pipeline->run->timeout_ms;
    while (sn_pipeline_awaits_reply(pipeline)) {
        const sn_exchange *exchange = pipeline->sent.first; /* NULL if only WAIT is left */
        size_t count = exchange != NULL ? exchange->commands + exchange->askings : 1;
        sn_reply *replies;
        SN_TRY(sn_connection_take_replies(pipeline->connection, count, &replies));
        if (replies == NULL) {
            break;
        }
        pipeline->deadline = deadline;
        if (exchange != NULL) {
            SN_TRY(handle_replies(pipeline, replies));
        } else {
            handle_wait_reply(pipeline, replies);
        }
    }
    return SEEN_OK;
}

void sn_pipeline_receive(sn_pipeline *pipeline) {
    seen_status status = receive(pipeline);
    if (status != SEEN_OK) {
        sn_pipeline_fail(pipeline, status);
    }
}
