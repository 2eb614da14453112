/* The jobs in flight on one connection, and what each kind of reply means for them. */
#include "client/run.h"
#include "core/bytes.h"
#include "util/system.h"

enum {
    /* Send as soon as this much is encoded, so that the server works while we encode the rest. */
    FLUSH_SIZE = 16 << 10,
    MAX_WEIGHT = 8 << 20,
    /* By default a replica is dropped when 256 MiB wait for it, or 64 MiB for a minute. */
    PACE_SIZE = 16 << 20
};

bool sn_channel_busy(const sn_channel *channel) {
    return channel->link != NULL && (channel->sent.first != NULL || channel->waiting);
}

static void retry(sn_channel *channel, sn_job *job) {
    job->stage = 0;
    job->refused = false;
    sn_jobs_push(&channel->run->retries, job);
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
    for (sn_job *job; (job = sn_jobs_pop(&channel->unconfirmed)) != NULL;) {
        job->doubt = true;
        retry(channel, job);
    }
}

void sn_channel_fail(sn_channel *channel, seen_status status) {
    note_setback(channel, status);
    retry_unconfirmed(channel);
    for (sn_job *job; (job = sn_jobs_pop(&channel->sent)) != NULL;) {
        job->doubt |= channel->link->total_sent >= job->effective_at;
        job->ask = 0;
        if (job->spans_keys) {
            job->refused = true;
        } else {
            retry(channel, job);
        }
    }
    for (sn_job *job; (job = sn_jobs_pop(&channel->queued)) != NULL;) {
        job->ask = 0;
        retry(channel, job);
    }
    if (channel->link != NULL) {
        sn_link_close(channel->link);
        channel->link = NULL;
    }
}

void sn_channel_finish(sn_channel *channel) {
    if (channel->link != NULL && channel->spoiled) {
        sn_link_close(channel->link);
    } else if (channel->link != NULL) {
        sn_node_return(channel->run->client, channel->node, channel->link);
    }
}

static bool must_confirm(const sn_channel *channel, const sn_job *job) {
    return job->durable && channel->run->client->wait_replicas > 0;
}

static void encode_next(sn_channel *channel) {
    sn_link *link = channel->link;
    sn_writer *out = &link->out;
    sn_job *job = sn_jobs_pop(&channel->queued);
    uint64_t start = link->total_sent + sn_link_unsent(link);
    out->asking = job->ask != 0;
    out->commands = out->askings = 0;
    job->ops->encode(job, out);
    out->asking = false;
    job->commands = out->commands;
    job->askings = out->askings;
    /* Jobs with several keys are one command or one transaction, which runs only when whole. */
    job->effective_at = job->spans_keys ? link->total_sent + sn_link_unsent(link) : start + 1;
    sn_jobs_push(&channel->sent, job);
    channel->weight += job->weight;
    channel->owes_wait |= must_confirm(channel, job);
    channel->replicas = (uint8_t)sn_max(channel->replicas, job->replicas);
    link->unpaced += job->replicas > 0 ? job->replicated : 0;
}

