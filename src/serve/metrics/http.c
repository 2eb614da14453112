/* This file serves HTTP in the simplest way that is correct: one request for each connection. It
 * reads the request's head, uses only its first line, sends the response, and closes. It never has
 * to find where a body ends, so it needs no real parser.
 *
 * Anyone who can reach the port may connect, so the size of a request, the time for it and for
 * its response, and the number of connections are all bounded. */
#include "metrics/http.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "network/listeners.h"

enum {
    MAX_REQUEST_HEAD = 16 << 10,
    MAX_CONNECTIONS = 256, /* a further connection evicts the oldest */
    BACKLOG = 64,

    /* These limits are for a whole request and a whole response, so a client cannot extend them by
     * sending or reading slowly. */
    REQUEST_TIMEOUT_MS = 10000,
    RESPONSE_TIMEOUT_MS = 60000
};

typedef struct http_connection {
    uv_tcp_t socket;
    TAILQ_ENTRY(http_connection) link;
    uint64_t deadline; /* for the request, and then for the response */

    char request[MAX_REQUEST_HEAD + 1]; /* ends with a NUL */
    size_t request_size;

    uv_write_t write;
    char response_head[256];
    char *response_body;
} http_connection;

struct http_server {
    http_handler *handler;
    void *context;
    uv_thread_t thread;
    uv_loop_t loop; /* its `data` is the server */
    uv_tcp_t listener;
    uv_timer_t ticker;
    uv_async_t stopper;
    atomic_bool is_stopping; /* shows a stop at once, whereas `stopper` waits for its turn */
    TAILQ_HEAD(, http_connection) connections; /* oldest first */
    size_t connection_count;
};

/* ---- The life of a connection ---- */

static void on_closed(uv_handle_t *socket) {
    http_connection *self = socket->data;
    free(self->response_body);
    free(self);
}

static void close_connection(http_connection *self) {
    http_server *server = self->socket.loop->data;
    if (!uv_is_closing((uv_handle_t *)&self->socket)) {
        TAILQ_REMOVE(&server->connections, self, link);
        server->connection_count--;
        uv_close((uv_handle_t *)&self->socket, on_closed);
    }
}

/* Tells libuv where to put the bytes that it is about to read. */
static void on_alloc(uv_handle_t *socket, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    http_connection *self = socket->data;
    size_t used = self->request_size;
    *room = (uv_buf_t){.base = self->request + used, .len = MAX_REQUEST_HEAD - used};
}

static void on_lingering_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    (void)room;
    if (size < 0) {
        close_connection(socket->data);
    }
}

/* Runs once the kernel has the whole response. The connection then *lingers*: its input is thrown
 * away until the client closes. If the server closed first, any input would cause a reset, which
 * destroys the part of the response that the client has yet to receive. */
static void on_written(uv_write_t *write, int error) {
    http_connection *self = write->handle->data;
    uv_os_fd_t descriptor = -1;
    if (error != 0 || uv_fileno((uv_handle_t *)&self->socket, &descriptor) != 0) {
        close_connection(self);
        return;
    }
    (void)shutdown(descriptor, SHUT_WR);
    self->request_size = 0;
    uv_read_start(write->handle, on_alloc, on_lingering_read);
}

/* Sends the response, and takes ownership of its body. The response to a HEAD leaves the body
 * out. */
static void send_response(http_connection *self, http_response response, bool is_head) {
    const char *type =
        response.content_type != NULL ? response.content_type : "text/plain; charset=utf-8";
    (void)snprintf(self->response_head, sizeof self->response_head,
                   "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                   "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
                   response.status, type, response.body_size);
    self->response_body = response.body;
    const uv_buf_t pieces[] = {{.base = self->response_head, .len = strlen(self->response_head)},
                               {.base = response.body, .len = response.body_size}};
    unsigned piece_count = is_head || response.body_size == 0 ? 1 : 2;
    uv_stream_t *socket = (uv_stream_t *)&self->socket;
    uv_read_stop(socket);
    self->deadline = uv_now(socket->loop) + RESPONSE_TIMEOUT_MS;
    if (uv_write(&self->write, socket, pieces, piece_count, on_written) != 0) {
        close_connection(self);
    }
}

static void send_error(http_connection *self, const char *status) {
    send_response(self, (http_response){.status = status}, false);
}

/* Returns the path in a request's target, and cuts any query off it. A target is usually a path,
 * but through a proxy it may be a whole URL. */
static const char *path_of(char *target) {
    static const char scheme[] = "http://";
    target[strcspn(target, "?")] = '\0';
    if (strncmp(target, scheme, strlen(scheme)) != 0) {
        return target;
    }
    const char *host = target + strlen(scheme);
    return host + strcspn(host, "/");
}

/* Runs the handler, which may block. No connection is read or written meanwhile, so that time is
 * added to every deadline. */
