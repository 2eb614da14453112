/* This file turns the addresses on the command line into listening sockets. */
#include "network/listeners.h"

#include <errno.h>
#include <libgen.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    CLIENT_BACKLOG = 4096
};

/* ---- TCP ports ---- */

static bool is_port(const char *text) {
    return *text != '\0' && text[strspn(text, "0123456789")] == '\0' &&
           strtoul(text, NULL, 10) <= 65535;
}

const char *endpoint_resolve(const char *text, struct sockaddr_storage *address) {
    memset(address, 0, sizeof *address);
    const char *colon = strrchr(text, ':');
    if (colon == NULL || colon == text || colon - text >= NI_MAXHOST || !is_port(colon + 1)) {
        return "expected HOST:PORT, such as 127.0.0.1:6390 or [::1]:6390";
    }
    const char *host_start = text;
    const char *host_end = colon;
    if (host_start[0] == '[' && host_end[-1] == ']') {
        host_start++;
        host_end--;
    }
    char host[NI_MAXHOST];
    (void)snprintf(host, sizeof host, "%.*s", (int)(host_end - host_start), host_start);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int error = getaddrinfo(host, colon + 1, &hints, &found);
    if (error != 0) {
        return gai_strerror(error);
    }
    /* IPv4 is preferred: given "localhost", every client tries 127.0.0.1, and only some try ::1. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next != NULL) {
        chosen = chosen->ai_next;
    }
    memcpy(address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return NULL;
}

endpoint_text endpoint_format(const struct sockaddr_storage *address) {
    char host[64] = "";
    char port[8] = "";
    (void)getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                      sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    endpoint_text formatted;
    (void)snprintf(formatted.text, sizeof formatted.text,
                   address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return formatted;
}

static bool is_loopback(const struct sockaddr_storage *address) {
    if (address->ss_family == AF_INET6) {
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    }
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

int listen_on_port(uv_tcp_t *port, struct sockaddr_storage *address, int backlog,
                   uv_connection_cb on_connection) {
    int size = sizeof *address;
    int error = uv_tcp_bind(port, (struct sockaddr *)address, 0);
    if (error == 0) {
        error = uv_listen((uv_stream_t *)port, backlog, on_connection);
    }
    if (error == 0) {
        error = uv_tcp_getsockname(port, (struct sockaddr *)address, &size);
    }
    return error;
}

/* ---- Unix sockets ---- */

/* A server that was killed leaves its socket's file behind. This removes the file if it is a socket
 * on which nothing listens. */
static void remove_if_stale(const struct sockaddr_un *address) {
    struct stat file;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0) {
        return;
    }
    if (lstat(address->sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
        connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
        errno == ECONNREFUSED) {
        unlink(address->sun_path);
    }
    close(probe);
}

/* Returns 0 or a libuv error. */
static int listen_on_socket(uv_pipe_t *pipe, const char *path, uv_connection_cb on_connection) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        return UV_ENAMETOOLONG;
    }
    memcpy(address.sun_path, path, strlen(path));
    remove_if_stale(&address);
    int error = uv_pipe_bind(pipe, path);
    /* libuv reports a missing folder as "permission denied", to match Windows. */
    if (error == UV_EACCES && access(dirname(address.sun_path), F_OK) != 0) {
        return UV_ENOENT;
    }
    return error != 0 ? error : uv_listen((uv_stream_t *)pipe, CLIENT_BACKLOG, on_connection);
}

/* ---- The listeners for clients ---- */

/* Resolves --listen, and refuses an address beyond loopback unless clients need a password. Returns
 * false, having logged the cause, if the address will not do. */
static bool resolve_listen_address(const serve_config *config, struct sockaddr_storage *address) {
    const char *problem = endpoint_resolve(config->listen, address);
    if (problem == NULL && config->password == NULL && !is_loopback(address)) {
        problem = "other hosts could connect, so give clients a password with --auth-file";
    }
    if (problem != NULL) {
        config->log("bad --listen '%s': %s", config->listen, problem);
    }
    return problem == NULL;
}

static seen_status log_listen_error(const serve_config *config, const char *where, int error) {
    config->log("cannot listen on %s: %s", where, uv_strerror(error));
    return SEEN_ERR_IO;
}

seen_status listeners_start(listeners *self, const serve_config *config, uv_loop_t *loop,
                            uv_connection_cb on_connection) {
    struct sockaddr_storage address = {0};
    if (config->listen != NULL && !resolve_listen_address(config, &address)) {
        return SEEN_ERR_ARGUMENT;
    }
    (void)uv_tcp_init(loop, &self->port);
    (void)uv_pipe_init(loop, &self->socket, 0);
    if (config->socket != NULL) {
        int error = listen_on_socket(&self->socket, config->socket, on_connection);
        if (error != 0) {
            return log_listen_error(config, config->socket, error);
        }
    }
    if (config->listen != NULL) {
        int error = listen_on_port(&self->port, &address, CLIENT_BACKLOG, on_connection);
        if (error != 0) {
            return log_listen_error(config, config->listen, error);
        }
        config->log("listening on %s", endpoint_format(&address).text);
    }
    if (config->socket != NULL) { /* logged last, since only now can nothing more fail */
        config->log("listening on %s", config->socket);
    }
    return SEEN_OK;
}

void listeners_close(listeners *self) {
    uv_close((uv_handle_t *)&self->port, NULL);
    uv_close((uv_handle_t *)&self->socket, NULL);
}
