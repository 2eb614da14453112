#include "metrics/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>
#include <uv.h>

#include "metrics.h"
#include "network/endpoint.h"
#include "protocol/names.h"

enum {
    STORE_TIMEOUT_MS = 2000,
    CLIENT_TIMEOUT_S = 10,
    MAX_REQUEST = 16 << 10,
    BACKLOG = 64,
    QUICK_LISTING_NS = 20000000,
    LISTING_PATIENCE_NS = 500000000,
    REST_FACTOR = 100,
    ACCEPT_PAUSE_US = 100000
};

struct http_server {
    const serve_config *config;
    filters *served;
    seen_place *place;
    struct event_base *events;
    struct evhttp *http;
    int stop_fd;
    uv_thread_t thread;
    bool running;

    /* Listing scans every key of a Redis, so it has a thread, and a slow one is kept for a while.
     * While that thread runs, the last two are its own. */
    buffer names;
    pthread_t lister;
    bool is_listing;
    buffer fresh_names;
    uint64_t list_again_at;
};

/* A lost filter is in no listing, and may have no handle. */
static void add_met(http_server *self, metrics *figures) {
    buffer names = {0};
    filters_name_met(self->served, &names);
    for (size_t end = names.size; end > 0;) {
        metrics_add_expected(figures, names_before(&names, &end));
    }
    buffer_free(&names);
}

static void *list(void *context) {
    http_server *self = context;
    uint64_t began = uv_hrtime();
    (void)seen_list_in(self->place, names_append, &self->fresh_names);
    uint64_t took = uv_hrtime() - began;
    self->list_again_at = took > QUICK_LISTING_NS ? began + REST_FACTOR * took : 0;
    return NULL;
}

/* The scrape that starts a listing waits a little for it, and no other does. */
static void renew_names(http_server *self) {
    struct timespec deadline = {0};
    if (!self->is_listing && uv_hrtime() >= self->list_again_at) {
        self->is_listing = pthread_create(&self->lister, NULL, list, self) == 0;
        clock_gettime(CLOCK_REALTIME, &deadline);
        long ns = deadline.tv_nsec + LISTING_PATIENCE_NS;
        deadline = (struct timespec){deadline.tv_sec + ns / 1000000000, ns % 1000000000};
    }
    if (self->is_listing && pthread_timedjoin_np(self->lister, NULL, &deadline) == 0) {
        self->is_listing = false;
        buffer_free(&self->names);
        self->names = self->fresh_names;
        self->fresh_names = (buffer){0};
    }
}

/* Where the store cannot be listed, only the filters that it has met are told of. */
static void add_listed(http_server *self, metrics *figures) {
    renew_names(self);
    for (size_t end = self->names.size; end > 0;) {
        seen_item name = names_before(&self->names, &end);
        metrics_add_named(figures, &name, 1);
    }
}

static void reply(struct evhttp_request *request, int code, const char *type, const char *text,
                  size_t size) {
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
        evbuffer_add(evhttp_request_get_output_buffer(request), text, size);
    }
    evhttp_send_reply(request, code, NULL, NULL);
}

static void on_metrics(struct evhttp_request *request, void *context) {
    http_server *self = context;
    metrics figures = {.place = self->place};
    self->config->enter_call(true);
    if (metrics_note_store(&figures, seen_ping(self->place))) {
        add_met(self, &figures);
        add_listed(self, &figures);
    }
    metrics_add_counters(&figures, self->config->place);
    bool sound = self->config->leave_call();
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out != NULL) {
        metrics_write(&figures, out);
    }
    if (out != NULL && fclose(out) == 0 && sound) {
        reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text, size);
    } else {
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    }
    free(text);
    metrics_free(&figures);
}

static void on_health(struct evhttp_request *request, void *context) {
    const http_server *self = context;
    bool is_up = seen_ping(self->place) == SEEN_OK;
    char text[sizeof(seen_error) + 1];
    (void)snprintf(text, sizeof text, "%s\n", is_up ? "ok" : seen_last_error());
    reply(request, is_up ? HTTP_OK : HTTP_SERVUNAVAIL, "text/plain; charset=utf-8", text,
          strlen(text));
}

