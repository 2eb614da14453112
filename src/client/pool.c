/* The client's nodes, a pool of connections to each, and each node's health.
 *
 * A run borrows one connection to a node, so a pool grows to the number of threads that use the
 * node at once. A connection is returned only when it has no reply outstanding, and is closed
 * otherwise.
 *
 * Health keeps a dead server from holding up the work for the other servers. A silent host takes a
 * whole time-out to prove silent, so a node that is not up is checked only now and then, and in two
 * steps. First comes a health probe (see connection.h), for which no call waits long. Only when the
 * probe has had some answer does a call log in and wait for a proper reply to PING. */
#include "client/pool.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_SHORT_TIMEOUT_MS = 500,
    /* The pause between two probes of a node is at least this long, and at least this many times as
     * long as the last probe took. */
    MIN_PROBE_PAUSE_MS = 250,
    PROBE_PAUSE_FACTOR = 4,
    /* A call waits for a health probe for a hundredth of the time since the last probe. */
    PROBE_WAIT_DIVISOR = 100
};

/* ---- The client ---- */

seen_status sn_client_new(const sn_address *address, const seen_options *options,
                          sn_client **client) {
    sn_client *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->address = address;
    fresh->epoch = 1;
    fresh->timeout_ms = options->timeout_ms;
    fresh->wait_replicas = (uint32_t)options->wait_replicas;
    fresh->fail_fast = options->flags & SEEN_FAIL_FAST;
    pthread_mutex_init(&fresh->mutex, NULL);
    fresh->nodes = calloc(address->endpoint_count, sizeof *fresh->nodes);
    seen_status status = fresh->nodes != NULL ? SEEN_OK : sn_out_of_memory();
    for (size_t i = 0; status == SEEN_OK && i < address->endpoint_count; i++) {
        fresh->nodes[fresh->node_count++].endpoint = address->endpoints[i];
    }
    if (status == SEEN_OK && address->tls) {
        status = sn_tls_new(address, &fresh->tls);
    }
    if (status != SEEN_OK) {
        sn_client_free(fresh);
        return status;
    }
    *client = fresh;
    return SEEN_OK;
}

/* Closes the node's idle connections and its health probe. */
static void disconnect_node(sn_client *client, sn_node *node) {
    sn_health_probe_close(&node->probe);
    while (node->idle != NULL) {
        sn_connection *connection = node->idle;
        node->idle = connection->next;
        sn_node_discard(client, connection);
    }
}

void sn_client_free(sn_client *client) {
    if (client == NULL) {
        return;
    }
    for (size_t node = 0; client->nodes != NULL && node < client->node_count; node++) {
        disconnect_node(client, &client->nodes[node]);
    }
    free(client->nodes);
    sn_tls_free(client->tls);
    pthread_mutex_destroy(&client->mutex);
    free(client);
}

uint16_t sn_client_node_of(const sn_client *client, uint16_t slot) {
    return atomic_load_explicit(&client->topology.masters[slot], memory_order_relaxed);
}

uint32_t sn_client_replicas(const sn_client *client, uint16_t node) {
    return client->topology.replicas[node];
}

bool sn_client_is_cluster(const sn_client *client) {
    sn_topology_kind kind = client->topology.kind;
    return kind == SN_KNOWN_CLUSTER || kind == SN_PARTLY_KNOWN_CLUSTER;
}

/* ---- Nodes ---- */

void sn_flag_masters(const sn_client *client, bool is_master[SN_MAX_NODES]) {
    memset(is_master, 0, SN_MAX_NODES * sizeof *is_master);
    /* Outside a Cluster all the slots have one master, so the first slot is enough. */
    for (int slot = 0; slot < (sn_client_is_cluster(client) ? SN_SLOTS : 1); slot++) {
        is_master[sn_client_node_of(client, (uint16_t)slot)] = true;
    }
}

static bool same_endpoint(const sn_endpoint *one, const sn_endpoint *other) {
    return one->port == other->port && strcmp(one->host, other->host) == 0;
}

/* Gives a number for a new node, with the mutex held. It reuses the number of a node that has left,
 * if there is one. A node that was named within the last two time-outs does not count as having
 * left, since an exchange on its way there may still hold its number. */
