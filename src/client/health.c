/* A host that is silent takes a whole time-out to prove so. So the check whether it is back starts
 * with a probe: a connection that is opened and sent a PING, and then left for a later call to look
 * at. Only once the probe has had some answer does a call log in and wait for a proper one. */
#include "client/health.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/bytes.h"
#include "util/system.h"

enum {
    BRIEF_TIMEOUT_MS = 500,
    /* A server is checked at most so often, and for at most a fifth of the time. */
    MIN_REST_MS = 250,
    REST_FACTOR = 4,
    PROBE_WAIT_SHARE = 100, /* a probe is waited for during one part in so many of the time */
    PROBE_LIFE_MS = 2000    /* TCP repeats itself ever more rarely, so a new probe is quicker */
};

typedef enum probe_outcome {
    PROBE_SILENT,
    PROBE_ANSWERED, /* with any bytes, or by closing, as a TLS port does */
    PROBE_FAILED    /* it was refused, or could not be sent */
} probe_outcome;

uint32_t sn_brief_timeout(const sn_client *client) {
    return (uint32_t)sn_min(client->timeout_ms / 4 + 1, BRIEF_TIMEOUT_MS);
}

void sn_node_faltered(sn_client *client, uint16_t node) {
    if (sn_client_is_cluster(client) &&
        atomic_compare_exchange_strong(&client->health[node], &(uint8_t){SN_UP}, SN_FAILING)) {
        client->check_at[node] = sn_steady_ms();
    }
}

void sn_node_timed_out(sn_client *client, uint16_t node) {
    if (client->fail_fast) {
        client->check_at[node] = sn_steady_ms() + MIN_REST_MS;
        client->health[node] = SN_DOWN;
    }
}

static probe_outcome advance_probe(sn_health_probe *probe, uint64_t deadline) {
    static const char ping[] = "*1\r\n$4\r\nPING\r\n";
    if (!probe->is_sent) {
        if (sn_socket_wait(probe->fd, POLLOUT, deadline) != SEEN_OK) {
            return PROBE_SILENT;
        }
        if (send(probe->fd, ping, sizeof ping - 1, MSG_NOSIGNAL) < 0) {
            probe->expires_at = 0;
            /* Any other error, such as "no route to host", may have taken seconds to come. */
            return errno == ECONNREFUSED || errno == EPIPE || errno == ECONNRESET ? PROBE_FAILED
                                                                                  : PROBE_SILENT;
        }
        probe->is_sent = true;
        probe->expires_at = sn_steady_ms() + PROBE_LIFE_MS;
    }
    char reply[256];
    if (sn_socket_wait(probe->fd, POLLIN, deadline) != SEEN_OK) {
        return PROBE_SILENT;
    }
    return recv(probe->fd, reply, sizeof reply, 0) >= 0 || errno == ECONNRESET ? PROBE_ANSWERED
                                                                               : PROBE_FAILED;
}

/* The probe is taken out of the node while it is used, since another thread may close it there. */
static probe_outcome probe_node(sn_client *client, uint16_t node, uint64_t deadline) {
    pthread_mutex_lock(&client->mutex);
    sn_endpoint endpoint = client->nodes[node].endpoint;
    sn_health_probe probe = client->nodes[node].probe;
    client->nodes[node].probe.is_open = false;
    pthread_mutex_unlock(&client->mutex);

    probe_outcome outcome = probe.is_open ? advance_probe(&probe, deadline) : PROBE_SILENT;
    if (outcome == PROBE_SILENT && (!probe.is_open || sn_steady_ms() >= probe.expires_at)) {
        sn_health_probe_close(&probe);
        uint64_t now = sn_steady_ms();
        probe = (sn_health_probe){.fd = sn_socket_start(&endpoint, now + sn_brief_timeout(client)),
                                  .expires_at = now + PROBE_LIFE_MS};
        probe.is_open = probe.fd >= 0;
        outcome = probe.is_open ? advance_probe(&probe, deadline) : PROBE_FAILED;
    }
    if (outcome != PROBE_SILENT) {
        sn_health_probe_close(&probe);
    }

    pthread_mutex_lock(&client->mutex);
    sn_health_probe_close(&client->nodes[node].probe);
    client->nodes[node].probe = probe;
    pthread_mutex_unlock(&client->mutex);
    return outcome;
}

/* Any reply will do. A silent server must not be sent work, whose outcome would be unknown. */
static bool answers_within(sn_client *client, uint16_t node, uint32_t wait_ms) {
    uint64_t deadline = sn_steady_ms() + wait_ms;
    sn_link *link;
    sn_reply *reply;
    if (sn_node_borrow(client, node, deadline, &link) != SEEN_OK) {
        return false;
    }
    if (sn_link_call(link, deadline, &reply, "PING") != SEEN_OK) {
        sn_node_discard(client, link);
        return false;
    }
    sn_node_return(client, node, link);
    return true;
}

bool sn_node_is_worth_trying(sn_client *client, uint16_t node, bool needed) {
    uint8_t health = atomic_load_explicit(&client->health[node], memory_order_relaxed);
    if (health == SN_UP || (health == SN_FAILING && needed)) {
        return true;
    }
    uint64_t due = client->check_at[node];
    uint64_t now = sn_steady_ms();
    if (now < due ||
        !atomic_compare_exchange_strong(&client->check_at[node], &due, now + client->timeout_ms)) {
        return false;
    }
    /* A caller that comes seldom waits longer, so that its first call finds a server that is back.
     * A distant server that has answered the probe needs several round trips for the login. */
    uint32_t brief_ms = sn_brief_timeout(client);
    probe_outcome outcome = probe_node(
        client, node, now + sn_min(brief_ms, (now - due + MIN_REST_MS) / PROBE_WAIT_SHARE));
    bool answered =
        outcome != PROBE_SILENT &&
        answers_within(client, node,
                       outcome == PROBE_ANSWERED ? client->timeout_ms / 4 + 1 : brief_ms);
    uint64_t after = sn_steady_ms();
    client->check_at[node] = after + sn_max(MIN_REST_MS, REST_FACTOR * (after - now));
    client->suspect = true; /* another may have taken its place */
    if (answered) {
        /* One that is down stays so until it has done some work, since it may still be loading. */
        atomic_compare_exchange_strong(&client->health[node], &(uint8_t){SN_FAILING}, SN_UP);
    }
    return answered;
}

bool sn_client_is_failing(sn_client *client, uint16_t slot) {
    uint16_t node = sn_client_node_of(client, slot);
    if (!sn_node_is_worth_trying(client, node, false)) {
        return true;
    }
    /* Only work can end SN_DOWN, so this question must not use up the server's one try. */
    if (client->health[node] == SN_DOWN) {
        client->check_at[node] = sn_steady_ms();
    }
    return false;
}
