/* Sockets: looking up a host's name, connecting, moving bytes through a connection's buffers, and
 * probing a server that has been silent. Every wait here has a deadline. */
#include "client/connection.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/latch.h"
#include "util/system.h"

enum {
    READ_SIZE = 64 << 10,
    MAX_IDLE_BUFFER = 1 << 20,
    /* TCP resends ever more rarely, so after this long a new probe would get through sooner. */
    PROBE_LIFE_MS = 2000
};

int sn_ms_until(uint64_t deadline) {
    uint64_t now = sn_steady_ms();
    return now < deadline ? (int)sn_min(deadline - now, INT_MAX) : 0;
}

/* `events` are those of poll. */
static seen_status wait_for_socket(int fd, short events, uint64_t deadline) {
    struct pollfd watch = {.fd = fd, .events = events};
    int ready;
    do {
        ready = poll(&watch, 1, sn_ms_until(deadline));
    } while (ready < 0 && errno == EINTR && sn_ms_until(deadline) > 0);
    return ready > 0 ? SEEN_OK : sn_fail(SEEN_ERR_UNAVAILABLE, "timed out");
}

/* ---- Looking up a host's name ---- */

/* getaddrinfo has no deadline, so it runs in a thread, which the caller may leave behind. The
 * caller and the thread share this struct, and the second of them to leave frees it. */
typedef struct name_lookup {
    sn_endpoint endpoint;
    struct addrinfo *found;
    int error;
    sn_latch running; /* the thread gives it back when it has the answer */
    atomic_bool one_has_left;
} name_lookup;

static int call_getaddrinfo(const sn_endpoint *endpoint, int flags, struct addrinfo **found) {
    char port[8];
    (void)snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    return getaddrinfo(endpoint->host, port, &hints, found);
}

static void leave_lookup(name_lookup *lookup) {
    if (atomic_exchange(&lookup->one_has_left, true)) {
        if (lookup->found != NULL) {
            freeaddrinfo(lookup->found);
        }
        free(lookup);
    }
}

static void *run_lookup(void *argument) {
    name_lookup *lookup = argument;
    lookup->error = call_getaddrinfo(&lookup->endpoint, 0, &lookup->found);
    sn_latch_give(&lookup->running);
    leave_lookup(lookup);
    return NULL;
}

static seen_status resolve_in_thread(const sn_endpoint *endpoint, uint64_t deadline,
                                     struct addrinfo **found) {
    name_lookup *lookup = calloc(1, sizeof *lookup);
    if (lookup == NULL) {
        return sn_out_of_memory();
    }
    *lookup = (name_lookup){.endpoint = *endpoint, .running = SN_LATCH(true)};
    /* The thread must not take the program's signals. */
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_lookup, lookup);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        free(lookup);
        return sn_fail(SEEN_ERR_MEMORY, "cannot start a thread to look up the host name");
    }
    bool answered = sn_latch_take(&lookup->running, (uint32_t)sn_ms_until(deadline));
    (void)(answered ? pthread_join(thread, NULL) : pthread_detach(thread));
    seen_status status = SEEN_OK;
    if (!answered) {
        status = sn_fail(SEEN_ERR_UNAVAILABLE, "timed out looking up the host name");
    } else if (lookup->error != 0) {
        status = sn_fail(lookup->error == EAI_MEMORY ? SEEN_ERR_MEMORY : SEEN_ERR_UNAVAILABLE,
                         "cannot look up the host name: %s", gai_strerror(lookup->error));
    } else {
        *found = lookup->found;
        lookup->found = NULL;
    }
    leave_lookup(lookup);
    return status;
}

/* Gives the endpoint's addresses, for freeaddrinfo. A numeric host needs no thread. */
static seen_status resolve(const sn_endpoint *endpoint, uint64_t deadline,
                           struct addrinfo **found) {
    return call_getaddrinfo(endpoint, AI_NUMERICHOST, found) == 0
               ? SEEN_OK
               : resolve_in_thread(endpoint, deadline, found);
}

/* ---- Opening and closing ---- */

