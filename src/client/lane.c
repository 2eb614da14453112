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

bool sn_lane_busy(const sn_lane *lane) {
    return lane->link != NULL && (lane->sent.first != NULL || lane->waiting);
}

static void retry(sn_lane *lane, sn_job *job) {
    job->stage = 0;
    job->refused = false;
    sn_jobs_push(&lane->run->retries, job);
}

static void note_setback(sn_lane *lane, seen_status status) {
    sn_run *run = lane->run;
    sn_failure *kept = status == SEEN_ERR_UNAVAILABLE ? &run->setback : &run->fatal;
    if (kept->status == SEEN_OK) {
        sn_failure_keep(kept,
                        lane->link != NULL ? sn_blame(&lane->link->endpoint, status) : status);
    }
    atomic_store(&run->client->suspect, true);
}

static void retry_unconfirmed(sn_lane *lane) {
    for (sn_job *job; (job = sn_jobs_pop(&lane->unconfirmed)) != NULL;) {
        job->doubt = true;
        retry(lane, job);
    }
}

void sn_lane_fail(sn_lane *lane, seen_status status) {
    note_setback(lane, status);
    retry_unconfirmed(lane);
    for (sn_job *job; (job = sn_jobs_pop(&lane->sent)) != NULL;) {
        job->doubt |= lane->link->total_sent >= job->effective_at;
        job->ask = 0;
        if (job->spans_keys) {
            job->refused = true;
        } else {
            retry(lane, job);
        }
    }
    for (sn_job *job; (job = sn_jobs_pop(&lane->queued)) != NULL;) {
        job->ask = 0;
        retry(lane, job);
    }
    if (lane->link != NULL) {
        sn_link_close(lane->link);
        lane->link = NULL;
    }
}

void sn_lane_finish(sn_lane *lane) {
    if (lane->link != NULL && lane->spoiled) {
        sn_link_close(lane->link);
    } else if (lane->link != NULL) {
        sn_node_return(lane->run->client, lane->node, lane->link);
    }
}

static bool must_confirm(const sn_lane *lane, const sn_job *job) {
    return job->durable && lane->run->client->wait_replicas > 0;
}

static void encode_next(sn_lane *lane) {
    sn_link *link = lane->link;
    sn_writer *out = &link->out;
    sn_job *job = sn_jobs_pop(&lane->queued);
    uint64_t start = link->total_sent + sn_link_unsent(link);
    out->asking = job->ask != 0;
    out->commands = out->askings = 0;
    job->ops->encode(job, out);
    out->asking = false;
    job->commands = out->commands;
    job->askings = out->askings;
    /* Jobs with several keys are one command or one transaction, which runs only when whole. */
    job->effective_at = job->spans_keys ? link->total_sent + sn_link_unsent(link) : start + 1;
    sn_jobs_push(&lane->sent, job);
    lane->weight += job->weight;
    lane->owes_wait |= must_confirm(lane, job);
    lane->replicas = (uint8_t)sn_max(lane->replicas, job->replicas);
    link->unpaced += job->replicas > 0 ? job->replicated : 0;
}

static void encode_wait(sn_lane *lane) {
    const sn_run *run = lane->run;
    bool pacing = lane->link->unpaced >= PACE_SIZE;
    uint64_t replicas = sn_max(pacing ? lane->replicas : 0, run->client->wait_replicas);
    uint64_t wait_ms = run->timeout_ms / 2;
    if (!run->first_round) {
        wait_ms = sn_min(wait_ms, (uint64_t)sn_ms_until(run->deadline) * 3 / 4);
    }
    sn_write(&lane->link->out, "WAIT %u %u", replicas, wait_ms + 1);
    lane->link->unpaced = 0;
    lane->owes_wait = false;
    lane->waiting = true;
}

static bool has_more(const sn_lane *lane) {
    return lane->queued.first != NULL && lane->run->fatal.status == SEEN_OK;
}

static bool encode_some(sn_lane *lane) {
    bool encoded = false;
    while (!lane->waiting && sn_link_unsent(lane->link) < FLUSH_SIZE) {
        if (lane->link->unpaced >= PACE_SIZE || (lane->owes_wait && !has_more(lane))) {
            encode_wait(lane);
        } else if (has_more(lane) && lane->weight < MAX_WEIGHT) {
            encode_next(lane);
        } else {
            break;
        }
        encoded = true;
    }
    return encoded;
}