static void encode_wait(sn_channel *channel) {
    const sn_run *run = channel->run;
    bool pacing = channel->link->unpaced >= PACE_SIZE;
    uint64_t replicas = sn_max(pacing ? channel->replicas : 0, run->client->wait_replicas);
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

static bool encode_some(sn_channel *channel) {
    bool encoded = false;
    while (!channel->waiting && sn_link_unsent(channel->link) < FLUSH_SIZE) {
        if (channel->link->unpaced >= PACE_SIZE || (channel->owes_wait && !has_more(channel))) {
            encode_wait(channel);
        } else if (has_more(channel) && channel->weight < MAX_WEIGHT) {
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

static void drop_asking_replies(const sn_job *job, sn_reply *replies, size_t count) {
    sn_reply *to = replies;
    const sn_reply *from = replies;
    for (uint32_t i = 0; i < job->askings; i++) {
        from = sn_reply_next(from);
        const sn_reply *end = i + 1 < job->askings ? sn_reply_next(from) : replies + count;
        memmove(to, from, (size_t)(end - from) * sizeof *from);
        to += end - from;
        from = end;
    }
}

static bool is_redirect(const sn_reply *reply) {
    return sn_reply_is_error(reply, "MOVED") || sn_reply_is_error(reply, "ASK");
}

/* twemproxy answers for a server that it lost, which may have run the command. */
static bool is_proxy_failure(const sn_channel *channel, const sn_reply *reply) {
    return channel->run->client->address->proxy && sn_reply_is_error(reply, "ERR") &&
           strstr(reply->text, "unknown command") == NULL && strstr(reply->text, "offset") == NULL;
}

/* The first error that the client answers for, if any. */
static const sn_reply *find_obstacle(const sn_channel *channel, const sn_job *job,
                                     const sn_reply *replies, bool *partly_ran) {
    const sn_reply *obstacle = NULL;
    bool any_ran = false;
    const sn_reply *reply = replies;
    for (uint32_t i = 0; i < job->commands; i++) {
        reply = i > 0 ? sn_reply_next(reply) : reply;
        any_ran |= reply->type != SN_ERROR;
        if (obstacle == NULL && reply->type == SN_ERROR &&
            (is_redirect(reply) || sn_reply_is_passing(reply) ||
             is_proxy_failure(channel, reply))) {
            obstacle = reply;
        }
    }
    /* An error aborts a transaction, unless it was MULTI that failed. */
    *partly_ran = any_ran && (!job->spans_keys || replies->type == SN_ERROR);
    return obstacle;
}

static seen_status step_around(sn_channel *channel, sn_job *job, const sn_reply *obstacle) {
    bool asked = sn_reply_is_error(obstacle, "ASK");
    job->ask = 0;
    if (job->spans_keys && (asked || sn_reply_is_error(obstacle, "TRYAGAIN"))) {
        job->refused = true;
        return SEEN_OK;
    }
    if (is_redirect(obstacle)) {
        uint16_t node;
        SN_TRY(
            sn_topology_redirect(channel->run->client, &channel->link->endpoint, obstacle, &node));
        job->ask = asked ? node + 1 : 0;
    } else {
        job->doubt |= is_proxy_failure(channel, obstacle);
        /* The name may lead to the new master by now. */
        channel->spoiled |= sn_reply_is_error(obstacle, "READONLY");
        note_setback(channel, sn_fail(SEEN_ERR_UNAVAILABLE, "%.200s", obstacle->text));
    }
    retry(channel, job);
    return SEEN_OK;
}

static void complete(sn_channel *channel, sn_job *job) {
    job->done = true;
    channel->run->deadline = channel->deadline;
}

/* On failure the job is still the first that was sent. */
static seen_status take_replies(sn_channel *channel, sn_reply *replies) {
    sn_job *job = sn_jobs_pop(&channel->sent);
    sn_job *next = job->next;
    drop_asking_replies(job, replies, channel->link->parser.count);
    bool partly_ran;
    const sn_reply *obstacle = find_obstacle(channel, job, replies, &partly_ran);
    uint8_t stage = job->stage;
    job->doubt |= obstacle != NULL && partly_ran;
    seen_status status =
        obstacle != NULL ? step_around(channel, job, obstacle) : job->ops->decode(job, replies);
    if (status == SEEN_ERR_UNAVAILABLE) {
        job->next = next;
        channel->sent.first = job;
        return status;
    }
    channel->weight -= job->weight;
    if (status != SEEN_OK) {
        sn_failure_keep(&channel->run->fatal, status);
        channel->spoiled = true; /* it may be inside a transaction */
    } else if (obstacle != NULL || job->refused) {
        return SEEN_OK;
    } else if (job->stage != stage) {
        sn_jobs_push(&channel->queued, job);
    } else if (must_confirm(channel, job)) {
        sn_jobs_push(&channel->unconfirmed, job);
    } else {
        complete(channel, job);
    }
    return SEEN_OK;
}

static void take_wait_reply(sn_channel *channel, const sn_reply *reply) {
    uint32_t wanted = channel->run->client->wait_replicas;
    channel->waiting = false;
    if (channel->unconfirmed.first == NULL) {
        return; /* it was only for pace */
    }
    if (reply->type == SN_INTEGER && reply->integer >= wanted) {
        for (sn_job *job; (job = sn_jobs_pop(&channel->unconfirmed)) != NULL;) {
            complete(channel, job);
        }
        return;
    }
    if (reply->type == SN_INTEGER) {
        note_setback(channel, sn_fail(SEEN_ERR_UNAVAILABLE, "only %d of %u replicas acknowledged",
                                      (int)reply->integer, wanted));
    } else {
        /* Unless it is forbidden, WAIT fails because this master has just been demoted. */
        bool denied = sn_reply_expect(reply, SN_INTEGER) == SEEN_ERR_DENIED;
        note_setback(channel, denied ? SEEN_ERR_DENIED : SEEN_ERR_UNAVAILABLE);
        channel->spoiled = true;
    }
    retry_unconfirmed(channel);
}

static seen_status receive(sn_channel *channel) {
    SN_TRY(sn_link_receive(channel->link));
    uint64_t deadline = sn_steady_ms() + channel->run->timeout_ms;
    while (sn_channel_busy(channel)) {
        const sn_job *job = channel->sent.first;
        sn_reply *replies;
        SN_TRY(sn_link_replies(channel->link, job != NULL ? job->commands + job->askings : 1,
                               &replies));
        if (replies == NULL) {
            break;
        }
        channel->deadline = deadline;
        if (job != NULL) {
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
