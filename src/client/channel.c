/* The exchanges in flight on one connection, and what each kind of reply means for them. */
#include "client/health.h"
#include "client/run.h"
#include "core/bytes.h"
#include "util/events.h"
#include "util/system.h"

enum {
    /* Send as soon as this much is encoded, so that the server works while we encode the rest. */
    FLUSH_SIZE = 16 << 10,
    /* A server may close a connection whose replies pile up. Two exchanges as heavy as a shard keep
     * it busy. Lighter writes have replies a tenth their size, and a cut would leave them in doubt.
     */
    HEAVY = 256 << 10,
    MAX_WRITE_WEIGHT = 2 << 20,
    MIN_WINDOW = 8 << 10,
    /* By default a replica is dropped when 256 MiB wait for it, or 64 MiB for a minute. */
    PACE_SIZE = 16 << 20
};

bool sn_channel_busy(const sn_channel *channel) {
    return channel->link != NULL && (channel->sent.first != NULL || channel->waiting);
}

static void retry(sn_channel *channel, sn_exchange *exchange, sn_event why) {
    sn_note(why, 1);
    exchange->stage = 0;
    exchange->refused = false;
    sn_exchanges_push(&channel->run->retries, exchange);
}

static void note_setback(sn_channel *channel, seen_status status) {
    sn_run *run = channel->run;
    sn_failure *kept = status == SEEN_ERR_UNAVAILABLE ? &run->setback : &run->fatal;
    if (kept->status == SEEN_OK) {
        sn_failure_keep(kept, channel->link != NULL ? sn_blame(&channel->link->endpoint, status)
                                                    : status);
    }
    atomic_store(&run->client->suspect, true);
}

static void retry_unconfirmed(sn_channel *channel) {
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&channel->unconfirmed)) != NULL;) {
        exchange->doubt = true;
        retry(channel, exchange, SN_RETRY);
    }
}

void sn_channel_fail(sn_channel *channel, seen_status status) {
    note_setback(channel, status);
    if (channel->weight > MIN_WINDOW) {
        channel->run->window =
            (uint32_t)sn_max(sn_min(channel->run->window, channel->weight) / 8, MIN_WINDOW);
    }
    retry_unconfirmed(channel);
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&channel->sent)) != NULL;) {
        exchange->doubt |= channel->link->total_sent >= exchange->effective_at;
        exchange->ask = 0;
        if (exchange->spans_keys) {
            exchange->refused = exchange->cut = true;
        } else {
            retry(channel, exchange, SN_RETRY);
        }
    }
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&channel->queued)) != NULL;) {
        exchange->ask = 0;
        retry(channel, exchange, SN_RETRY);
    }
    if (channel->link != NULL) {
        sn_node_discard(channel->run->client, channel->link);
        channel->link = NULL;
    }
}

void sn_channel_finish(sn_channel *channel) {
    /* An exchange that the run gave up between its stages may have left WATCH or MULTI open. */
    for (const sn_exchange *left = channel->queued.first; left != NULL; left = left->next) {
        channel->spoiled |= left->stage != 0;
    }
    if (channel->link != NULL && channel->spoiled) {
        sn_node_discard(channel->run->client, channel->link);
    } else if (channel->link != NULL) {
        sn_node_return(channel->run->client, channel->node, channel->link);
    }
}

static bool must_confirm(const sn_channel *channel, const sn_exchange *exchange) {
    return exchange->durable && channel->run->client->wait_replicas > 0;
}

static void encode_next(sn_channel *channel) {
    sn_link *link = channel->link;
    sn_writer *out = &link->out;
    sn_exchange *exchange = sn_exchanges_pop(&channel->queued);
    uint64_t start = link->total_sent + sn_link_unsent(link);
    out->asking = exchange->ask != 0;
    out->commands = out->askings = 0;
    exchange->connection =
        (sn_connection_use){link->node, link->opened_in, sn_client_epoch(channel->run->client)};
    exchange->ops->encode(exchange, out);
    out->asking = false;
    exchange->commands = out->commands;
    exchange->askings = out->askings;
    /* Exchanges with several keys are one command or one transaction, which runs only when whole.
     */
    exchange->effective_at =
        exchange->spans_keys ? link->total_sent + sn_link_unsent(link) : start + 1;
    sn_exchanges_push(&channel->sent, exchange);
    channel->weight += exchange->weight;
    channel->owes_wait |= must_confirm(channel, exchange);
    channel->replicas = (uint8_t)sn_max(channel->replicas, exchange->replicas);
    link->unpaced += exchange->replicas > 0 ? exchange->replicated : 0;
}

