/* Rounds of exchanges, until all are done or the time is up. */
#include "client/run.h"

#include <errno.h>
#include <poll.h>

#include "client/health.h"
#include "core/bytes.h"
#include "util/system.h"

enum {
    MAX_CHANNELS = 64, /* in one round; the exchanges for further servers wait for the next */
    FREE_REDIRECTS = 4,
    FIRST_PAUSE_MS = 2,
    MAX_PAUSE_MS = 250,
    FIRST_WINDOW = 8 << 20
};

static _Thread_local bool is_optional;

void sn_client_set_optional(bool optional) {
    is_optional = optional;
}

static bool is_needed(bool persist) {
    return persist && !is_optional;
}

static uint16_t node_for(const sn_run *run, const sn_exchange *exchange) {
    if (exchange->ask != 0) {
        return exchange->ask - 1;
    }
    return exchange->to_node ? exchange->slot : sn_client_node_of(run->client, exchange->slot);
}

static bool is_worth_trying(const sn_run *run, uint16_t node, const sn_exchange *exchange) {
    sn_client *client = run->client;
    if (!exchange->to_node || client->health[node] != SN_DOWN) {
        return sn_node_is_worth_trying(client, node, run->is_needed);
    }
    /* An answer to a command with no key does not show that the node serves its slots, so the node
     * stays down. It must not use up the turn of the work that would show it. */
    bool answered =
        run->is_needed && run->first_round && sn_node_is_worth_trying(client, node, true);
    if (answered) {
        client->check_at[node] = sn_steady_ms();
    }
    return answered;
}

static seen_status give_up(sn_run *run) {
    for (sn_exchange *left = run->retries.first; left != NULL; left = left->next) {
        sn_node_timed_out(run->client, node_for(run, left));
    }
    return sn_failure_restore(&run->setback);
}

static size_t deal_exchanges(sn_run *run, sn_channel *channels) {
    size_t count = 0;
    sn_exchanges exchanges = run->retries;
    run->retries = (sn_exchanges){0};
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&exchanges)) != NULL;) {
        uint16_t node = node_for(run, exchange);
        size_t channel = 0;
        while (channel < count && channels[channel].node != node) {
            channel++;
        }
        if (channel == count && !is_worth_trying(run, node, exchange)) {
            run->skipped = true;
            run->skipped_node = node;
            continue;
        }
        if (channel == count && count < MAX_CHANNELS) {
            channels[count++] = (sn_channel){.run = run, .node = node};
        }
        sn_exchanges_push(channel < count ? &channels[channel].queued : &run->retries, exchange);
    }
    return count;
}

/* Every link is opened before anything is sent, so no reply waits on a slow connect. */
static void open_channels(sn_run *run, sn_channel *channels, size_t count) {
    for (size_t i = 0; i < count; i++) {
        seen_status status =
            sn_node_borrow(run->client, channels[i].node,
                           sn_connect_deadline(run->client, run->deadline), &channels[i].link);
        if (status != SEEN_OK) {
            sn_node_faltered(run->client, channels[i].node);
            sn_channel_fail(&channels[i], status);
        }
    }
    /* Work that is sent must have time to be answered, or its outcome is unknown for nothing.
     * After a passing error that is the whole time-out, as the server has not been silent. */
    uint64_t least_ms = run->put_off ? run->timeout_ms : run->timeout_ms / 8;
    uint64_t deadline = sn_max(run->deadline, sn_steady_ms() + least_ms);
    run->put_off = false;
    for (size_t i = 0; i < count; i++) {
        channels[i].deadline = deadline;
    }
}