static http_response run_handler(http_server *self, const char *path) {
    uint64_t began_at = uv_now(&self->loop);
    http_response response = self->handler(self->context, path);
    uv_update_time(&self->loop);
    http_connection *each = NULL;
    TAILQ_FOREACH(each, &self->connections, link) {
        each->deadline += uv_now(&self->loop) - began_at;
    }
    return response;
}

/* Answers a request whose head is whole. Its first line is "METHOD TARGET HTTP/1.x". */
static void answer_request(http_connection *self) {
    http_server *server = self->socket.loop->data;
    char *rest = self->request;
    rest[strcspn(rest, "\r\n")] = '\0';
    const char *method = strsep(&rest, " ");
    char *target = strsep(&rest, " ");
    const char *version = rest;
    if (version == NULL || strncmp(version, "HTTP/1.", strlen("HTTP/1.")) != 0) {
        send_error(self, "400 Bad Request");
    } else if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        send_error(self, "405 Method Not Allowed");
    } else if (server->is_stopping) { /* a handler that blocks would put off the exit */
        send_error(self, "503 Service Unavailable");
    } else {
        send_response(self, run_handler(server, path_of(target)), strcmp(method, "HEAD") == 0);
    }
}

static void on_request_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    (void)room;
    http_connection *self = socket->data;
    if (size < 0) {
        close_connection(self);
        return;
    }
    self->request_size += (size_t)size;
    self->request[self->request_size] = '\0';
    /* An empty line ends the head. */
    if (strstr(self->request, "\n\r\n") != NULL || strstr(self->request, "\n\n") != NULL) {
        answer_request(self);
    } else if (self->request_size == MAX_REQUEST_HEAD) {
        send_error(self, "431 Request Header Fields Too Large");
    }
}

/* ---- The server ---- */

static void on_connection(uv_stream_t *listener, int error) {
    http_server *self = listener->loop->data;
    http_connection *added = error == 0 ? calloc(1, sizeof *added) : NULL;
    if (added == NULL) {
        return;
    }
    if (self->connection_count == MAX_CONNECTIONS) {
        close_connection(TAILQ_FIRST(&self->connections));
    }
    (void)uv_tcp_init(&self->loop, &added->socket);
    added->socket.data = added;
    TAILQ_INSERT_TAIL(&self->connections, added, link);
    self->connection_count++;
    added->deadline = uv_now(&self->loop) + REQUEST_TIMEOUT_MS;
    uv_stream_t *socket = (uv_stream_t *)&added->socket;
    if (uv_accept(listener, socket) != 0 || uv_read_start(socket, on_alloc, on_request_read) != 0) {
        close_connection(added);
    }
}

/* Closes the connections whose deadline is at `time` or before. */
static void close_expired(http_server *self, uint64_t time) {
    for (http_connection *each = TAILQ_FIRST(&self->connections), *next = NULL; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->deadline <= time) {
            close_connection(each);
        }
    }
}

static void on_tick(uv_timer_t *ticker) {
    close_expired(ticker->loop->data, uv_now(ticker->loop));
}

/* Closes every handle, after which the loop ends. */
static void close_handles(http_server *self) {
    close_expired(self, UINT64_MAX);
    uv_close((uv_handle_t *)&self->listener, NULL);
    uv_close((uv_handle_t *)&self->ticker, NULL);
    uv_close((uv_handle_t *)&self->stopper, NULL);
}

static void on_stop(uv_async_t *stopper) {
    close_handles(stopper->loop->data);
}

static void run_loop(void *loop) {
    uv_run(loop, UV_RUN_DEFAULT);
}

int http_start(struct sockaddr_storage *address, http_handler *handler, void *context,
               http_server **started) {
    enum {
        TICK_MS = 1000
    };
    http_server *self = calloc(1, sizeof *self);
    int error = self != NULL ? uv_loop_init(&self->loop) : UV_ENOMEM;
    if (error != 0) {
        free(self);
        return error;
    }
    self->handler = handler;
    self->context = context;
    self->loop.data = self;
    TAILQ_INIT(&self->connections);
    (void)uv_tcp_init(&self->loop, &self->listener);
    (void)uv_async_init(&self->loop, &self->stopper, on_stop);
    (void)uv_timer_init(&self->loop, &self->ticker);
    (void)uv_timer_start(&self->ticker, on_tick, TICK_MS, TICK_MS);
    error = listen_on_port(&self->listener, address, BACKLOG, on_connection);
    if (error == 0) {
        error = uv_thread_create(&self->thread, run_loop, &self->loop);
    }
    if (error != 0) {
        close_handles(self);
        run_loop(&self->loop);
        uv_loop_close(&self->loop);
        free(self);
        return error;
    }
    *started = self;
    return 0;
}

void http_stop(http_server *self) {
    if (self != NULL) {
        self->is_stopping = true;
        uv_async_send(&self->stopper);
        uv_thread_join(&self->thread);
        uv_loop_close(&self->loop);
        free(self);
    }
}