static seen_status make_room_for_node(sn_client *client, size_t *node) {
    bool is_master[SN_MAX_NODES];
    sn_flag_masters(client, is_master);
    for (*node = client->address->endpoint_count; *node < client->node_count; ++*node) {
        sn_node *former = &client->nodes[*node];
        if (!is_master[*node] &&
            sn_steady_ms() > former->named_at + 2 * (uint64_t)client->timeout_ms) {
            disconnect_node(client, former);
            client->health[*node] = SN_UP;
            return SEEN_OK;
        }
    }
    if (client->node_count == SN_MAX_NODES) {
        return sn_fail(SEEN_ERR_UNSUPPORTED, "the Cluster has more than %d masters", SN_MAX_NODES);
    }
    sn_node *nodes = realloc(client->nodes, (client->node_count + 1) * sizeof *nodes);
    if (nodes == NULL) {
        return sn_out_of_memory();
    }
    client->nodes = nodes;
    nodes[client->node_count++] = (sn_node){0};
    return SEEN_OK;
}

seen_status sn_node_find(sn_client *client, const sn_endpoint *endpoint, uint16_t *node) {
    pthread_mutex_lock(&client->mutex);
    size_t index = 0;
    while (index < client->node_count && !same_endpoint(&client->nodes[index].endpoint, endpoint)) {
        index++;
    }
    seen_status status = index < client->node_count ? SEEN_OK : make_room_for_node(client, &index);
    if (status == SEEN_OK) {
        client->nodes[index].endpoint = *endpoint;
        client->nodes[index].named_at = sn_steady_ms();
    }
    pthread_mutex_unlock(&client->mutex);
    *node = (uint16_t)index;
    return status;
}

void sn_disconnect_former_masters(sn_client *client) {
    bool is_master[SN_MAX_NODES];
    sn_flag_masters(client, is_master);
    pthread_mutex_lock(&client->mutex);
    for (size_t node = client->address->endpoint_count; node < client->node_count; node++) {
        if (!is_master[node]) {
            disconnect_node(client, &client->nodes[node]);
        }
    }
    pthread_mutex_unlock(&client->mutex);
}

static sn_endpoint_name name_endpoint(const sn_endpoint *endpoint) {
    sn_endpoint_name name;
    if (endpoint->port == 0) {
        (void)snprintf(name.text, sizeof name.text, "%s", endpoint->host);
    } else if (strchr(endpoint->host, ':') != NULL) {
        (void)snprintf(name.text, sizeof name.text, "[%s]:%u", endpoint->host, endpoint->port);
    } else {
        (void)snprintf(name.text, sizeof name.text, "%s:%u", endpoint->host, endpoint->port);
    }
    return name;
}

sn_endpoint_name sn_client_node_name(sn_client *client, uint16_t node) {
    pthread_mutex_lock(&client->mutex);
    sn_endpoint_name name = name_endpoint(&client->nodes[node].endpoint);
    pthread_mutex_unlock(&client->mutex);
    return name;
}

seen_status sn_name_server_in_error(const sn_endpoint *endpoint, seen_status status) {
    if (status == SEEN_OK) {
        return SEEN_OK;
    }
    return sn_fail(status, "%s: %s", name_endpoint(endpoint).text, seen_last_error());
}

/* ---- Opening a connection ---- */

/* Sends AUTH, if there are credentials. A failure never shows the server's own words, since they
 * may quote the password. */
static seen_status log_in(sn_connection *connection, const sn_credentials *login,
                          uint64_t deadline) {
    sn_reply *reply;
    if (login->user == NULL && login->password == NULL) {
        return SEEN_OK;
    }
    const char *password = login->password != NULL ? login->password : "";
    SN_TRY(
        login->user != NULL
            ? sn_connection_call(connection, deadline, &reply, "AUTH %s %s", login->user, password)
            : sn_connection_call(connection, deadline, &reply, "AUTH %s", password));
    if (reply->type != SN_ERROR) {
        return sn_reply_expect(reply, SN_STATUS);
    }
    if (sn_reply_is_transient(reply)) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "Redis is busy, or has its maximum number of clients");
    }
    if (sn_reply_is_error(reply, "DENIED")) {
        return sn_fail(SEEN_ERR_DENIED, "Redis is in protected mode");
    }
    if (strstr(reply->text, "without any password") != NULL) {
        return sn_fail(SEEN_ERR_DENIED, "a password was given, but Redis has none");
    }
    return sn_fail(SEEN_ERR_DENIED, "Redis refused the %spassword",
                   login->user != NULL ? "user name or " : "");
}

static seen_status select_database(sn_connection *connection, uint32_t database,
                                   uint64_t deadline) {
    sn_reply *reply;
    if (database == 0) {
        return SEEN_OK;
    }
    SN_TRY(sn_connection_call(connection, deadline, &reply, "SELECT %u", (uint64_t)database));
    if (sn_reply_is_error(reply, "ERR") && !sn_reply_is_transient(reply)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot use database %u: %.200s", database, reply->text);
    }
    return sn_reply_expect(reply, SN_STATUS);
}