/* Returns false once no channel awaits a reply. */
static bool pump(sn_channel *channels, size_t count) {
    struct pollfd watches[MAX_CHANNELS];
    uint64_t soonest = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        sn_channel *channel = &channels[i];
        sn_channel_send(channel);
        watches[i] = (struct pollfd){.fd = -1};
        if (sn_channel_busy(channel)) {
            watches[i].fd = channel->link->fd;
            watches[i].events = sn_link_unsent(channel->link) > 0 ? POLLIN | POLLOUT : POLLIN;
            soonest = sn_min(soonest, sn_link_pending(channel->link) ? 0 : channel->deadline);
        }
    }
    if (soonest == UINT64_MAX) {
        return false;
    }
    bool failed = poll(watches, count, sn_ms_until(soonest)) < 0 && errno != EINTR;
    for (size_t i = 0; i < count; i++) {
        sn_channel *channel = &channels[i];
        if (sn_channel_busy(channel) &&
            ((watches[i].revents & ~POLLOUT) || sn_link_pending(channel->link))) {
            sn_channel_receive(channel);
        }
        if (sn_channel_busy(channel) && (failed || sn_ms_until(channel->deadline) == 0)) {
            sn_node_faltered(channel->run->client, channel->node);
            sn_channel_fail(channel,
                            sn_fail(SEEN_ERR_UNAVAILABLE, "timed out waiting for a reply"));
        }
    }
    return true;
}

static void run_round(sn_run *run) {
    seen_status status = sn_topology_update(run->client, run->deadline);
    if (status != SEEN_OK) {
        sn_failure_keep(status == SEEN_ERR_UNAVAILABLE ? &run->setback : &run->fatal, status);
        return;
    }
    sn_channel channels[MAX_CHANNELS];
    size_t count = deal_exchanges(run, channels);
    open_channels(run, channels, count);
    while (pump(channels, count)) {
    }
    for (size_t i = 0; i < count; i++) {
        sn_channel_finish(&channels[i]);
    }
}

static seen_status run_exchanges(sn_client *client, sn_exchanges exchanges, uint32_t timeout_ms,
                                 bool persist) {
    sn_run run; /* not zeroed, as the failures are large */
    run.client = client;
    run.is_needed = is_needed(persist);
    run.timeout_ms = timeout_ms;
    run.deadline = sn_steady_ms() + timeout_ms;
    run.retries = exchanges;
    run.window = FIRST_WINDOW;
    run.skipped = false;
    run.put_off = false;
    run.fatal.status = SEEN_OK;
    sn_failure cause;
    cause.status = SEEN_OK;
    uint64_t pause_ms = FIRST_PAUSE_MS;
    for (int round = 0;; round++) {
        run.first_round = round == 0;
        run.setback.status = SEEN_OK;
        run_round(&run);
        SN_TRY(sn_failure_restore(&run.fatal));
        /* A retry that only ran out of time must not hide what it was a retry for. */
        if (run.setback.status != SEEN_OK && cause.status != SEEN_OK &&
            sn_ms_until(run.deadline) == 0) {
            run.setback = cause;
        } else if (run.setback.status != SEEN_OK) {
            cause = run.setback;
        }
        bool set_back = run.setback.status != SEEN_OK;
        if (run.retries.first == NULL && atomic_load(&client->discovered)) {
            /* Exchanges that were refused by a silent server must not get the time-out afresh. */
            SN_TRY(sn_ms_until(run.deadline) == 0 ? sn_failure_restore(&run.setback) : SEEN_OK);
            return run.skipped ? sn_fail(SEEN_ERR_UNAVAILABLE, "%s is still down",
                                         sn_client_node_name(client, run.skipped_node).text)
                               : SEEN_OK;
        }
        uint64_t left = (uint64_t)sn_ms_until(run.deadline);
        bool pause = set_back || round >= FREE_REDIRECTS;
        /* Work sent with no time left would have an unknown outcome for nothing. */
        if (left <= (pause ? pause_ms + timeout_ms / 16 : 0) || (set_back && !persist)) {
            run.retries = persist ? run.retries : (sn_exchanges){0}; /* a try proves little */
            return set_back ? give_up(&run)
                            : sn_fail(SEEN_ERR_UNAVAILABLE, "the Cluster keeps redirecting");
        }
        if (pause) {
            /* Jitter, so that many workers do not come back at once. */
            sn_sleep_us(pause_ms * 500 + ((uintptr_t)&run / 16 + left * 7919) % (pause_ms * 500));
            pause_ms = sn_min(pause_ms * 2, sn_min(MAX_PAUSE_MS, timeout_ms / 16 + 1));
        }
    }
}

seen_status sn_client_run(sn_client *client, sn_exchanges exchanges) {
    return run_exchanges(client, exchanges, client->timeout_ms, true);
}

seen_status sn_client_try(sn_client *client, sn_exchanges exchanges) {
    return run_exchanges(client, exchanges, sn_brief_timeout(client), false);
}
