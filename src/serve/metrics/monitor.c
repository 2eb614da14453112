/* This file makes the pages /metrics and /healthz. Except for starting and stopping, and for the
 * listing of filters, it runs on the HTTP server's thread. */
#include "metrics/monitor.h"

#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "metrics.h"
#include "metrics/http.h"
#include "network/listeners.h"

enum {
    /* This is short enough that a store which hangs is reported before the scrape times out. */
    STORE_TIMEOUT_MS = 2000,

    NS_PER_S = 1000000000,
    LISTING_WAIT_NS = 500000000, /* how long the scrape that starts a listing waits for it */
    QUICK_LISTING_NS = 20000000, /* a listing that is this quick is made again for each scrape */
    LISTING_PERIOD_FACTOR = 100  /* a slower listing runs for at most 1% of the time */
};

/* Listing the filters scans every key of a Redis, which can be slow. So it runs on a further
 * thread, and scrapes use the last listing that has finished. */
typedef struct listing {
    buffer names; /* the last finished listing, as a stack of names */
    pthread_t thread;
    bool is_running;

    /* These two belong to the listing's thread while it runs. */
    buffer next_names;
    uint64_t due_at; /* in nanoseconds, by uv_hrtime */
} listing;

struct monitor {
    const serve_config *config;
    filter_table *filters;
    seen_place *place; /* not the clients' place, but a second one at the same address */
    listing listing;
    http_server *http;
};

/* ---- The listing of filters ---- */

static void *list_filters(void *context) {
    monitor *self = context;
    uint64_t began_at = uv_hrtime();
    (void)seen_list_in(self->place, names_push, &self->listing.next_names);
    uint64_t duration = uv_hrtime() - began_at;
    self->listing.due_at =
        duration > QUICK_LISTING_NS ? began_at + LISTING_PERIOD_FACTOR * duration : 0;
    return NULL;
}

static struct timespec wall_clock_in(long ns) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    long total_ns = now.tv_nsec + ns;
    return (struct timespec){now.tv_sec + total_ns / NS_PER_S, total_ns % NS_PER_S};
}

/* Starts a listing if one is due, and takes over the names of a listing that has finished. Only the
 * scrape that starts a listing waits for it, and only briefly. */
static void refresh_listing(monitor *self) {
    listing *list = &self->listing;
    struct timespec deadline = {0}; /* long past, so the join below does not wait */
    if (!list->is_running && uv_hrtime() >= list->due_at) {
        list->is_running = pthread_create(&list->thread, NULL, list_filters, self) == 0;
        deadline = wall_clock_in(LISTING_WAIT_NS);
    }
    if (list->is_running && pthread_timedjoin_np(list->thread, NULL, &deadline) == 0) {
        list->is_running = false;
        buffer_swap(&list->names, &list->next_names);
        buffer_free(&list->next_names);
    }
}

/* ---- The pages ---- */

/* Adds the filters that the server knows. No listing has a lost filter, so only this finds it. */
static void add_known_filters(monitor *self, metrics *gathered) {
    buffer names = {0};
    table_list_known(self->filters, &names);
    while (names.size > 0) {
        metrics_add_known(gathered, names_pop(&names));
    }
    buffer_free(&names);
}

/* Adds the filters of the last listing, which is empty if the store cannot be listed. */
static void add_listed_filters(monitor *self, metrics *gathered) {
    refresh_listing(self);
    buffer left = self->listing.names; /* popping from this copy leaves the listing whole */
    while (left.size > 0) {
        metrics_add_listed(gathered, names_pop(&left));
    }
}

/* Returns the metrics' text in a response, or an error if memory runs out. */
static http_response respond_with_metrics(const metrics *gathered) {
    http_response response = {.status = "200 OK",
                              .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    FILE *out = open_memstream(&response.body, &response.body_size);
    if (out != NULL) {
        metrics_write(gathered, out);
        if (fclose(out) == 0) {
            return response;
        }
    }
    free(response.body);
    return (http_response){.status = "500 Internal Server Error"};
}

static http_response metrics_page(monitor *self) {
    metrics gathered = {.place = self->place};
    self->config->enter_call(true);
    if (metrics_note_store(&gathered, seen_ping(self->place))) {
        add_known_filters(self, &gathered);
        add_listed_filters(self, &gathered);
    }
    metrics_add_counters(&gathered, self->config->place);
    http_response response = {.status = "500 Internal Server Error"};
    if (self->config->leave_call()) {
        response = respond_with_metrics(&gathered);
    }
    metrics_free(&gathered);
    return response;
}

static http_response text_response(const char *status, const char *line) {
    char *body = NULL;
    int size = asprintf(&body, "%s\n", line);
    if (size < 0) {
        return (http_response){.status = status};
    }
    return (http_response){.status = status, .body = body, .body_size = (size_t)size};
}

static http_response health_page(const monitor *self) {
    if (seen_ping(self->place) != SEEN_OK) {
        return text_response("503 Service Unavailable", seen_last_error());
    }
    return text_response("200 OK", "ok");
}

static http_response answer_request(void *context, const char *path) {
    monitor *self = context;
    if (strcmp(path, "/metrics") == 0) {
        return metrics_page(self);
    }
    if (strcmp(path, "/healthz") == 0) {
        return health_page(self);
    }
    return text_response("404 Not Found", "the pages here are /metrics and /healthz");
}

/* ---- Starting and stopping ---- */

/* Resolves HOST:PORT. Both PORT alone and :PORT mean loopback. Returns what is wrong, or NULL. */
static const char *resolve_address(const char *given, struct sockaddr_storage *address) {
    if (given[0] != ':' && strchr(given, ':') != NULL) {
        return endpoint_resolve(given, address);
    }
    char text[NI_MAXHOST];
    (void)snprintf(text, sizeof text, "127.0.0.1:%s", given[0] == ':' ? given + 1 : given);
    return endpoint_resolve(text, address);
}

static seen_status connect_to_store(monitor *self) {
    seen_options options = self->config->options;
    options.timeout_ms = MIN(self->config->place_info.timeout_ms, STORE_TIMEOUT_MS);
    options.wait_replicas = 0;
    return seen_connect(self->config->address, &options, &self->place);
}

static seen_status log_start_failure(const serve_config *config, const char *cause) {
    config->log("cannot serve metrics on %s: %s", config->metrics, cause);
    return SEEN_ERR_IO;
}

seen_status monitor_start(const serve_config *config, filter_table *filters, monitor **started) {
    struct sockaddr_storage address = {0};
    const char *problem = resolve_address(config->metrics, &address);
    if (problem != NULL) {
        config->log("bad --metrics '%s': %s", config->metrics, problem);
        return SEEN_ERR_ARGUMENT;
    }
    monitor *self = malloc(sizeof *self);
    if (self == NULL) {
        return log_start_failure(config, "out of memory");
    }
    *self = (monitor){.config = config, .filters = filters};
    *started = self;
    if (connect_to_store(self) != SEEN_OK) {
        return log_start_failure(config, seen_last_error());
    }
    int error = http_start(&address, answer_request, self, &self->http);
    if (error != 0) {
        return log_start_failure(config, uv_strerror(error));
    }
    config->log("metrics are at http://%s/metrics", endpoint_format(&address).text);
    return SEEN_OK;
}

void monitor_stop(monitor *self) {
    if (self == NULL) {
        return;
    }
    http_stop(self->http);
    if (self->listing.is_running) {
        pthread_join(self->listing.thread, NULL);
    }
    seen_disconnect(self->place);
    buffer_free(&self->listing.names);
    buffer_free(&self->listing.next_names);
    free(self);
}
