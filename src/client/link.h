/* One connection, with its buffers. One thread uses it at a time. */
#ifndef SEEN_CLIENT_LINK_H
#define SEEN_CLIENT_LINK_H

#include "client/client.h"
#include "client/tls.h"

typedef struct sn_link {
    struct sn_link *next; /* in the pool */
    sn_endpoint endpoint;
    uint16_t node;
    sn_epoch opened_in;
    int fd;
    sn_tls_session *tls;

    sn_writer out;
    size_t out_sent;
    uint64_t total_sent;
    uint64_t unpaced; /* bytes sent for replication since replicas were last awaited */

    char *in;
    size_t in_start;
    size_t in_end;
    size_t in_capacity;
    sn_parser parser;
} sn_link;

/* `tls` may be NULL. */
seen_status sn_link_open(const sn_endpoint *endpoint, const sn_tls *tls, uint64_t deadline,
                         sn_link **link);
void sn_link_close(sn_link *link);

static inline size_t sn_link_unsent(const sn_link *link) {
    return link->out.size - link->out_sent;
}

/* Both move what they can without waiting. */
seen_status sn_link_send(sn_link *link);
seen_status sn_link_receive(sn_link *link);
/* Whether there is more to receive than poll can see. */
bool sn_link_pending(const sn_link *link);

/* The next `count` replies, or NULL until all have come. They last until the next receive. */
seen_status sn_link_replies(sn_link *link, size_t count, sn_reply **replies);

/* Sends one command, as for sn_write, and waits for its reply. */
seen_status sn_link_call(sn_link *link, uint64_t deadline, sn_reply **reply, const char *format,
                         ...);

/* Whether an idle link is still open, with nothing unasked-for on it. */
bool sn_link_usable(const sn_link *link);
/* Frees buffers that a large transfer left. */
void sn_link_trim(sn_link *link);

#endif
