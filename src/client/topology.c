#include "client/topology.h"

#include <stdlib.h>

#include "client/health.h"
#include "client/replicas.h"
#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    /* After a failover that Sentinel was told to make, the old master goes on taking writes, and
     * loses them. So Sentinel is asked this often even when all seems well. */
    SENTINEL_PERIOD_MS = 250,
    REPLICAS_PERIOD_MS = 1000, /* to hear of a new one, when waiting for all */
    MIN_PERIOD_MS = 20,
    ROUTINE_WAIT_MS = 500
};

uint64_t sn_connect_deadline(const sn_client *client, uint64_t deadline) {
    bool has_others = client->address->endpoint_count > 1 || sn_client_is_cluster(client) ||
                      client->address->sentinel_master != NULL;
    return has_others ? sn_min(deadline, sn_steady_ms() + client->timeout_ms / 4 + 1) : deadline;
}

static void assign(sn_client *client, int64_t first, int64_t last, uint16_t node) {
    bool moved = false;
    for (int64_t slot = first; slot <= last; slot++) {
        moved |= atomic_load_explicit(&client->owners[slot], memory_order_relaxed) != node;
        atomic_store_explicit(&client->owners[slot], node, memory_order_release);
    }
    if (moved) {
        client->last_disrupted_in = client->epoch++;
    }
}

/* An empty host is the one that was asked, and "?" is one that the Cluster does not know. */
static seen_status find_node(sn_client *client, const sn_endpoint *origin, const char *host,
                             size_t host_size, int64_t port, uint16_t *node) {
    sn_endpoint endpoint = *origin;
    if (host_size >= sizeof endpoint.host || port < 1 || port > UINT16_MAX) {
        return sn_reply_malformed();
    }
    if (host_size == 1 && host[0] == '?') {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the Cluster does not know a master's address");
    }
    if (host_size > 0) {
        memcpy(endpoint.host, host, host_size);
        endpoint.host[host_size] = '\0';
    } else if (origin->port == 0) {
        strcpy(endpoint.host, "localhost");
    }
    endpoint.port = (uint16_t)port;
    return sn_node_find(client, &endpoint, node);
}

seen_status sn_topology_redirect(sn_client *client, const sn_endpoint *origin,
                                 const sn_reply *error, uint16_t *node) {
    const char *slot_text = strchr(error->text, ' ');
    const char *host = slot_text != NULL ? strchr(slot_text + 1, ' ') : NULL;
    const char *colon = host != NULL ? strrchr(host, ':') : NULL;
    long slot = colon != NULL ? strtol(slot_text, NULL, 10) : -1;
    if (slot < 0 || slot >= SN_SLOTS) {
        return sn_reply_malformed();
    }
    if (client->address->proxy) {
        return sn_fail(SEEN_ERR_UNSUPPORTED, "it is part of a Cluster, so leave out proxy=yes");
    }
    atomic_store(&client->cluster, true);
    atomic_store(&client->standalone, false);
    SN_TRY(find_node(client, origin, host + 1, (size_t)(colon - host - 1),
                     strtol(colon + 1, NULL, 10), node));
    if (sn_reply_is_error(error, "MOVED")) {
        assign(client, slot, slot, *node);
    }
    return SEEN_OK;
}

static seen_status read_slot_range(sn_client *client, const sn_endpoint *origin,
                                   const sn_reply *range, int64_t *assigned) {
    if (range->type != SN_ARRAY || range->size < 3 || range[1].type != SN_INTEGER ||
        range[2].type != SN_INTEGER || range[1].integer < 0 || range[2].integer >= SN_SLOTS ||
        range[3].type != SN_ARRAY || range[3].size < 2 ||
        (range[4].type != SN_STRING && range[4].type != SN_NIL) || range[5].type != SN_INTEGER) {
        return sn_reply_malformed();
    }
    const sn_reply *host = &range[4];
    uint16_t node = 0;
    seen_status status = find_node(client, origin, host->type == SN_STRING ? host->text : "",
                                   host->size, range[5].integer, &node);
    if (status == SEEN_OK) {
        assign(client, range[1].integer, range[2].integer, node);
        client->replicas[node] = (uint8_t)sn_min(range->size - 3, UINT8_MAX);
        *assigned += range[2].integer - range[1].integer + 1;
    }
    /* A master with no address is only a problem for the exchanges that need it. */
    return status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status;
}

