/* This file starts the parts of the server, runs the event loop, and stops the parts again.
 *
 * At SIGINT or SIGTERM the server stops listening, and each client is closed once it has its
 * replies. The event loop then ends by itself, when the last client and the last call have gone. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "metrics/monitor.h"
#include "network/clients.h"
#include "network/listeners.h"
#include "serve.h"

enum {
    TICK_MS = 100,
    TICK_WHILE_STOPPING_MS = 25,
    MAX_OPEN_FILTERS = 4096,
    DESCRIPTORS_PER_FILTER = 2,
    /* In a Cluster, each thread's call has a connection to each master. This allows 64 masters. */
    STORE_DESCRIPTORS = 64 * MAX_THREADS + MAX_OPEN_FILTERS * DESCRIPTORS_PER_FILTER
};

typedef struct server {
    serve_config config;
    uv_loop_t loop;
    uv_timer_t ticker;
    uv_signal_t sigint;
    uv_signal_t sigterm;
    statistics statistics;
    listeners listeners;
    clients clients;
    scheduler scheduler;
    kept_wins kept;
} server;

/* ---- Events ---- */

static void on_connection(uv_stream_t *listener, int error) {
    server *self = listener->loop->data;
    if (error == 0) {
        clients_accept(&self->clients, listener);
    }
}

/* Once the server is stopping, only this timer and the calls under way keep the loop running. */
static void on_tick(uv_timer_t *ticker) {
    server *self = ticker->loop->data;
    clients_tick(&self->clients);
    kept_tick(&self->kept);
    if (!self->clients.is_stopping) {
        scheduler_tick(&self->scheduler);
    } else if (TAILQ_EMPTY(&self->clients.list)) {
        uv_timer_stop(ticker);
    }
}

static void on_stop_signal(uv_signal_t *watcher, int number) {
    (void)number;
    server *self = watcher->loop->data;
    if (!self->clients.is_stopping) {
        listeners_close(&self->listeners);
        clients_stop(&self->clients);
        uv_timer_start(&self->ticker, on_tick, 0, TICK_WHILE_STOPPING_MS);
    }
}

/* ---- Starting and stopping ---- */

/* Raises the limit on open descriptors as far as it goes, and shares it out between the clients and
 * the open filters, so that neither can use up the descriptors that the other needs. */
static void share_descriptors(serve_config *config) {
    config->max_open_filters = MAX_OPEN_FILTERS;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return;
    }
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0) {
        limit.rlim_cur = limit.rlim_max;
    }
    uint64_t for_store = MIN(limit.rlim_cur / 2, STORE_DESCRIPTORS);
    uint64_t for_clients = limit.rlim_cur - for_store;
    config->max_open_filters = MIN(for_store / DESCRIPTORS_PER_FILTER, MAX_OPEN_FILTERS);
    if (for_clients < config->max_clients) {
        config->max_clients = for_clients;
        config->log("taking at most %" PRIu64 " clients: raise 'ulimit -n' for more", for_clients);
    }
}

static void stop_at_signal(server *self, uv_signal_t *watcher, int number) {
    uv_signal_init(&self->loop, watcher);
    uv_signal_start(watcher, on_stop_signal, number);
    uv_unref((uv_handle_t *)watcher); /* the watcher alone must not keep the loop running */
}

static seen_status run_until_stopped(server *self) {
    const serve_config *config = &self->config;
    kept_start(&self->kept, config, &self->loop);
    if (!scheduler_start(&self->scheduler, config, &self->loop, &self->kept, &self->statistics)) {
        return SEEN_ERR_IO;
    }
    clients_start(&self->clients, config, &self->scheduler, &self->statistics);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    stop_at_signal(self, &self->sigint, SIGINT);
    stop_at_signal(self, &self->sigterm, SIGTERM);
    uv_timer_init(&self->loop, &self->ticker);
    uv_timer_start(&self->ticker, on_tick, TICK_MS, TICK_MS);

    monitor *metrics_monitor = NULL;
    seen_status status = SEEN_OK;
    if (config->metrics != NULL) {
        status = monitor_start(config, &self->scheduler.table, &metrics_monitor);
    }
    if (status == SEEN_OK) {
        status = listeners_start(&self->listeners, config, &self->loop, on_connection);
    }
    if (status == SEEN_OK) {
        uv_run(&self->loop, UV_RUN_DEFAULT);
    }
    kept_stop(&self->kept);
    monitor_stop(metrics_monitor);
    scheduler_stop(&self->scheduler);
    return status;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) {
        uv_close(handle, NULL);
    }
}

seen_status serve(const serve_config *config) {
    server *self = calloc(1, sizeof *self);
    int error = self != NULL ? uv_loop_init(&self->loop) : UV_ENOMEM;
    if (error != 0) {
        config->log("cannot start the server: %s", uv_strerror(error));
        free(self);
        return SEEN_ERR_IO;
    }
    self->loop.data = self;
    self->config = *config;
    share_descriptors(&self->config);
    seen_status status = run_until_stopped(self);
    /* libuv finishes closing a handle only while its loop runs. */
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    free(self);
    return status;
}