/* Checks that the node which Sentinel named is a master. If an ACL forbids ROLE, Sentinel is
 * believed, and a replica would still refuse writes. */
static seen_status confirm_master(sn_connection *connection, uint64_t deadline) {
    sn_reply *role;
    SN_TRY(sn_connection_call(connection, deadline, &role, "ROLE"));
    if (role->type == SN_ARRAY && role->size > 0 && role[1].type == SN_STRING &&
        strcmp(role[1].text, "master") != 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "Sentinel names it, but it is not the master");
    }
    return SEEN_OK;
}

/* Sends the commands that a new connection needs before any exchange. */
static seen_status handshake(const sn_client *client, sn_connection *connection,
                             uint64_t deadline) {
    const sn_address *address = client->address;
    bool uses_sentinel = address->sentinel_master != NULL;
    bool is_seed_node = connection->node < address->endpoint_count;
    if (uses_sentinel && is_seed_node) {
        return log_in(connection, &address->sentinel_credentials, deadline);
    }
    SN_TRY(log_in(connection, &address->credentials, deadline));
    SN_TRY(select_database(connection, address->database, deadline));
    return uses_sentinel ? confirm_master(connection, deadline) : SEEN_OK;
}

/* Opens a connection that is ready for exchanges. Each connection to a node but the first raises
 * the epoch, since the server may have restarted in between. */
static seen_status connect_to_node(sn_client *client, uint16_t node, const sn_endpoint *endpoint,
                                   uint64_t deadline, sn_connection **opened) {
    sn_connection *connection;
    SN_TRY(sn_connection_open(endpoint, client->tls, deadline, &connection));
    connection->node = node;
    pthread_mutex_lock(&client->mutex);
    connection->opened_in = client->nodes[node].was_connected ? ++client->epoch : client->epoch;
    client->nodes[node].was_connected = true;
    pthread_mutex_unlock(&client->mutex);
    seen_status status = handshake(client, connection, deadline);
    if (status != SEEN_OK) {
        sn_node_discard(client, connection);
        return status;
    }
    *opened = connection;
    return SEEN_OK;
}

/* ---- Lending connections ---- */

/* Takes the node's oldest idle connection. If there is none, it gives the node's endpoint instead,
 * and returns NULL. */
static sn_connection *take_idle(sn_client *client, uint16_t node, sn_endpoint *endpoint) {
    pthread_mutex_lock(&client->mutex);
    sn_connection *connection = client->nodes[node].idle;
    if (connection != NULL) {
        client->nodes[node].idle = connection->next;
    } else {
        *endpoint = client->nodes[node].endpoint;
    }
    pthread_mutex_unlock(&client->mutex);
    return connection;
}

seen_status sn_node_borrow(sn_client *client, uint16_t node, uint64_t deadline,
                           sn_connection **connection) {
    sn_endpoint endpoint;
    while ((*connection = take_idle(client, node, &endpoint)) != NULL) {
        /* A write that was sent down a closed connection would be in doubt for no reason. */
        if (sn_connection_is_usable(*connection)) {
            return SEEN_OK;
        }
        sn_node_discard(client, *connection);
    }
    seen_status status = connect_to_node(client, node, &endpoint, deadline, connection);
    return sn_name_server_in_error(&endpoint, status);
}

void sn_node_return(sn_client *client, uint16_t node, sn_connection *connection) {
    sn_connection_trim(connection);
    pthread_mutex_lock(&client->mutex);
    if (same_endpoint(&client->nodes[node].endpoint, &connection->endpoint)) {
        /* The oldest connection is lent first, because sn_same_server then holds most often. */
        sn_connection **next = &client->nodes[node].idle;
        while (*next != NULL && (*next)->opened_in < connection->opened_in) {
            next = &(*next)->next;
        }
        connection->next = *next;
        *next = connection;
    } else {
        /* The node's number has gone to another server meanwhile. */
        sn_node_discard(client, connection);
    }
    pthread_mutex_unlock(&client->mutex);
}

void sn_node_discard(sn_client *client, sn_connection *connection) {
    client->last_disrupted_in = client->epoch;
    sn_connection_close(connection);
}

/* ---- Health ---- */

uint32_t sn_short_timeout(const sn_client *client) {
    return (uint32_t)sn_min(client->timeout_ms / 4 + 1, MAX_SHORT_TIMEOUT_MS);
}

void sn_node_make_probe_due(sn_client *client, uint16_t node) {
    client->probe_at[node] = sn_steady_ms();
}

