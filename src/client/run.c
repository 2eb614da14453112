/* Runs a list of exchanges to its end. client.h says what the caller sees.
 *
 * A run goes in rounds. Each round refreshes the topology if that is due, sorts the pending
 * exchanges into one pipeline for each node, and drives all the pipelines with poll until each has
 * its replies or has failed. The pipelines put whatever must be sent again back on the run's
 * pending list, for the next round. When all goes well there is one round.
 *
 * After a round with only redirects, the next round starts at once. After a failure there is a
 * pause first, which doubles each time. The run's deadline is one time-out after the last exchange
 * that finished, so a long run that makes progress never times out. */
#include <errno.h>
#include <poll.h>

#include "client/pipeline.h"
#include "client/topology.h"
#include "core/bytes.h"
#include "util/system.h"

enum {
    MAX_PIPELINES = 64, /* in one round; the exchanges for further nodes wait for the next round */
    ROUNDS_WITHOUT_PAUSE = 4, /* redirects that go on for longer are paced like failures */
    FIRST_PAUSE_MS = 2,
    MAX_PAUSE_MS = 250,
    FIRST_WEIGHT_LIMIT = 8 << 20
};

/* ---- One round ---- */

static uint16_t destination_of(const sn_run *run, const sn_exchange *exchange) {
    if (exchange->follows_ask) {
        return exchange->ask_node;
    }
    return exchange->to_node ? exchange->node : sn_client_node_of(run->client, exchange->slot);
}

/* Whether the node's health lets this round use it. `first` is the first exchange for the node. */
static bool may_use_node(const sn_run *run, uint16_t node, const sn_exchange *first) {
    sn_client *client = run->client;
    if (!first->to_node || client->health[node] != SN_DOWN) {
        return sn_node_is_worth_trying(client, node, run->is_required);
    }
    /* The node is down, and the command has no key. Only a reply to a command with a key can mark
     * the node up again. This command uses up a health probe, so the next probe is made due at
     * once, or commands with no key could keep the node down for ever. That is done only in a run's
     * first round, so that its retries do not probe without a pause. */
    if (run->is_required && run->is_first_round && sn_node_is_worth_trying(client, node, true)) {
        sn_node_make_probe_due(client, node);
        return true;
    }
    return false;
}

/* Moves the pending exchanges into one pipeline for each node, and returns the number of pipelines.
 * Exchanges for a node that is too unhealthy are dropped, which makes the run fail at its end. */
static size_t sort_into_pipelines(sn_run *run, sn_pipeline *pipelines) {
    size_t count = 0;
    sn_exchanges exchanges = run->pending;
    run->pending = (sn_exchanges){0};
    for (sn_exchange *exchange; (exchange = sn_exchanges_pop(&exchanges)) != NULL;) {
        uint16_t node = destination_of(run, exchange);
        size_t index = 0;
        while (index < count && pipelines[index].node != node) {
            index++;
        }
        if (index < count) {
            sn_exchanges_push(&pipelines[index].queued, exchange);
        } else if (!may_use_node(run, node, exchange)) {
            run->has_skipped = true;
            run->skipped_node = node;
        } else if (count < MAX_PIPELINES) {
            pipelines[count++] = (sn_pipeline){.run = run, .node = node};
            sn_exchanges_push(&pipelines[index].queued, exchange);
        } else {
            sn_exchanges_push(&run->pending, exchange);
        }
    }
    return count;
}

/* Gives each pipeline its connection and its deadline. All the connections are opened before
 * anything is sent, so that no reply lies unread during a slow connect. */
static void connect_pipelines(sn_run *run, sn_pipeline *pipelines, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sn_pipeline *pipeline = &pipelines[i];
        seen_status status =
            sn_node_borrow(run->client, pipeline->node,
                           sn_connect_deadline(run->client, run->deadline), &pipeline->connection);
        if (status != SEEN_OK) {
            sn_node_mark_failing(run->client, pipeline->node);
            sn_pipeline_fail(pipeline, status);
        }
    }
    /* Commands that are sent need time for their replies even if the run's deadline is near, or
     * they would end in doubt for nothing. After a transient error they get a whole time-out,
     * because the server has been answering. */
    uint64_t least_ms = run->had_transient_error ? run->timeout_ms : run->timeout_ms / 8;
    uint64_t deadline = sn_max(run->deadline, sn_steady_ms() + least_ms);
    run->had_transient_error = false;
    for (size_t i = 0; i < count; i++) {
        pipelines[i].deadline = deadline;
    }
}

/* Sends what each pipeline can send, waits for any socket, and handles the replies and time-outs.
 * Returns false once no pipeline awaits a reply. */
static bool send_and_receive(sn_pipeline *pipelines, size_t count) {
    struct pollfd watches[MAX_PIPELINES];
    uint64_t wake_at = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        sn_pipeline *pipeline = &pipelines[i];
        sn_pipeline_send(pipeline);
        watches[i] = (struct pollfd){.fd = -1};
        if (sn_pipeline_awaits_reply(pipeline)) {
            const sn_connection *connection = pipeline->connection;
            watches[i].fd = connection->fd;
            watches[i].events = sn_connection_events(connection);
            wake_at =
                sn_min(wake_at, sn_connection_has_tls_input(connection) ? 0 : pipeline->deadline);
        }
    }
    if (wake_at == UINT64_MAX) {
        return false;
    }
    bool poll_failed = poll(watches, count, sn_ms_until(wake_at)) < 0 && errno != EINTR;
    for (size_t i = 0; i < count; i++) {
        sn_pipeline *pipeline = &pipelines[i];
        bool readable_or_closed = (watches[i].revents & ~POLLOUT) != 0;
        if (sn_pipeline_awaits_reply(pipeline) &&
            (readable_or_closed || sn_connection_has_tls_input(pipeline->connection))) {
            sn_pipeline_receive(pipeline);
        }
        if (sn_pipeline_awaits_reply(pipeline) &&
            (poll_failed || sn_ms_until(pipeline->deadline) == 0)) {
            sn_node_mark_failing(pipeline->run->client, pipeline->node);
            sn_pipeline_fail(pipeline,
                             sn_fail(SEEN_ERR_UNAVAILABLE, "timed out waiting for a reply"));
        }
    }
    return true;
}

