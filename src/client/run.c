/* Rounds of jobs, until all are done or the time is up. */
#include "client/run.h"

#include <errno.h>
#include <poll.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    MAX_CHANNELS = 64, /* in one round; the jobs for further servers wait for the next */
    FREE_REDIRECTS = 4,
    FIRST_PAUSE_MS = 2,
    MAX_PAUSE_MS = 250,
    TRY_TIMEOUT_MS = 500
};

static size_t deal_jobs(sn_run *run, sn_channel *channels) {
    size_t count = 0;
    sn_jobs jobs = run->retries;
    run->retries = (sn_jobs){0};
    for (sn_job *job; (job = sn_jobs_pop(&jobs)) != NULL;) {
        uint16_t node = job->to_node ? job->slot : sn_client_node_of(run->client, job->slot);
        node = job->ask != 0 ? job->ask - 1 : node;
        size_t channel = 0;
        while (channel < count && channels[channel].node != node) {
            channel++;
        }
        if (channel == count && count < MAX_CHANNELS) {
            channels[count++] = (sn_channel){.run = run, .node = node};
        }
        sn_jobs_push(channel < count ? &channels[channel].queued : &run->retries, job);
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
            sn_channel_fail(&channels[i], status);
        }
    }
    /* Work that is sent must have time to be answered, or its outcome is unknown for nothing. */
    uint64_t deadline = sn_max(run->deadline, sn_steady_ms() + run->timeout_ms / 8);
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
    size_t count = deal_jobs(run, channels);
    open_channels(run, channels, count);
    while (pump(channels, count)) {
    }
    for (size_t i = 0; i < count; i++) {
        sn_channel_finish(&channels[i]);
    }
}

static seen_status run_jobs(sn_client *client, sn_jobs jobs, uint32_t timeout_ms, bool persist) {
    sn_run run; /* not zeroed, as the failures are large */
    run.client = client;
    run.timeout_ms = timeout_ms;
    run.deadline = sn_steady_ms() + timeout_ms;
    run.retries = jobs;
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
            /* Jobs that were refused by a silent server must not get the time-out afresh. */
            return sn_ms_until(run.deadline) == 0 ? sn_failure_restore(&run.setback) : SEEN_OK;
        }
        uint64_t left = (uint64_t)sn_ms_until(run.deadline);
        bool pause = set_back || round >= FREE_REDIRECTS;
        /* Work sent with no time left would have an unknown outcome for nothing. */
        if (left <= (pause ? pause_ms + timeout_ms / 16 : 0) || (set_back && !persist)) {
            return set_back ? sn_failure_restore(&run.setback)
                            : sn_fail(SEEN_ERR_UNAVAILABLE, "the Cluster keeps redirecting");
        }
        if (pause) {
            /* Jitter, so that many workers do not come back at once. */
            sn_sleep_us(pause_ms * 500 + ((uintptr_t)&run / 16 + left * 7919) % (pause_ms * 500));
            pause_ms = sn_min(pause_ms * 2, sn_min(MAX_PAUSE_MS, timeout_ms / 16 + 1));
        }
    }
}

seen_status sn_client_run(sn_client *client, sn_jobs jobs) {
    return run_jobs(client, jobs, client->timeout_ms, true);
}

seen_status sn_client_try(sn_client *client, sn_jobs jobs) {
    return run_jobs(client, jobs, (uint32_t)sn_min(client->timeout_ms / 4 + 1, TRY_TIMEOUT_MS),
                    false);
}