static void encode_wait(sn_channel *channel) {
    const sn_run *run = channel->run;
    bool pacing = channel->link->unpaced >= PACE_SIZE;
    channel->wanted = run->client->wait_replicas;
    if (channel->wanted == SN_ALL_REPLICAS) {
        channel->wanted = (uint32_t)sn_max(run->client->replicas[channel->node], 1);
    }
    uint64_t replicas = sn_max(pacing ? channel->replicas : 0, channel->wanted);
    uint64_t wait_ms = run->timeout_ms / 2;
    if (!run->first_round) {
        wait_ms = sn_min(wait_ms, (uint64_t)sn_ms_until(run->deadline) * 3 / 4);
    }
    sn_write(&channel->link->out, "WAIT %u %u", replicas, wait_ms + 1);
    channel->link->unpaced = 0;
    channel->owes_wait = false;
    channel->waiting = true;
}

static bool has_more(const sn_channel *channel) {
    return channel->queued.first != NULL && channel->run->fatal.status == SEEN_OK;
}

static bool has_room(const sn_channel *channel) {
    const sn_exchange *next = channel->queued.first;
    uint64_t window = next->weight >= HEAVY ? 2 * (uint64_t)next->weight : channel->run->window;
    return channel->weight <
           (next->weight < HEAVY && next->durable ? sn_min(window, MAX_WRITE_WEIGHT) : window);
}

static bool encode_some(sn_channel *channel) {
    bool encoded = false;
    while (!channel->waiting && sn_link_unsent(channel->link) < FLUSH_SIZE) {
        if (channel->link->unpaced >= PACE_SIZE || (channel->owes_wait && !has_more(channel))) {
            encode_wait(channel);
        } else if (has_more(channel) && sn_epoch_guard_refuses(channel->run->client)) {
            sn_failure_keep(&channel->run->fatal,
                            sn_fail(SEEN_ERR_UNAVAILABLE, "the servers keep changing"));
        } else if (has_more(channel) && has_room(channel)) {
            encode_next(channel);
        } else {
            break;
        }
        encoded = true;
    }
    return encoded;
}

void sn_channel_send(sn_channel *channel) {
    for (bool more = true; more && channel->link != NULL;) {
        more = sn_link_unsent(channel->link) > 0 || encode_some(channel);
        seen_status status =
            more || channel->link->out.failed ? sn_link_send(channel->link) : SEEN_OK;
        if (status != SEEN_OK) {
            sn_channel_fail(channel, status);
        } else if (sn_link_unsent(channel->link) > 0) {
            return;
        }
    }
}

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

/* A proxy answers for a server that it lost: twemproxy with ERR, and Envoy with no code at all. */
static bool is_proxy_failure(const sn_channel *channel, const sn_reply *reply) {
    return channel->run->client->address->proxy && sn_reply_leaves_doubt(reply);
}

/* The first error that the client answers for, if any. */
static const sn_reply *find_obstacle(const sn_channel *channel, const sn_exchange *exchange,
                                     const sn_reply *replies, bool *partly_ran) {
    const sn_reply *obstacle = NULL;
    bool any_ran = false;
    const sn_reply *reply = replies;
    for (uint32_t i = 0; i < exchange->commands; i++) {
        reply = i > 0 ? sn_reply_next(reply) : reply;
        any_ran |= reply->type != SN_ERROR && (i > 0 || !exchange->reads_first);
        if (obstacle == NULL && reply->type == SN_ERROR &&
            (is_redirect(reply) || sn_reply_is_passing(reply) ||
             is_proxy_failure(channel, reply))) {
            obstacle = reply;
        }
    }
    /* An error aborts a transaction, unless it was MULTI that failed. */
    *partly_ran = any_ran && (!exchange->spans_keys || replies->type == SN_ERROR);
    return obstacle;
}

static seen_status step_around(sn_channel *channel, sn_exchange *exchange,
                               const sn_reply *obstacle) {
    bool asked = sn_reply_is_error(obstacle, "ASK");
    exchange->ask = 0;
    if (exchange->spans_keys && (asked || sn_reply_is_error(obstacle, "TRYAGAIN"))) {
        exchange->refused = true;
        return SEEN_OK;
    }
    if (is_redirect(obstacle)) {
        uint16_t node;
        SN_TRY(
            sn_topology_redirect(channel->run->client, &channel->link->endpoint, obstacle, &node));
        exchange->ask = asked ? node + 1 : 0;
    } else {
        /* The name may lead to the new master by now. */
        channel->spoiled |= sn_reply_is_error(obstacle, "READONLY");
        channel->run->put_off = true;
        const char *hint = sn_reply_is_error(obstacle, "ERR Invalid argument")
                               ? " (from twemproxy, this may mean that Redis is out of memory)"
                               : "";
        note_setback(channel, sn_fail(SEEN_ERR_UNAVAILABLE, "%.200s%s", obstacle->text, hint));
    }
    retry(channel, exchange, is_redirect(obstacle) ? SN_REDIRECT : SN_RETRY);
    return SEEN_OK;
}