static void run_round(sn_run *run) {
    seen_status status = sn_topology_update(run->client, run->deadline);
    if (status != SEEN_OK) {
        sn_failure_keep(sn_run_failure_for(run, status), status);
        return;
    }
    sn_pipeline pipelines[MAX_PIPELINES];
    size_t count = sort_into_pipelines(run, pipelines);
    connect_pipelines(run, pipelines, count);
    while (send_and_receive(pipelines, count)) {
    }
    for (size_t i = 0; i < count; i++) {
        sn_pipeline_finish(&pipelines[i]);
    }
}

/* ---- From round to round ---- */

/* The last round may fail only because time ran out. The user then wants to hear of the failure in
 * the round before, which `earlier` keeps. */
static void keep_real_cause(sn_run *run, sn_failure *earlier) {
    if (earlier->status != SEEN_OK && sn_ms_until(run->deadline) == 0) {
        run->retryable = *earlier;
    } else {
        *earlier = run->retryable;
    }
}

/* The status of a run that has no exchange left to send. */
static seen_status final_status(const sn_run *run) {
    /* A silent server gets exchanges that span keys refused. If that were a success, the caller
     * would try its other way, and wait a second time-out. */
    if (run->retryable.status != SEEN_OK && sn_ms_until(run->deadline) == 0) {
        return sn_failure_restore(&run->retryable);
    }
    if (run->has_skipped) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "%s is still down",
                       sn_client_node_name(run->client, run->skipped_node).text);
    }
    return SEEN_OK;
}

/* The status of a run whose time is up. The nodes that failed it may now count as down. */
static seen_status give_up(const sn_run *run) {
    if (run->retryable.status == SEEN_OK) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the Cluster keeps redirecting");
    }
    for (const sn_exchange *left = run->pending.first; left != NULL; left = left->next) {
        sn_node_mark_down(run->client, destination_of(run, left));
    }
    return sn_failure_restore(&run->retryable);
}

/* Sleeps for between half and all of `pause_ms`, so that many workers do not come back at once. The
 * run's address and its time left differ enough between workers to serve as a random number. */
static void sleep_with_jitter(const sn_run *run, uint64_t pause_ms, uint64_t left_ms) {
    uint64_t half_us = pause_ms * 500;
    uint64_t noise = (uintptr_t)run / 16 + left_ms * 7919;
    sn_sleep_us(half_us + noise % half_us);
}

/* Without `retries_failures`, only redirects lead to a further round. */
static seen_status run_rounds(sn_run *run, bool retries_failures) {
    sn_failure earlier;
    earlier.status = SEEN_OK;
    uint64_t pause_ms = FIRST_PAUSE_MS;
    for (int round = 0;; round++) {
        run->is_first_round = round == 0;
        run->retryable.status = SEEN_OK;
        run_round(run);
        SN_TRY(sn_failure_restore(&run->fatal));
        bool failed = run->retryable.status != SEEN_OK;
        if (failed) {
            keep_real_cause(run, &earlier);
        }
        /* A run of no exchanges goes on until the topology is known, which is its purpose. */
        if (run->pending.first == NULL && run->client->topology.is_discovered) {
            return final_status(run);
        }
        if (failed && !retries_failures) {
            return sn_failure_restore(&run->retryable);
        }
        bool must_pause = failed || round >= ROUNDS_WITHOUT_PAUSE;
        /* Commands that are sent with no time left would end in doubt for nothing. */
        uint64_t needed_ms = must_pause ? pause_ms + run->timeout_ms / 16 : 0;
        uint64_t left_ms = (uint64_t)sn_ms_until(run->deadline);
        if (left_ms <= needed_ms) {
            return give_up(run);
        }
        if (must_pause) {
            sleep_with_jitter(run, pause_ms, left_ms);
            pause_ms = sn_min(pause_ms * 2, sn_min(MAX_PAUSE_MS, run->timeout_ms / 16 + 1));
        }
    }
}

/* ---- Starting a run ---- */

static _Thread_local bool thread_work_is_optional;

void sn_client_set_optional(bool optional) {
    thread_work_is_optional = optional;
}

/* Sets the fields one by one, since zeroing the two large failures would slow every small call. */
static void start_run(sn_run *run, sn_client *client, sn_exchanges exchanges, uint32_t timeout_ms) {
    run->client = client;
    run->timeout_ms = timeout_ms;
    run->deadline = sn_steady_ms() + timeout_ms;
    run->pending = exchanges;
    run->weight_limit = FIRST_WEIGHT_LIMIT;
    run->has_skipped = false;
    run->had_transient_error = false;
    run->fatal.status = SEEN_OK;
}

seen_status sn_client_run(sn_client *client, sn_exchanges exchanges) {
    sn_run run;
    start_run(&run, client, exchanges, client->timeout_ms);
    run.is_required = !thread_work_is_optional;
    return run_rounds(&run, true);
}

seen_status sn_client_try(sn_client *client, sn_exchanges exchanges) {
    sn_run run;
    start_run(&run, client, exchanges, sn_short_timeout(client));
    run.is_required = false;
    return run_rounds(&run, false);
}