static seen_status ask_server(sn_client *client, uint16_t node, sn_link *link, uint64_t deadline) {
    sn_reply *reply;
    seen_status status = sn_link_call(link, deadline, &reply, "CLUSTER SLOTS");
    if (status == SEEN_ERR_UNAVAILABLE && !atomic_load(&client->discovered) &&
        sn_ms_until(deadline) > 0 && link->tls == NULL) {
        return sn_fail(status, "%s (a TLS port needs rediss://, and a proxy needs ?proxy=yes)",
                       seen_last_error());
    }
    SN_TRY(status);
    if (sn_reply_is_error(reply, "NOAUTH") || sn_reply_is_error(reply, "DENIED") ||
        sn_reply_is_passing(reply)) {
        return sn_reply_expect(reply, SN_ARRAY);
    }
    if (reply->type == SN_ERROR) {
        bool standalone = strstr(reply->text, "cluster support disabled") != NULL;
        if (standalone && client->address->endpoint_count > 1) {
            return sn_fail(SEEN_ERR_ARGUMENT, "it is not part of a Cluster, so name it alone");
        }
        /* Otherwise an ACL forbids the question, and redirects will tell. */
        atomic_store(&client->standalone, standalone);
        atomic_store(&client->hidden, !standalone);
        assign(client, 0, SN_SLOTS - 1, node);
        return sn_count_replicas_of_server(client, link, deadline);
    }
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    if (reply->size == 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "it knows no slots: it has not joined a Cluster");
    }
    atomic_store(&client->cluster, true);
    int64_t assigned = 0;
    const sn_reply *range = reply + 1;
    for (uint32_t i = 0; i < reply->size; i++, range = sn_reply_next(range)) {
        SN_TRY(read_slot_range(client, &link->endpoint, range, &assigned));
    }
    atomic_store(&client->hidden, assigned < SN_SLOTS);
    return SEEN_OK;
}

/* Only to hear of a missing password now. */
static seen_status ask_proxy(sn_client *client, uint16_t node, sn_link *link, uint64_t deadline) {
    sn_reply *reply;
    SN_TRY(sn_link_call(link, deadline, &reply, "PING"));
    assign(client, 0, SN_SLOTS - 1, node);
    return sn_reply_is_error(reply, "NOAUTH") ? sn_reply_expect(reply, SN_STATUS) : SEEN_OK;
}

static seen_status ask_sentinel(sn_client *client, sn_link *link, uint64_t deadline) {
    const char *name = client->address->sentinel_master;
    sn_reply *reply;
    SN_TRY(sn_link_call(link, deadline, &reply, "SENTINEL get-master-addr-by-name %s", name));
    if (reply->type == SN_NIL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "Sentinel knows no master named %s", name);
    }
    if (sn_reply_is_error(reply, "NOAUTH")) {
        return sn_fail(SEEN_ERR_DENIED, "Sentinel needs a password: put it in ?sentinel_password=, "
                                        "or in SEEN_SENTINEL_PASSWORD");
    }
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    if (reply->size != 2 || reply[1].type != SN_STRING || reply[2].type != SN_STRING) {
        return sn_reply_malformed();
    }
    uint16_t master = 0;
    SN_TRY(find_node(client, &link->endpoint, reply[1].text, reply[1].size,
                     strtol(reply[2].text, NULL, 10), &master));
    sn_reply *named = sn_reply_copy(reply);
    seen_status status = named != NULL
                             ? sn_count_replicas_by_sentinel(client, link, deadline, named, master)
                             : sn_out_of_memory();
    free(named);
    if (status == SEEN_OK) {
        assign(client, 0, SN_SLOTS - 1, master);
    }
    return status;
}

static seen_status ask_node(sn_client *client, uint16_t node, uint64_t deadline) {
    sn_link *link;
    SN_TRY(sn_node_borrow(client, node, deadline, &link));
    seen_status status = SEEN_OK;
    if (client->address->sentinel_master != NULL) {
        status = ask_sentinel(client, link, deadline);
    } else if (client->address->proxy) {
        status = ask_proxy(client, node, link, deadline);
    } else {
        status = ask_server(client, node, link, deadline);
    }
    if (status != SEEN_OK) {
        status = sn_blame(&link->endpoint, status);
        sn_node_discard(client, link);
        return status;
    }
    sn_node_return(client, node, link);
    return SEEN_OK;
}