void sn_lane_send(sn_lane *lane) {
    for (bool more = true; more && lane->link != NULL;) {
        more = sn_link_unsent(lane->link) > 0 || encode_some(lane);
        seen_status status = more || lane->link->out.failed ? sn_link_send(lane->link) : SEEN_OK;
        if (status != SEEN_OK) {
            sn_lane_fail(lane, status);
        } else if (sn_link_unsent(lane->link) > 0) {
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
static bool is_proxy_failure(const sn_lane *lane, const sn_reply *reply) {
    return lane->run->client->address->proxy && sn_reply_is_error(reply, "ERR") &&
           strstr(reply->text, "unknown command") == NULL && strstr(reply->text, "offset") == NULL;
}

/* The first error that the client answers for, if any. */
static const sn_reply *find_obstacle(const sn_lane *lane, const sn_job *job,
                                     const sn_reply *replies, bool *partly_ran) {
    const sn_reply *obstacle = NULL;
    bool any_ran = false;
    const sn_reply *reply = replies;
    for (uint32_t i = 0; i < job->commands; i++) {
        reply = i > 0 ? sn_reply_next(reply) : reply;
        any_ran |= reply->type != SN_ERROR;
        if (obstacle == NULL && reply->type == SN_ERROR &&
            (is_redirect(reply) || sn_reply_is_passing(reply) || is_proxy_failure(lane, reply))) {
            obstacle = reply;
        }
    }
    /* An error aborts a transaction, unless it was MULTI that failed. */
    *partly_ran = any_ran && (!job->spans_keys || replies->type == SN_ERROR);
    return obstacle;
}

static seen_status step_around(sn_lane *lane, sn_job *job, const sn_reply *obstacle) {
    bool asked = sn_reply_is_error(obstacle, "ASK");
    job->ask = 0;
    if (job->spans_keys && (asked || sn_reply_is_error(obstacle, "TRYAGAIN"))) {
        job->refused = true;
        return SEEN_OK;
    }
    if (is_redirect(obstacle)) {
        uint16_t node;
        SN_TRY(sn_topology_redirect(lane->run->client, &lane->link->endpoint, obstacle, &node));
        job->ask = asked ? node + 1 : 0;
    } else {
        job->doubt |= is_proxy_failure(lane, obstacle);
        /* The name may lead to the new master by now. */
        lane->spoiled |= sn_reply_is_error(obstacle, "READONLY");
        note_setback(lane, sn_fail(SEEN_ERR_UNAVAILABLE, "%.200s", obstacle->text));
    }
    retry(lane, job);
    return SEEN_OK;
}

static void complete(sn_lane *lane, sn_job *job) {
    job->done = true;
    lane->run->deadline = lane->deadline;
}

/* On failure the job is still the first that was sent. */
static seen_status take_replies(sn_lane *lane, sn_reply *replies) {
    sn_job *job = sn_jobs_pop(&lane->sent);
    sn_job *next = job->next;
    drop_asking_replies(job, replies, lane->link->parser.count);
    bool partly_ran;
    const sn_reply *obstacle = find_obstacle(lane, job, replies, &partly_ran);
    uint8_t stage = job->stage;
    job->doubt |= obstacle != NULL && partly_ran;
    seen_status status =
        obstacle != NULL ? step_around(lane, job, obstacle) : job->ops->decode(job, replies);
    if (status == SEEN_ERR_UNAVAILABLE) {
        job->next = next;
        lane->sent.first = job;
        return status;
    }
    lane->weight -= job->weight;
    if (status != SEEN_OK) {
        sn_failure_keep(&lane->run->fatal, status);
        lane->spoiled = true; /* it may be inside a transaction */
    } else if (obstacle != NULL || job->refused) {
        return SEEN_OK;
    } else if (job->stage != stage) {
        sn_jobs_push(&lane->queued, job);
    } else if (must_confirm(lane, job)) {
        sn_jobs_push(&lane->unconfirmed, job);
    } else {
        complete(lane, job);
    }
    return SEEN_OK;
}

static void take_wait_reply(sn_lane *lane, const sn_reply *reply) {
    uint32_t wanted = lane->run->client->wait_replicas;
    lane->waiting = false;
    if (lane->unconfirmed.first == NULL) {
        return; /* it was only for pace */
    }
    if (reply->type == SN_INTEGER && reply->integer >= wanted) {
        for (sn_job *job; (job = sn_jobs_pop(&lane->unconfirmed)) != NULL;) {
            complete(lane, job);
        }
        return;
    }
    if (reply->type == SN_INTEGER) {
        note_setback(lane, sn_fail(SEEN_ERR_UNAVAILABLE, "only %d of %u replicas acknowledged",
                                   (int)reply->integer, wanted));
    } else {
        /* Unless it is forbidden, WAIT fails because this master has just been demoted. */
        bool denied = sn_reply_expect(reply, SN_INTEGER) == SEEN_ERR_DENIED;
        note_setback(lane, denied ? SEEN_ERR_DENIED : SEEN_ERR_UNAVAILABLE);
        lane->spoiled = true;
    }
    retry_unconfirmed(lane);
}

static seen_status receive(sn_lane *lane) {
    SN_TRY(sn_link_receive(lane->link));
    uint64_t deadline = sn_steady_ms() + lane->run->timeout_ms;
    while (sn_lane_busy(lane)) {
        const sn_job *job = lane->sent.first;
        sn_reply *replies;
        SN_TRY(
            sn_link_replies(lane->link, job != NULL ? job->commands + job->askings : 1, &replies));
        if (replies == NULL) {
            break;
        }
        lane->deadline = deadline;
        if (job != NULL) {
            SN_TRY(take_replies(lane, replies));
        } else {
            take_wait_reply(lane, replies);
        }
    }
    return SEEN_OK;
}

void sn_lane_receive(sn_lane *lane) {
    seen_status status = receive(lane);
    if (status != SEEN_OK) {
        sn_lane_fail(lane, status);
    }
}