static void tune_tcp(int fd) {
    /* Keep-alives stop a NAT from forgetting an idle connection, and find a peer that vanished. */
    static const int settings[][3] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                                      {SOL_SOCKET, SO_KEEPALIVE, 1},
                                      {IPPROTO_TCP, TCP_KEEPIDLE, 30},
                                      {IPPROTO_TCP, TCP_KEEPINTVL, 10},
                                      {IPPROTO_TCP, TCP_KEEPCNT, 3}};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        (void)setsockopt(fd, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
    }
}

static seen_status connect_to(const struct sockaddr *peer, socklen_t size, uint64_t deadline,
                              int *fd) {
    *fd = socket(peer->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0) {
        return sn_fail_errno(errno, "open", "a socket");
    }
    int error = connect(*fd, peer, size) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
        socklen_t length = sizeof error;
        if (wait_for_socket(*fd, POLLOUT, deadline) != SEEN_OK ||
            getsockopt(*fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0) {
            error = ETIMEDOUT;
        }
    }
    if (error != 0) {
        (void)close(*fd);
        *fd = -1;
        errno = error;
        return sn_fail(error == EACCES ? SEEN_ERR_DENIED : SEEN_ERR_UNAVAILABLE,
                       "cannot connect: %m");
    }
    if (peer->sa_family != AF_UNIX) {
        tune_tcp(*fd);
    }
    return SEEN_OK;
}

static seen_status connect_unix(const char *path, uint64_t deadline, int *fd) {
    struct sockaddr_un peer = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof peer.sun_path) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the socket's path is too long");
    }
    memcpy(peer.sun_path, path, strlen(path) + 1);
    return connect_to((struct sockaddr *)&peer, sizeof peer, deadline, fd);
}

/* Gives a connected, non-blocking socket. It tries each of the host's addresses in turn. */
static seen_status connect_socket(const sn_endpoint *endpoint, uint64_t deadline, int *fd) {
    if (endpoint->port == 0) {
        return connect_unix(endpoint->host, deadline, fd);
    }
    struct addrinfo *found = NULL;
    SN_TRY(resolve(endpoint, deadline, &found));
    seen_status status = SEEN_ERR_UNAVAILABLE;
    for (struct addrinfo *peer = found; peer != NULL && status != SEEN_OK; peer = peer->ai_next) {
        /* An address that is silent must leave half of the time for the next address. */
        uint64_t spare = peer->ai_next != NULL ? (uint64_t)sn_ms_until(deadline) / 2 : 0;
        status = connect_to(peer->ai_addr, peer->ai_addrlen, deadline - spare, fd);
    }
    freeaddrinfo(found);
    return status;
}

static seen_status start_tls(sn_connection *connection, const sn_tls *tls, uint64_t deadline) {
    const char *host = connection->endpoint.host;
    SN_TRY(sn_tls_session_new(tls, &connection->fd, host, &connection->tls));
    for (;;) {
        short events;
        SN_TRY(sn_tls_handshake(tls, connection->tls, host, &events));
        if (events == 0) {
            return SEEN_OK;
        }
        if (wait_for_socket(connection->fd, events, deadline) != SEEN_OK) {
            return sn_fail(SEEN_ERR_UNAVAILABLE,
                           "timed out in the TLS handshake: is it a TLS port?");
        }
    }
}

seen_status sn_connection_open(const sn_endpoint *endpoint, const sn_tls *tls, uint64_t deadline,
                               sn_connection **connection) {
    sn_connection *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->endpoint = *endpoint;
    fresh->fd = -1;
    seen_status status = connect_socket(endpoint, deadline, &fresh->fd);
    if (status == SEEN_OK && tls != NULL) {
        status = start_tls(fresh, tls, deadline);
    }
    if (status != SEEN_OK) {
        sn_connection_close(fresh);
        return status;
    }
    *connection = fresh;
    return SEEN_OK;
}

void sn_connection_close(sn_connection *connection) {
    sn_tls_session_free(connection->tls);
    if (connection->fd >= 0) {
        (void)close(connection->fd);
    }
    sn_writer_free(&connection->out);
    free(connection->in);
    free(connection->parser.replies);
    free(connection);
}

/* ---- Sending and receiving ---- */

/* Interprets the result of send or recv. `moved` is 0 if the socket would block. */
static seen_status socket_result(ssize_t result, size_t *moved) {
    *moved = result > 0 ? (size_t)result : 0;
    if (result == 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the connection was closed");
    }
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the connection was lost: %m");
    }
    return SEEN_OK;
}

