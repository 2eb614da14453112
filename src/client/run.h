/* Inside the client: one run of exchanges. It goes in rounds, and in each a channel carries the
 * exchanges for one server. Exchanges that are redirected or fail in passing wait for the next
 * round. */
#ifndef SEEN_CLIENT_RUN_H
#define SEEN_CLIENT_RUN_H

#include "client/topology.h"
#include "util/error.h"

typedef struct sn_run {
    sn_client *client;
    uint32_t timeout_ms;
    uint64_t deadline; /* moves on whenever an exchange is done */
    bool is_needed;    /* so it waits for a server that is failing too */
    bool first_round;
    bool put_off;    /* a server has answered with a passing error since the links were opened */
    uint32_t window; /* the most weight under way on one connection */
    bool skipped;    /* some exchanges were dropped, as their server is down */
    uint16_t skipped_node;
    sn_exchanges retries;
    sn_failure fatal;   /* once set, nothing more is sent */
    sn_failure setback; /* why this round left exchanges to retry, other than redirects */
} sn_run;

typedef struct sn_channel {
    sn_run *run;
    sn_link *link; /* NULL once it has failed */
    uint64_t deadline;
    sn_exchanges queued;
    sn_exchanges sent;
    sn_exchanges unconfirmed; /* answered, but not yet known to be on replicas */
    uint64_t weight;          /* of the sent exchanges */
    uint16_t node;
    bool spoiled;   /* the link must not be used after this round */
    bool owes_wait; /* a durable exchange was sent since the last WAIT */
    uint8_t replicas;
    uint32_t wanted; /* the replicas that the WAIT under way must count */
    bool waiting;    /* a WAIT follows the sent exchanges */
} sn_channel;

static inline sn_exchange *sn_exchanges_pop(sn_exchanges *exchanges) {
    sn_exchange *exchange = exchanges->first;
    if (exchange != NULL) {
        exchanges->first = exchange->next;
    }
    return exchange;
}

/* Encodes and sends what it can. */
void sn_channel_send(sn_channel *channel);
/* Receives and decodes what it can. */
void sn_channel_receive(sn_channel *channel);
bool sn_channel_busy(const sn_channel *channel);
/* Gives up the link, for the reason in the last error. */
void sn_channel_fail(sn_channel *channel, seen_status status);
void sn_channel_finish(sn_channel *channel);

#endif
