/* The signals, and the event loop's start and end. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "metrics/http.h"
#include "network/clients.h"
#include "network/listeners.h"
#include "serve.h"

enum {
    SWEEP_MS = 100,
    STORE_DESCRIPTORS = 64 * MAX_WORKERS /* in a Cluster, a call has one for each master */
};

static const int stop_signals[] = {SIGINT, SIGTERM};

enum {
    SIGNAL_COUNT = sizeof stop_signals / sizeof *stop_signals
};

typedef struct server {
    serve_config config;
    uv_loop_t loop;
    listeners listeners;
    uv_timer_t sweeper;
    uv_signal_t signals[SIGNAL_COUNT];
    clients clients;
    filters filters;
    kept_wins kept;
} server;

static void on_connection(uv_stream_t *listener, int error) {
    server *self = listener->loop->data;
    if (error == 0) {
        clients_accept(&self->clients, listener);
    }
}

/* Once the server is stopping, this timer and the calls under way keep the loop running. */
static void on_sweep(uv_timer_t *sweeper) {
    server *self = sweeper->loop->data;
    clients_sweep(&self->clients);
    kept_sweep(&self->kept);
    if (self->clients.stopping && TAILQ_EMPTY(&self->clients.all)) {
        uv_timer_stop(sweeper);
    }
}

static void on_signal(uv_signal_t *watcher, int number) {
    (void)number;
    server *self = watcher->loop->data;
    if (!self->clients.stopping) {
        listeners_close(&self->listeners);
        clients_stop(&self->clients);
        uv_timer_start(&self->sweeper, on_sweep, 0, SWEEP_MS / 4);
    }
}

/* Clients must never use up the descriptors that the filters need. */
static void fit_descriptors(serve_config *config) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return;
    }
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0) {
        limit.rlim_cur = limit.rlim_max;
    }
    uint64_t half = limit.rlim_cur / 2;
    uint64_t room = limit.rlim_cur - (half < STORE_DESCRIPTORS ? half : STORE_DESCRIPTORS);
    if (room < config->max_clients) {
        config->max_clients = room;
        config->log("taking at most %" PRIu64 " clients: raise 'ulimit -n' for more", room);
    }
}

static void start_watching(server *self) {
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    for (size_t i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&self->loop, &self->signals[i]);
        uv_signal_start(&self->signals[i], on_signal, stop_signals[i]);
        uv_unref((uv_handle_t *)&self->signals[i]);
    }
    uv_timer_init(&self->loop, &self->sweeper);
    uv_timer_start(&self->sweeper, on_sweep, SWEEP_MS, SWEEP_MS);
}

static seen_status run(server *self) {
    const serve_config *config = &self->config;
    kept_start(&self->kept, config, &self->loop);
    if (!filters_start(&self->filters, config, &self->loop, &self->kept)) {
        return SEEN_ERR_IO;
    }
    self->clients = (clients){.config = config, .filters = &self->filters};
    TAILQ_INIT(&self->clients.all);
    start_watching(self);
    http_server *monitor = NULL;
    seen_status status =
        config->metrics != NULL ? http_start(config, &self->filters, &monitor) : SEEN_OK;
    if (status == SEEN_OK) {
        status = listeners_start(&self->listeners, config, &self->loop, on_connection);
    }
    if (status == SEEN_OK) {
        uv_run(&self->loop, UV_RUN_DEFAULT);
    }
    kept_stop(&self->kept);
    http_stop(monitor);
    filters_stop(&self->filters);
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
    fit_descriptors(&self->config);
    seen_status status = run(self);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    free(self);
    return status;
}