seen_status sn_connection_send(sn_connection *connection) {
    if (connection->out.failed) {
        return sn_out_of_memory();
    }
    size_t moved = 1;
    while (moved > 0 && sn_connection_unsent(connection) > 0) {
        const char *bytes = connection->out.bytes + connection->out_sent;
        size_t size = sn_connection_unsent(connection);
        SN_TRY(connection->tls != NULL
                   ? sn_tls_send(connection->tls, bytes, size, &moved)
                   : socket_result(send(connection->fd, bytes, size, MSG_NOSIGNAL), &moved));
        connection->out_sent += moved;
        connection->total_sent += moved;
    }
    if (sn_connection_unsent(connection) == 0) {
        connection->out.size = connection->out_sent = 0;
    }
    return SEEN_OK;
}

/* Makes room for the next read, and for the whole of a long string whose size the parser knows. If
 * need be, it moves the unparsed bytes to the front of the buffer, and then grows the buffer. */
static seen_status make_room_for_input(sn_connection *connection) {
    size_t held = connection->in_end - connection->in_start;
    size_t wanted = connection->parser.awaited > 0 ? connection->parser.wanted : 0;
    size_t needed = sn_max(held, wanted) + READ_SIZE / 4;
    if (held == 0 || connection->in_start + needed > connection->in_capacity) {
        if (held > 0) {
            memmove(connection->in, connection->in + connection->in_start, held);
        }
        connection->in_start = 0;
        connection->in_end = held;
    }
    if (needed > connection->in_capacity) {
        size_t capacity = needed + READ_SIZE;
        char *in = realloc(connection->in, capacity);
        if (in == NULL) {
            return sn_out_of_memory();
        }
        connection->in = in;
        connection->in_capacity = capacity;
    }
    return SEEN_OK;
}

seen_status sn_connection_receive(sn_connection *connection) {
    SN_TRY(make_room_for_input(connection));
    char *bytes = connection->in + connection->in_end;
    size_t size = connection->in_capacity - connection->in_end;
    size_t moved;
    SN_TRY(connection->tls != NULL ? sn_tls_receive(connection->tls, bytes, size, &moved)
                                   : socket_result(recv(connection->fd, bytes, size, 0), &moved));
    connection->in_end += moved;
    return SEEN_OK;
}

bool sn_connection_has_tls_input(const sn_connection *connection) {
    return connection->tls != NULL && sn_tls_pending(connection->tls);
}

seen_status sn_connection_take_replies(sn_connection *connection, size_t count,
                                       sn_reply **replies) {
    sn_parser *parser = &connection->parser;
    *replies = NULL;
    if (connection->in_start == connection->in_end) {
        return SEEN_OK;
    }
    if (parser->awaited == 0) {
        sn_parser_start(parser, count);
    }
    SN_TRY(sn_parser_feed(parser, connection->in + connection->in_start,
                          connection->in_end - connection->in_start));
    if (parser->awaited == 0) {
        connection->in_start += parser->consumed;
        *replies = parser->replies;
    }
    return SEEN_OK;
}

seen_status sn_connection_call(sn_connection *connection, uint64_t deadline, sn_reply **reply,
                               const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sn_write_list(&connection->out, format, arguments);
    va_end(arguments);
    for (*reply = NULL; *reply == NULL;) {
        /* Read even if sending fails: a server that hangs up may have said why, as it does for a
         * refused certificate. */
        sn_failure send_failure = {0};
        sn_failure_keep(&send_failure, sn_connection_send(connection));
        if (send_failure.status == SEEN_OK && !sn_connection_has_tls_input(connection)) {
            SN_TRY(wait_for_socket(connection->fd, sn_connection_events(connection), deadline));
        }
        SN_TRY(sn_connection_receive(connection));
        SN_TRY(sn_connection_take_replies(connection, 1, reply));
        if (*reply == NULL) {
            SN_TRY(sn_failure_restore(&send_failure));
            if (sn_ms_until(deadline) == 0) {
                return sn_fail(SEEN_ERR_UNAVAILABLE, "timed out");
            }
        }
    }
    return SEEN_OK;
}