static void complete(sn_channel *channel, sn_exchange *exchange) {
    exchange->done = true;
    channel->run->deadline = channel->deadline;
    if (!exchange->to_node) {
        sn_node_served(channel->run->client, channel->node);
    }
}

/* On failure the exchange is still the first that was sent. */
static seen_status take_replies(sn_channel *channel, sn_reply *replies) {
    sn_exchange *exchange = sn_exchanges_pop(&channel->sent);
    sn_exchange *next = exchange->next;
    drop_asking_replies(exchange, replies, channel->link->parser.count);
    bool partly_ran;
    const sn_reply *obstacle = find_obstacle(channel, exchange, replies, &partly_ran);
    uint8_t stage = exchange->stage;
    exchange->doubt |= obstacle != NULL && partly_ran;
    for (size_t i = 0, count = channel->link->parser.count - exchange->askings; i < count; i++) {
        exchange->doubt |= replies[i].type == SN_ERROR && sn_reply_leaves_doubt(&replies[i]);
    }
    seen_status status = obstacle != NULL ? step_around(channel, exchange, obstacle)
                                          : exchange->ops->decode(exchange, replies);
    if (status == SEEN_ERR_UNAVAILABLE) {
        exchange->next = next;
        channel->sent.first = exchange;
        return status;
    }
    channel->weight -= exchange->weight;
    if (status != SEEN_OK) {
        sn_failure_keep(&channel->run->fatal, status);
        channel->spoiled = true; /* it may be inside a transaction */
    } else if (obstacle != NULL || exchange->refused) {
        return SEEN_OK;
    } else if (exchange->stage != stage) {
        sn_exchanges_push(&channel->queued, exchange);
    } else if (must_confirm(channel, exchange)) {
        sn_exchanges_push(&channel->unconfirmed, exchange);
    } else {
        complete(channel, exchange);
    }
    return SEEN_OK;
}

/* Unless it is forbidden or missing, WAIT fails because this master has just been demoted. */
static seen_status explain_failed_wait(const sn_reply *reply) {
    seen_status status = sn_reply_expect(reply, SN_INTEGER);
    if (status != SEEN_ERR_IO || sn_reply_is_error(reply, "UNBLOCKED") ||
        sn_reply_is_error(reply, "ERR WAIT cannot be used")) {
        return status == SEEN_ERR_DENIED ? status : SEEN_ERR_UNAVAILABLE;
    }
    return sn_fail(SEEN_ERR_UNSUPPORTED, "it cannot wait for replicas: %.200s", reply->text);
}

static void take_wait_reply(sn_channel *channel, const sn_reply *reply) {
    uint32_t wanted = channel->wanted;
    channel->waiting = false;
    if (channel->unconfirmed.first == NULL) {
        return; /* it was only for pace */
    }
    if (reply->type == SN_INTEGER && reply->integer >= wanted) {
        for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&channel->unconfirmed)) != NULL;) {
            complete(channel, exchange);
        }
        return;
    }
    if (reply->type == SN_INTEGER) {
        note_setback(channel, sn_fail(SEEN_ERR_UNAVAILABLE, "only %d of %u replicas acknowledged",
                                      (int)reply->integer, wanted));
    } else {
        note_setback(channel, explain_failed_wait(reply));
        channel->spoiled = true;
    }
    retry_unconfirmed(channel);
}

static seen_status receive(sn_channel *channel) {
    SN_TRY(sn_link_receive(channel->link));
    uint64_t deadline = sn_steady_ms() + channel->run->timeout_ms;
    while (sn_channel_busy(channel)) {
        const sn_exchange *exchange = channel->sent.first;
        sn_reply *replies;
        SN_TRY(sn_link_replies(channel->link,
                               exchange != NULL ? exchange->commands + exchange->askings : 1,
                               &replies));
        if (replies == NULL) {
            break;
        }
        channel->deadline = deadline;
        if (exchange != NULL) {
            SN_TRY(take_replies(channel, replies));
        } else {
            take_wait_reply(channel, replies);
        }
    }
    return SEEN_OK;
}

void sn_channel_receive(sn_channel *channel) {
    seen_status status = receive(channel);
    if (status != SEEN_OK) {
        sn_channel_fail(channel, status);
    }
}
