/* One connection to a server: a non-blocking socket, perhaps with TLS, and a buffer for each
 * direction. One thread uses a connection at a time. Every deadline is a time by sn_steady_ms. */
#ifndef SEEN_CLIENT_CONNECTION_H
#define SEEN_CLIENT_CONNECTION_H

#include <poll.h>

#include "client/client.h"
#include "client/tls.h"

/* The milliseconds that are left, as poll takes them. It is 0 once the deadline has passed. */
int sn_ms_until(uint64_t deadline);

typedef struct sn_connection {
    sn_endpoint endpoint;
    int fd;
    sn_tls_session *tls; /* NULL without TLS */

    sn_writer out;       /* commands are written here */
    size_t out_sent;     /* the bytes at the start of `out` that have been sent */
    uint64_t total_sent; /* the bytes sent since the connection was opened */

    char *in; /* the bytes from `in_start` to `in_end` are received, but not yet taken as replies */
    size_t in_start;
    size_t in_end;
    size_t in_capacity;
    sn_parser parser;

    /* These are for pool.c and pipeline.c. */
    struct sn_connection *next; /* in the node's list of idle connections */
    uint16_t node;
    sn_epoch opened_in;
    uint64_t trusted_until; /* by sn_steady_ns; until then it is taken to be open, unchecked */
    uint64_t unpaced_bytes; /* what large writes have sent to replicas since the last WAIT */
} sn_connection;

/* `tls` may be NULL. */
seen_status sn_connection_open(const sn_endpoint *endpoint, const sn_tls *tls, uint64_t deadline,
                               sn_connection **connection);
void sn_connection_close(sn_connection *connection);

/* ---- Sending and receiving ---- */

static inline size_t sn_connection_unsent(const sn_connection *connection) {
    return connection->out.size - connection->out_sent;
}

/* The events to poll for while a reply is awaited. */
static inline short sn_connection_events(const sn_connection *connection) {
    return sn_connection_unsent(connection) > 0 ? POLLIN | POLLOUT : POLLIN;
}

/* Whether TLS holds decrypted bytes, which can be received although poll does not see them. */
bool sn_connection_has_tls_input(const sn_connection *connection);

/* Each moves as many bytes as it can without waiting. */
seen_status sn_connection_send(sn_connection *connection);
seen_status sn_connection_receive(sn_connection *connection);

/* Gives the next `count` replies, or NULL until they have all been received. They are valid until
 * the next receive, or the next call of this function. */
seen_status sn_connection_take_replies(sn_connection *connection, size_t count, sn_reply **replies);

/* Sends one command, formatted as by sn_write, and waits for its reply. The reply is valid until
 * the connection is used again. */
seen_status sn_connection_call(sn_connection *connection, uint64_t deadline, sn_reply **reply,
                               const char *format, ...);

/* ---- Idle connections ---- */

/* Whether an idle connection is still open, and has received nothing unasked. */
bool sn_connection_is_usable(const sn_connection *connection);

/* Frees the buffers if a large transfer has made them large. */
void sn_connection_trim(sn_connection *connection);

/* ---- Health probes ---- */

/* A health probe is a bare socket, with no TLS and no login, that sends one PING. It stays open
 * from one call to the next, so that a slow answer is noticed without any call waiting long for it.
 * A zeroed probe is closed. */
typedef struct sn_health_probe {
    bool is_open;
    bool is_sent; /* the socket has connected, and the PING has been sent */
    int fd;
    uint64_t expires_at; /* when to start again with a new socket */
} sn_health_probe;

typedef enum sn_probe_outcome {
    SN_PROBE_SILENT,   /* so far; the probe stays open */
    SN_PROBE_ANSWERED, /* with any bytes, or by closing the socket, as a TLS port does */
    SN_PROBE_FAILED    /* the connection was refused, or the probe could not be made */
} sn_probe_outcome;

/* Opens the probe if it is closed or has expired, and waits for an answer until `deadline`. Looking
 * up the host's name may take `lookup_ms` besides. */
sn_probe_outcome sn_health_probe_advance(sn_health_probe *probe, const sn_endpoint *endpoint,
                                         uint32_t lookup_ms, uint64_t deadline);
void sn_health_probe_close(sn_health_probe *probe);

#endif