static void on_stop(evutil_socket_t fd, short what, void *events) {
    (void)fd;
    (void)what;
    event_base_loopbreak(events);
}

/* Out of descriptors, it would otherwise spin and fill the log. */
static void on_accept_error(struct evconnlistener *listener, void *context) {
    (void)listener;
    (void)context;
    usleep(ACCEPT_PAUSE_US);
}

static void run(void *events) {
    event_base_dispatch(events);
}

static const char *resolve(const char *given, struct sockaddr_storage *address) {
    char text[NI_MAXHOST];
    bool has_host = strchr(given, ':') != NULL && *given != ':';
    (void)snprintf(text, sizeof text, "%s%s",
                   has_host ? "" : "127.0.0.1:", given + (*given == ':'));
    return endpoint_resolve(text, address);
}

/* Otherwise libevent closes the socket before it stops watching it, and by then another thread may
 * have been given its number. */
static struct bufferevent *new_connection(struct event_base *events, void *context) {
    (void)context;
    return bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE);
}

static bool start_listening(http_server *self, struct sockaddr_storage *address) {
    socklen_t size = sizeof *address;
    self->stop_fd = eventfd(0, EFD_CLOEXEC);
    self->events = self->stop_fd >= 0 ? event_base_new() : NULL;
    self->http = self->events != NULL ? evhttp_new(self->events) : NULL;
    if (self->http == NULL) {
        return false;
    }
    struct evconnlistener *listener = evconnlistener_new_bind(
        self->events, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        BACKLOG, (struct sockaddr *)address, (int)size);
    if (listener == NULL || evhttp_bind_listener(self->http, listener) == NULL) {
        return false;
    }
    evconnlistener_set_error_cb(listener, on_accept_error);
    evhttp_set_bevcb(self->http, new_connection, NULL);
    evhttp_set_allowed_methods(self->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(self->http, MAX_REQUEST);
    evhttp_set_max_body_size(self->http, MAX_REQUEST);
    evhttp_set_timeout(self->http, CLIENT_TIMEOUT_S);
    return evhttp_set_cb(self->http, "/metrics", on_metrics, self) == 0 &&
           evhttp_set_cb(self->http, "/healthz", on_health, self) == 0 &&
           event_base_once(self->events, self->stop_fd, EV_READ, on_stop, self->events, NULL) ==
               0 &&
           getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)address, &size) == 0;
}

static seen_status connect_apart(http_server *self) {
    seen_options options = self->config->options;
    options.timeout_ms = MIN(self->config->place_info.timeout_ms, STORE_TIMEOUT_MS);
    options.wait_replicas = 0;
    return seen_connect(self->config->address, &options, &self->place);
}

seen_status http_start(const serve_config *config, filters *served, http_server **started) {
    struct sockaddr_storage address = {0};
    const char *problem = resolve(config->metrics, &address);
    if (problem != NULL) {
        config->log("bad --metrics '%s': %s", config->metrics, problem);
        return SEEN_ERR_ARGUMENT;
    }
    http_server *self = *started = calloc(1, sizeof *self);
    if (self != NULL) {
        *self = (http_server){.config = config, .served = served, .stop_fd = -1};
        self->running = connect_apart(self) == SEEN_OK && start_listening(self, &address) &&
                        uv_thread_create(&self->thread, run, self->events) == 0;
    }
    if (self == NULL || !self->running) {
        config->log("cannot serve metrics on %s: %s", config->metrics, strerror(errno));
        return SEEN_ERR_IO;
    }
    char text[ENDPOINT_SIZE];
    endpoint_format(&address, text);
    config->log("metrics are at http://%s/metrics", text);
    return SEEN_OK;
}

void http_stop(http_server *self) {
    if (self == NULL) {
        return;
    }
    if (self->running) {
        eventfd_write(self->stop_fd, 1);
        uv_thread_join(&self->thread);
    }
    if (self->is_listing) {
        pthread_join(self->lister, NULL);
    }
    if (self->http != NULL) {
        evhttp_free(self->http);
    }
    if (self->events != NULL) {
        event_base_free(self->events);
    }
    close(self->stop_fd);
    seen_disconnect(self->place);
    buffer_free(&self->names);
    buffer_free(&self->fresh_names);
    free(self);
}
