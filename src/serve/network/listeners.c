#include "network/listeners.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "network/endpoint.h"

enum {
    BACKLOG = 4096
};

static seen_status choose_address(const serve_config *config, struct sockaddr_storage *address) {
    const char *problem = endpoint_resolve(config->listen, address);
    if (problem == NULL && config->password == NULL && !endpoint_is_loopback(address)) {
        problem = "other hosts could connect, so give clients a password with --auth-file";
    }
    if (problem != NULL) {
        config->log("bad --listen '%s': %s", config->listen, problem);
    }
    return problem == NULL ? SEEN_OK : SEEN_ERR_ARGUMENT;
}

static int listen_on_port(uv_tcp_t *port, struct sockaddr_storage *address,
                          uv_connection_cb on_connection) {
    int size = sizeof *address;
    int error = uv_tcp_bind(port, (struct sockaddr *)address, 0);
    error = error != 0 ? error : uv_listen((uv_stream_t *)port, BACKLOG, on_connection);
    return error != 0 ? error : uv_tcp_getsockname(port, (struct sockaddr *)address, &size);
}

/* A server that was killed leaves its socket's file behind. */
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

static int listen_on_socket(uv_pipe_t *pipe, const char *path, uv_connection_cb on_connection) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        return UV_ENAMETOOLONG;
    }
    memcpy(address.sun_path, path, strlen(path));
    remove_if_stale(&address);
    int error = uv_pipe_bind(pipe, path);
    if (error == UV_EACCES && access(dirname(address.sun_path), F_OK) != 0) {
        return UV_ENOENT; /* which libuv words as Windows does */
    }
    return error != 0 ? error : uv_listen((uv_stream_t *)pipe, BACKLOG, on_connection);
}

static seen_status fail(const serve_config *config, const char *where, int error) {
    config->log("cannot listen on %s: %s", where, uv_strerror(error));
    return SEEN_ERR_IO;
}

seen_status listeners_start(listeners *self, const serve_config *config, uv_loop_t *loop,
                            uv_connection_cb on_connection) {
    struct sockaddr_storage address = {0};
    if (config->listen != NULL && choose_address(config, &address) != SEEN_OK) {
        return SEEN_ERR_ARGUMENT;
    }
    (void)uv_tcp_init(loop, &self->port);
    (void)uv_pipe_init(loop, &self->socket, 0);
    int error = 0;
    if (config->socket != NULL &&
        (error = listen_on_socket(&self->socket, config->socket, on_connection)) != 0) {
        return fail(config, config->socket, error);
    }
    if (config->listen != NULL) {
        if ((error = listen_on_port(&self->port, &address, on_connection)) != 0) {
            return fail(config, config->listen, error);
        }
        char text[ENDPOINT_SIZE];
        endpoint_format(&address, text);
        config->log("listening on %s", text);
    }
    if (config->socket != NULL) {
        config->log("listening on %s", config->socket);
    }
    return SEEN_OK;
}

void listeners_close(listeners *self) {
    uv_close((uv_handle_t *)&self->port, NULL);
    uv_close((uv_handle_t *)&self->socket, NULL);
}