/* ---- Idle connections ---- */

bool sn_connection_is_usable(const sn_connection *connection) {
    struct pollfd watch = {.fd = connection->fd, .events = POLLIN};
    return connection->in_start == connection->in_end &&
           (sn_steady_ns() < connection->trusted_until || poll(&watch, 1, 0) == 0);
}

void sn_connection_trim(sn_connection *connection) {
    if (connection->out.capacity > MAX_IDLE_BUFFER) {
        sn_writer_free(&connection->out);
    }
    if (connection->in_capacity > MAX_IDLE_BUFFER && connection->in_start == connection->in_end) {
        free(connection->in);
        connection->in = NULL;
        connection->in_start = connection->in_end = connection->in_capacity = 0;
    }
}

/* ---- Health probes ---- */

/* Starts to connect, and returns the socket at once. Only the look-up of a name waits. Returns -1
 * on failure, and also for a name with several addresses, since the first may be the wrong one. */
static int start_connecting(const sn_endpoint *endpoint, uint64_t deadline) {
    int fd = -1;
    if (endpoint->port == 0) {
        (void)connect_unix(endpoint->host, deadline, &fd);
        return fd;
    }
    struct addrinfo *peer = NULL;
    if (resolve(endpoint, deadline, &peer) != SEEN_OK || peer == NULL) {
        return -1;
    }
    if (peer->ai_next == NULL) {
        fd = socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    }
    if (fd >= 0 && connect(fd, peer->ai_addr, peer->ai_addrlen) != 0 && errno != EINPROGRESS) {
        (void)close(fd);
        fd = -1;
    }
    freeaddrinfo(peer);
    return fd;
}

/* Sends the PING once the socket has connected, and then waits for any answer. */
static sn_probe_outcome ping_and_listen(sn_health_probe *probe, uint64_t deadline) {
    static const char ping[] = "*1\r\n$4\r\nPING\r\n";
    if (!probe->is_sent) {
        if (wait_for_socket(probe->fd, POLLOUT, deadline) != SEEN_OK) {
            return SN_PROBE_SILENT;
        }
        if (send(probe->fd, ping, sizeof ping - 1, MSG_NOSIGNAL) < 0) {
            probe->expires_at = 0;
            /* Any other error, such as "no route to host", may have taken seconds to come. It
             * counts as silence, so that no caller goes on to wait for a real connection. */
            return errno == ECONNREFUSED || errno == EPIPE || errno == ECONNRESET ? SN_PROBE_FAILED
                                                                                  : SN_PROBE_SILENT;
        }
        probe->is_sent = true;
        probe->expires_at = sn_steady_ms() + PROBE_LIFE_MS;
    }
    char reply[256];
    if (wait_for_socket(probe->fd, POLLIN, deadline) != SEEN_OK) {
        return SN_PROBE_SILENT;
    }
    return recv(probe->fd, reply, sizeof reply, 0) >= 0 || errno == ECONNRESET ? SN_PROBE_ANSWERED
                                                                               : SN_PROBE_FAILED;
}

sn_probe_outcome sn_health_probe_advance(sn_health_probe *probe, const sn_endpoint *endpoint,
                                         uint32_t lookup_ms, uint64_t deadline) {
    sn_probe_outcome outcome = probe->is_open ? ping_and_listen(probe, deadline) : SN_PROBE_SILENT;
    if (outcome == SN_PROBE_SILENT && (!probe->is_open || sn_steady_ms() >= probe->expires_at)) {
        sn_health_probe_close(probe);
        uint64_t now = sn_steady_ms();
        int fd = start_connecting(endpoint, now + lookup_ms);
        *probe = (sn_health_probe){.is_open = fd >= 0, .fd = fd, .expires_at = now + PROBE_LIFE_MS};
        outcome = probe->is_open ? ping_and_listen(probe, deadline) : SN_PROBE_FAILED;
    }
    if (outcome != SN_PROBE_SILENT) {
        sn_health_probe_close(probe);
    }
    return outcome;
}

void sn_health_probe_close(sn_health_probe *probe) {
    if (probe->is_open) {
        (void)close(probe->fd);
        probe->is_open = false;
    }
}