/* Changes the node's health only if it is `from`, and returns whether it did. */
static bool change_health(sn_client *client, uint16_t node, uint8_t from, uint8_t to) {
    return atomic_compare_exchange_strong(&client->health[node], &from, to);
}

void sn_node_mark_failing(sn_client *client, uint16_t node) {
    if (sn_client_is_cluster(client) && change_health(client, node, SN_UP, SN_FAILING)) {
        sn_node_make_probe_due(client, node);
    }
}

void sn_node_mark_down(sn_client *client, uint16_t node) {
    if (client->fail_fast) {
        client->probe_at[node] = sn_steady_ms() + MIN_PROBE_PAUSE_MS;
        client->health[node] = SN_DOWN;
    }
}

/* Advances the node's health probe. The probe is taken out of the node meanwhile, since another
 * thread may close a probe that it finds there. */
static sn_probe_outcome probe_node(sn_client *client, uint16_t node, uint64_t deadline) {
    pthread_mutex_lock(&client->mutex);
    sn_endpoint endpoint = client->nodes[node].endpoint;
    sn_health_probe probe = client->nodes[node].probe;
    client->nodes[node].probe.is_open = false;
    pthread_mutex_unlock(&client->mutex);

    sn_probe_outcome outcome =
        sn_health_probe_advance(&probe, &endpoint, sn_short_timeout(client), deadline);

    pthread_mutex_lock(&client->mutex);
    sn_health_probe_close(&client->nodes[node].probe);
    client->nodes[node].probe = probe;
    pthread_mutex_unlock(&client->mutex);
    return outcome;
}

/* Whether the node gives any reply to PING in time, even an error. The point is only that a silent
 * server must not be sent work, which would end in doubt. */
static bool answers_ping(sn_client *client, uint16_t node, uint32_t wait_ms) {
    uint64_t deadline = sn_steady_ms() + wait_ms;
    sn_connection *connection;
    sn_reply *reply;
    if (sn_node_borrow(client, node, deadline, &connection) != SEEN_OK) {
        return false;
    }
    if (sn_connection_call(connection, deadline, &reply, "PING") != SEEN_OK) {
        sn_node_discard(client, connection);
        return false;
    }
    sn_node_return(client, node, connection);
    return true;
}

/* Checks whether a node that is not up answers again. The probe was due `overdue_ms` ago. */
static bool is_back(sn_client *client, uint16_t node, uint64_t now, uint64_t overdue_ms) {
    /* A caller that comes seldom waits longer, so that its first call finds a node that is back. */
    uint64_t wait_ms = (overdue_ms + MIN_PROBE_PAUSE_MS) / PROBE_WAIT_DIVISOR;
    switch (probe_node(client, node, now + sn_min(wait_ms, sn_short_timeout(client)))) {
    case SN_PROBE_ANSWERED:
        /* The server is there, and a distant one needs several round trips for the login. */
        return answers_ping(client, node, client->timeout_ms / 4 + 1);
    case SN_PROBE_FAILED:
        return answers_ping(client, node, sn_short_timeout(client));
    default:
        return false;
    }
}

bool sn_node_is_worth_trying(sn_client *client, uint16_t node, bool work_is_required) {
    uint8_t health = atomic_load_explicit(&client->health[node], memory_order_relaxed);
    if (health == SN_UP || (health == SN_FAILING && work_is_required)) {
        return true;
    }
    /* One thread makes the probe, and keeps other threads out by putting off the next probe. */
    uint64_t due = client->probe_at[node];
    uint64_t now = sn_steady_ms();
    if (now < due ||
        !atomic_compare_exchange_strong(&client->probe_at[node], &due, now + client->timeout_ms)) {
        return false;
    }
    bool answered = is_back(client, node, now, now - due);
    uint64_t after = sn_steady_ms();
    client->probe_at[node] = after + sn_max(MIN_PROBE_PAUSE_MS, PROBE_PAUSE_FACTOR * (after - now));
    client->topology.may_be_stale = true; /* a replica may have taken the node's place */
    if (answered) {
        /* A node that is down stays so until it has done some work, as it may still be loading. */
        (void)change_health(client, node, SN_FAILING, SN_UP);
    }
    return answered;
}

bool sn_client_is_failing(sn_client *client, uint16_t slot) {
    uint16_t node = sn_client_node_of(client, slot);
    if (!sn_node_is_worth_trying(client, node, false)) {
        return true;
    }
    /* The caller will now send work, which a node that is down gets only after a fresh probe. The
     * call above has used that probe up, so another is made due. */
    if (client->health[node] == SN_DOWN) {
        sn_node_make_probe_due(client, node);
    }
    return false;
}
