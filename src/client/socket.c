#include "client/socket.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/latch.h"
#include "util/system.h"

sn_endpoint_name sn_name_endpoint(const sn_endpoint *endpoint) {
    sn_endpoint_name name;
    bool ipv6 = endpoint->port != 0 && strchr(endpoint->host, ':') != NULL;
    (void)snprintf(name.text, sizeof name.text, "%s%s%s%s%.0u", ipv6 ? "[" : "", endpoint->host,
                   ipv6 ? "]" : "", endpoint->port != 0 ? ":" : "", endpoint->port);
    return name;
}

int sn_ms_until(uint64_t deadline) {
    uint64_t now = sn_steady_ms();
    return now < deadline ? (int)sn_min(deadline - now, INT_MAX) : 0;
}

seen_status sn_socket_wait(int fd, short events, uint64_t deadline) {
    struct pollfd watch = {.fd = fd, .events = events};
    int ready;
    do {
        ready = poll(&watch, 1, sn_ms_until(deadline));
    } while (ready < 0 && errno == EINTR && sn_ms_until(deadline) > 0);
    return ready > 0 ? SEEN_OK : sn_fail(SEEN_ERR_UNAVAILABLE, "timed out");
}

/* getaddrinfo has no deadline, so it runs in a thread. Whoever leaves last frees this. */
typedef struct lookup {
    sn_endpoint endpoint;
    struct addrinfo *found;
    int error;
    sn_latch running;
    atomic_bool one_left;
} lookup;

static int resolve_now(const sn_endpoint *endpoint, int flags, struct addrinfo **found) {
    char port[8];
    (void)snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    return getaddrinfo(endpoint->host, port, &hints, found);
}

static void leave_lookup(lookup *self) {
    if (atomic_exchange(&self->one_left, true)) {
        if (self->found != NULL) {
            freeaddrinfo(self->found);
        }
        free(self);
    }
}

static void *run_lookup(void *argument) {
    lookup *self = argument;
    self->error = resolve_now(&self->endpoint, 0, &self->found);
    sn_latch_give(&self->running);
    leave_lookup(self);
    return NULL;
}

static seen_status resolve_name(const sn_endpoint *endpoint, uint64_t deadline,
                                struct addrinfo **found) {
    lookup *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return sn_out_of_memory();
    }
    *self = (lookup){.endpoint = *endpoint, .running = SN_LATCH(true)};
    /* The thread must not take the program's signals. */
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_lookup, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        free(self);
        return sn_fail(SEEN_ERR_MEMORY, "cannot start a thread to look up the host name");
    }
    bool answered = sn_latch_take(&self->running, (uint32_t)sn_ms_until(deadline));
    (void)(answered ? pthread_join(thread, NULL) : pthread_detach(thread));
    seen_status status = SEEN_OK;
    if (!answered) {
        status = sn_fail(SEEN_ERR_UNAVAILABLE, "timed out looking up the host name");
    } else if (self->error != 0) {
        status = sn_fail(self->error == EAI_MEMORY ? SEEN_ERR_MEMORY : SEEN_ERR_UNAVAILABLE,
                         "cannot look up the host name: %s", gai_strerror(self->error));
    } else {
        *found = self->found;
        self->found = NULL;
    }
    leave_lookup(self);
    return status;
}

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
        if (sn_socket_wait(*fd, POLLOUT, deadline) != SEEN_OK ||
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

static seen_status resolve(const sn_endpoint *endpoint, uint64_t deadline,
                           struct addrinfo **found) {
    return resolve_now(endpoint, AI_NUMERICHOST, found) == 0
               ? SEEN_OK
               : resolve_name(endpoint, deadline, found);
}

int sn_socket_start(const sn_endpoint *endpoint, uint64_t deadline) {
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

seen_status sn_socket_connect(const sn_endpoint *endpoint, uint64_t deadline, int *fd) {
    if (endpoint->port == 0) {
        return connect_unix(endpoint->host, deadline, fd);
    }
    struct addrinfo *found = NULL;
    SN_TRY(resolve(endpoint, deadline, &found));
    seen_status status = SEEN_ERR_UNAVAILABLE;
    for (struct addrinfo *peer = found; peer != NULL && status != SEEN_OK; peer = peer->ai_next) {
        /* A silent address must leave time for the next. */
        uint64_t spare = peer->ai_next != NULL ? (uint64_t)sn_ms_until(deadline) / 2 : 0;
        status = connect_to(peer->ai_addr, peer->ai_addrlen, deadline - spare, fd);
    }
    freeaddrinfo(found);
    return status;
}