/* Lists those to ask, and returns how many of them take turns: a Cluster's masters, or else the
 * address's own. The others of the address come last, since they may have left the Cluster. */
static size_t list_informants(const sn_client *client, uint16_t *nodes, size_t *count) {
    bool owns[SN_MAX_NODES] = {0};
    if (sn_client_is_cluster(client)) {
        sn_find_owners(client, owns);
    }
    *count = 0;
    bool is_left_out[SN_MAX_NODES];
    for (int node = 0; node < SN_MAX_NODES; node++) {
        is_left_out[node] = owns[node] && client->health[node] != SN_UP;
        if (owns[node] && !is_left_out[node]) {
            nodes[(*count)++] = (uint16_t)node;
        }
    }
    size_t masters = *count;
    /* A master that has failed would keep the caller waiting, so it is asked only as a last resort.
     */
    for (int node = 0; node < SN_MAX_NODES && (masters == 0 || client->unanswered); node++) {
        if (is_left_out[node]) {
            nodes[(*count)++] = (uint16_t)node;
        }
    }
    for (size_t node = 0; node < client->address->endpoint_count; node++) {
        if (!owns[node]) {
            nodes[(*count)++] = (uint16_t)node;
        }
    }
    /* A lone master that is cut off would repeat old news for ever, and silent ones would use up
     * the time before the others' turn. */
    return masters > 1 && !client->unanswered ? masters : *count;
}

static seen_status ask_around(sn_client *client, bool suspect, uint64_t deadline) {
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    size_t in_turn = list_informants(client, nodes, &count);
    /* An informant that is cut off may repeat old news, so trouble moves on to the next. */
    size_t first = atomic_load(&client->informant) + (size_t)suspect;
    sn_failure refusal = {0};
    seen_status status = SEEN_ERR_UNAVAILABLE;
    for (size_t i = 0; i < count && status != SEEN_OK && (i == 0 || sn_ms_until(deadline) > 0);
         i++) {
        size_t turn = i < in_turn ? (first + i) % in_turn : i;
        status = ask_node(client, nodes[turn], sn_connect_deadline(client, deadline));
        if (status == SEEN_ERR_UNAVAILABLE) {
            sn_node_faltered(client, nodes[turn]);
        }
        atomic_store(&client->informant, (uint32_t)turn + (status != SEEN_OK && !suspect));
        sn_failure_keep(&refusal, status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status);
    }
    client->unanswered = status != SEEN_OK;
    return status != SEEN_OK && refusal.status != SEEN_OK ? sn_failure_restore(&refusal) : status;
}

seen_status sn_topology_update(sn_client *client, uint64_t deadline) {
    if (!atomic_load(&client->discovered)) {
        SN_TRY(ask_around(client, false, deadline));
        atomic_store(&client->asked_at, sn_steady_ms());
        atomic_store(&client->discovered, true);
        return SEEN_OK;
    }
    bool suspect = atomic_load(&client->suspect);
    bool sentinel = client->address->sentinel_master != NULL;
    if (client->wait_replicas != SN_ALL_REPLICAS &&
        (atomic_load(&client->standalone) || (!suspect && !sentinel))) {
        return SEEN_OK;
    }
    uint64_t period = sentinel ? SENTINEL_PERIOD_MS : REPLICAS_PERIOD_MS;
    uint64_t now = sn_steady_ms();
    uint64_t asked_at = atomic_load(&client->asked_at);
    if (now < asked_at + (suspect ? MIN_PERIOD_MS : period) ||
        !atomic_compare_exchange_strong(&client->asked_at, &asked_at, now)) {
        return SEEN_OK;
    }
    atomic_store(&client->suspect, false);
    uint64_t wait = (uint64_t)sn_ms_until(deadline) / 2;
    seen_status status =
        ask_around(client, suspect, now + (suspect ? wait : sn_min(wait, ROUTINE_WAIT_MS)));
    /* While no one answers, asking must not take most of the time. */
    uint64_t after = sn_steady_ms();
    atomic_store(&client->asked_at,
                 after + (status != SEEN_OK && !suspect ? 8 * (after - now) : 0));
    sn_nodes_prune(client);
    return SEEN_OK;
}
