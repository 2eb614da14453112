#include "client/link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/socket.h"
#include "core/bytes.h"
#include "util/error.h"

enum {
    READ_SIZE = 64 << 10,
    IDLE_BUFFER = 1 << 20
};

void sn_link_close(sn_link *link) {
    sn_tls_end(link->tls);
    if (link->fd >= 0) {
        (void)close(link->fd);
    }
    sn_writer_free(&link->out);
    free(link->in);
    free(link->parser.replies);
    free(link);
}

seen_status sn_link_open(const sn_endpoint *endpoint, const sn_tls *tls, uint64_t deadline,
                         sn_link **link) {
    sn_link *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->endpoint = *endpoint;
    fresh->fd = -1;
    seen_status status = sn_socket_connect(endpoint, deadline, &fresh->fd);
    if (status == SEEN_OK && tls != NULL) {
        status = sn_tls_start(tls, &fresh->fd, endpoint->host, deadline, &fresh->tls);
    }
    if (status != SEEN_OK) {
        sn_link_close(fresh);
        return status;
    }
    *link = fresh;
    return SEEN_OK;
}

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

seen_status sn_link_send(sn_link *link) {
    if (link->out.failed) {
        return sn_out_of_memory();
    }
    size_t moved = 1;
    while (moved > 0 && sn_link_unsent(link) > 0) {
        const char *bytes = link->out.bytes + link->out_sent;
        size_t size = sn_link_unsent(link);
        SN_TRY(link->tls != NULL
                   ? sn_tls_send(link->tls, bytes, size, &moved)
                   : socket_result(send(link->fd, bytes, size, MSG_NOSIGNAL), &moved));
        link->out_sent += moved;
        link->total_sent += moved;
    }
    if (sn_link_unsent(link) == 0) {
        link->out.size = link->out_sent = 0;
    }
    return SEEN_OK;
}

static seen_status make_room(sn_link *link) {
    size_t held = link->in_end - link->in_start;
    size_t wanted = link->parser.awaited > 0 ? link->parser.wanted : 0;
    size_t needed = sn_max(held, wanted) + READ_SIZE / 4;
    if (held == 0 || link->in_start + needed > link->in_capacity) {
        if (held > 0) {
            memmove(link->in, link->in + link->in_start, held);
        }
        link->in_start = 0;
        link->in_end = held;
    }
    if (needed > link->in_capacity) {
        size_t capacity = needed + READ_SIZE;
        char *in = realloc(link->in, capacity);
        if (in == NULL) {
            return sn_out_of_memory();
        }
        link->in = in;
        link->in_capacity = capacity;
    }
    return SEEN_OK;
}

seen_status sn_link_receive(sn_link *link) {
    SN_TRY(make_room(link));
    char *bytes = link->in + link->in_end;
    size_t size = link->in_capacity - link->in_end;
    size_t moved;
    SN_TRY(link->tls != NULL ? sn_tls_receive(link->tls, bytes, size, &moved)
                             : socket_result(recv(link->fd, bytes, size, 0), &moved));
    link->in_end += moved;
    return SEEN_OK;
}

bool sn_link_pending(const sn_link *link) {
    return link->tls != NULL && sn_tls_pending(link->tls);
}

seen_status sn_link_replies(sn_link *link, size_t count, sn_reply **replies) {
    sn_parser *parser = &link->parser;
    *replies = NULL;
    if (link->in_start == link->in_end) {
        return SEEN_OK;
    }
    if (parser->awaited == 0) {
        sn_parser_start(parser, count);
    }
    SN_TRY(sn_parser_feed(parser, link->in + link->in_start, link->in_end - link->in_start));
    if (parser->awaited == 0) {
        link->in_start += parser->consumed;
        *replies = parser->replies;
    }
    return SEEN_OK;
}

seen_status sn_link_call(sn_link *link, uint64_t deadline, sn_reply **reply, const char *format,
                         ...) {
    va_list arguments;
    va_start(arguments, format);
    sn_write_list(&link->out, format, arguments);
    va_end(arguments);
    for (*reply = NULL; *reply == NULL;) {
        /* A server that hangs up may have said why, as with a refused certificate. */
        sn_failure unsent = {0};
        sn_failure_keep(&unsent, sn_link_send(link));
        if (unsent.status == SEEN_OK && !sn_link_pending(link)) {
            SN_TRY(sn_socket_wait(link->fd, sn_link_unsent(link) > 0 ? POLLIN | POLLOUT : POLLIN,
                                  deadline));
        }
        SN_TRY(sn_link_receive(link));
        SN_TRY(sn_link_replies(link, 1, reply));
        if (*reply == NULL) {
            SN_TRY(sn_failure_restore(&unsent));
            if (sn_ms_until(deadline) == 0) {
                return sn_fail(SEEN_ERR_UNAVAILABLE, "timed out");
            }
        }
    }
    return SEEN_OK;
}

bool sn_link_usable(const sn_link *link) {
    struct pollfd watch = {.fd = link->fd, .events = POLLIN};
    return link->in_start == link->in_end && poll(&watch, 1, 0) == 0;
}

void sn_link_trim(sn_link *link) {
    if (link->out.capacity > IDLE_BUFFER) {
        sn_writer_free(&link->out);
    }
    if (link->in_capacity > IDLE_BUFFER && link->in_start == link->in_end) {
        free(link->in);
        link->in = NULL;
        link->in_start = link->in_end = link->in_capacity = 0;
    }
}
