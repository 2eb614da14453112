/* Finds out which node holds each slot, and how many replicas each master has.
 *
 * The first run discovers the topology by asking the seed nodes in turn. The question depends on
 * the address. A sentinel is asked for its master, which gets every slot. A proxy gets every slot
 * itself. Any other server is asked for CLUSTER SLOTS. If it refuses, it gets every slot, and
 * redirects correct the map should it be part of a Cluster after all.
 *
 * Later runs refresh the topology in the same way: soon after any failure, and at intervals with
 * Sentinel or when the client waits for all replicas. There is no background thread. One of the
 * calling threads does the refresh, while the other threads go on with the old map. A MOVED changes
 * the master of just its own slot. */
#include "client/topology.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    /* After a failover that Sentinel was told to make, the old master goes on taking writes, and
     * loses them. So Sentinel is asked this often even when all seems well. */
    SENTINEL_PERIOD_MS = 250,
    REPLICAS_PERIOD_MS = 1000, /* so that a client that waits for all replicas finds new ones */
    AFTER_FAILURE_PERIOD_MS = 20,
    MAX_ROUTINE_WAIT_MS = 500, /* for a refresh that no failure has called for */
    FAILED_REFRESH_PAUSE_FACTOR = 8
};

uint64_t sn_connect_deadline(const sn_client *client, uint64_t deadline) {
    bool has_others = client->address->endpoint_count > 1 || sn_client_is_cluster(client) ||
                      client->address->sentinel_master != NULL;
    return has_others ? sn_min(deadline, sn_steady_ms() + client->timeout_ms / 4 + 1) : deadline;
}

/* ---- Changing the map ---- */

/* Makes `node` the master of the slots from `first` to `last`. Any change raises the epoch. */
static void assign_slots(sn_client *client, int64_t first, int64_t last, uint16_t node) {
    bool moved = false;
    for (int64_t slot = first; slot <= last; slot++) {
        moved |=
            atomic_load_explicit(&client->topology.masters[slot], memory_order_relaxed) != node;
        atomic_store_explicit(&client->topology.masters[slot], node, memory_order_release);
    }
    if (moved) {
        client->last_disrupted_in = client->epoch++;
    }
}

/* Records that the servers form a Cluster, without claiming to know more slots than before. */
static void mark_as_cluster(sn_client *client) {
    sn_topology_kind before = client->topology.kind;
    sn_topology_kind after;
    do {
        bool lacks_slots = before == SN_MAYBE_CLUSTER || before == SN_PARTLY_KNOWN_CLUSTER;
        after = lacks_slots ? SN_PARTLY_KNOWN_CLUSTER : SN_KNOWN_CLUSTER;
    } while (!atomic_compare_exchange_weak(&client->topology.kind, &before, after));
}

/* Records that a server will not list the slots, without forgetting that it is in a Cluster. */
static void mark_slots_as_unlisted(sn_client *client) {
    sn_topology_kind before = client->topology.kind;
    sn_topology_kind after;
    do {
        bool is_cluster = before == SN_KNOWN_CLUSTER || before == SN_PARTLY_KNOWN_CLUSTER;
        after = is_cluster ? SN_PARTLY_KNOWN_CLUSTER : SN_MAYBE_CLUSTER;
    } while (!atomic_compare_exchange_weak(&client->topology.kind, &before, after));
}

/* Gives the node for a host and port that the server at `origin` named. An empty host means the
 * host of `origin`, and "?" means that the Cluster does not know the host. */
static seen_status find_named_node(sn_client *client, const sn_endpoint *origin, const char *host,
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

/* The error reads "MOVED slot host:port" or "ASK slot host:port". */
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
    mark_as_cluster(client);
    SN_TRY(find_named_node(client, origin, host + 1, (size_t)(colon - host - 1),
                           strtol(colon + 1, NULL, 10), node));
    if (sn_reply_is_error(error, "MOVED")) {
        assign_slots(client, slot, slot, *node);
    }
    return SEEN_OK;
}

/* ---- Counting replicas ---- */

/* `reply` to `command` did not give a master's replicas. That is an error only for a client that
 * waits for all replicas. */
static seen_status fail_if_count_is_needed(const sn_client *client, const sn_reply *reply,
                                           const char *command) {
    static const char need[] = "waiting for all replicas needs a master's count of them, from";
    if (client->wait_replicas != SN_ALL_REPLICAS) {
        return SEEN_OK;
    }
    seen_status status = sn_reply_expect(reply, SN_ARRAY);
    if (status != SEEN_OK) {
        return sn_fail(status, "%s %s: %s", need, command, seen_last_error());
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s %s", need, command);
}

/* Counts the replicas of a server that does not list slots. Should it be part of a Cluster, the
 * other masters are taken to have as many. A master's ROLE is ["master", offset, [replicas]]. */
static seen_status count_replicas_by_role(sn_client *client, sn_connection *connection,
                                          uint64_t deadline) {
    if (client->wait_replicas == 0) {
        return SEEN_OK;
    }
    sn_reply *role;
    SN_TRY(sn_connection_call(connection, deadline, &role, "ROLE"));
    if (role->type != SN_ARRAY || role->size != 3 || role[1].type != SN_STRING ||
        role[2].type != SN_INTEGER || role[3].type != SN_ARRAY) {
        return fail_if_count_is_needed(client, role, "ROLE");
    }
    for (size_t node = 0; node < SN_MAX_NODES; node++) {
        client->topology.replicas[node] = (uint8_t)sn_min(role[3].size, UINT8_MAX);
    }
    return SEEN_OK;
}

/* Looks `name` up in an array of alternating names and values. Returns "" if it is not there. */
static const char *string_field(const sn_reply *pairs, const char *name) {
    for (uint32_t i = 1; pairs->type == SN_ARRAY && i < pairs->size && pairs[i].type == SN_STRING &&
                         pairs[i + 1].type == SN_STRING;
         i += 2) {
        if (strcmp(pairs[i].text, name) == 0) {
            return pairs[i + 1].text;
        }
    }
    return "";
}

/* Counts the replicas that are in step with `master`, whose host and port are the two elements of
 * `named`. The master's own count will not do: in a planned failover the master loses the promoted
 * replica, while the other replicas go on acknowledging writes that are then lost. Sentinel counts
 * the promoted replica until it names it as the master, and counts the old master only once that is
 * in step. */
static seen_status count_replicas_by_sentinel(sn_client *client, sn_connection *connection,
                                              uint64_t deadline, const sn_reply *named,
                                              uint16_t master) {
    if (client->wait_replicas == 0) {
        return SEEN_OK;
    }
    sn_reply *list;
    SN_TRY(sn_connection_call(connection, deadline, &list, "SENTINEL replicas %s",
                              client->address->sentinel_master));
    if (list->type != SN_ARRAY) {
        return fail_if_count_is_needed(client, list, "SENTINEL REPLICAS");
    }
    uint64_t count = 0;
    const sn_reply *replica = list + 1;
    for (uint32_t i = 0; i < list->size; i++, replica = sn_reply_next(replica)) {
        bool promoted = strcmp(string_field(replica, "ip"), named[1].text) == 0 &&
                        strcmp(string_field(replica, "port"), named[2].text) == 0;
        bool in_step = strstr(string_field(replica, "flags"), "s_down") == NULL &&
                       strcmp(string_field(replica, "master-link-status"), "ok") == 0;
        if (in_step && !promoted) {
            count++;
        }
    }
    client->topology.replicas[master] = (uint8_t)sn_min(count, UINT8_MAX);
    return SEEN_OK;
}

/* ---- Asking one node ---- */

/* Whether an element of CLUSTER SLOTS is [first, last, [host, port, ...], replicas...]. */
static bool is_slot_range(const sn_reply *range) {
    if (range->type != SN_ARRAY || range->size < 3 || range[1].type != SN_INTEGER ||
        range[2].type != SN_INTEGER || range[1].integer < 0 || range[2].integer >= SN_SLOTS) {
        return false;
    }
    const sn_reply *master = &range[3];
    return master->type == SN_ARRAY && master->size >= 2 &&
           (master[1].type == SN_STRING || master[1].type == SN_NIL) &&
           master[2].type == SN_INTEGER;
}

/* Applies one element of CLUSTER SLOTS to the map, and adds its number of slots to `assigned`. */
static seen_status read_slot_range(sn_client *client, const sn_endpoint *origin,
                                   const sn_reply *range, int64_t *assigned) {
    if (!is_slot_range(range)) {
        return sn_reply_malformed();
    }
    int64_t first = range[1].integer;
    int64_t last = range[2].integer;
    const sn_reply *host = &range[4];
    int64_t port = range[5].integer;
    uint16_t node = 0;
    seen_status status = find_named_node(client, origin, host->type == SN_STRING ? host->text : "",
                                         host->size, port, &node);
    if (status == SEEN_OK) {
        assign_slots(client, first, last, node);
        client->topology.replicas[node] = (uint8_t)sn_min(range->size - 3, UINT8_MAX);
        *assigned += last - first + 1;
    }
    /* A master with no address is only a problem for the exchanges that need it. */
    return status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status;
}

/* Gives every slot to a node that answered CLUSTER SLOTS with `error`. */
static seen_status use_as_only_master(sn_client *client, sn_connection *connection,
                                      const sn_reply *error, uint64_t deadline) {
    if (strstr(error->text, "cluster support disabled") == NULL) {
        mark_slots_as_unlisted(client); /* as when an ACL forbids the command */
    } else if (client->address->endpoint_count > 1) {
        return sn_fail(SEEN_ERR_ARGUMENT, "it is not part of a Cluster, so name it alone");
    } else {
        client->topology.kind = SN_STANDALONE;
    }
    assign_slots(client, 0, SN_SLOTS - 1, connection->node);
    return count_replicas_by_role(client, connection, deadline);
}

static seen_status ask_server(sn_client *client, sn_connection *connection, uint64_t deadline) {
    sn_reply *reply;
    seen_status status = sn_connection_call(connection, deadline, &reply, "CLUSTER SLOTS");
    /* If the very first command fails, and not by a time-out, the address is probably wrong. */
    if (status == SEEN_ERR_UNAVAILABLE && !client->topology.is_discovered &&
        sn_ms_until(deadline) > 0 && connection->tls == NULL) {
        return sn_fail(status, "%s (a TLS port needs rediss://, and a proxy needs ?proxy=yes)",
                       seen_last_error());
    }
    SN_TRY(status);
    if (reply->type == SN_ERROR && !sn_reply_is_error(reply, "NOAUTH") &&
        !sn_reply_is_error(reply, "DENIED") && !sn_reply_is_transient(reply)) {
        return use_as_only_master(client, connection, reply, deadline);
    }
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    if (reply->size == 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "it knows no slots: it has not joined a Cluster");
    }
    mark_as_cluster(client);
    int64_t assigned = 0;
    const sn_reply *range = reply + 1;
    for (uint32_t i = 0; i < reply->size; i++, range = sn_reply_next(range)) {
        SN_TRY(read_slot_range(client, &connection->endpoint, range, &assigned));
    }
    client->topology.kind = assigned < SN_SLOTS ? SN_PARTLY_KNOWN_CLUSTER : SN_KNOWN_CLUSTER;
    return SEEN_OK;
}

/* A proxy holds every slot. The PING serves only to report a missing password early. */
static seen_status ask_proxy(sn_client *client, sn_connection *connection, uint64_t deadline) {
    sn_reply *reply;
    SN_TRY(sn_connection_call(connection, deadline, &reply, "PING"));
    assign_slots(client, 0, SN_SLOTS - 1, connection->node);
    return sn_reply_is_error(reply, "NOAUTH") ? sn_reply_expect(reply, SN_STATUS) : SEEN_OK;
}

static seen_status ask_sentinel(sn_client *client, sn_connection *connection, uint64_t deadline) {
    const char *name = client->address->sentinel_master;
    sn_reply *reply;
    SN_TRY(sn_connection_call(connection, deadline, &reply, "SENTINEL get-master-addr-by-name %s",
                              name));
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
    SN_TRY(find_named_node(client, &connection->endpoint, reply[1].text, reply[1].size,
                           strtol(reply[2].text, NULL, 10), &master));
    /* The next command on this connection overwrites the reply. */
    sn_reply *named = sn_reply_copy(reply);
    seen_status status =
        named != NULL ? count_replicas_by_sentinel(client, connection, deadline, named, master)
                      : sn_out_of_memory();
    free(named);
    if (status == SEEN_OK) {
        assign_slots(client, 0, SN_SLOTS - 1, master);
    }
    return status;
}

/* Fills in the map from what one node says. */
static seen_status ask_node(sn_client *client, uint16_t node, uint64_t deadline) {
    sn_connection *connection;
    SN_TRY(sn_node_borrow(client, node, deadline, &connection));
    seen_status status = SEEN_OK;
    if (client->address->sentinel_master != NULL) {
        status = ask_sentinel(client, connection, deadline);
    } else if (client->address->proxy) {
        status = ask_proxy(client, connection, deadline);
    } else {
        status = ask_server(client, connection, deadline);
    }
    if (status != SEEN_OK) {
        status = sn_name_server_in_error(&connection->endpoint, status);
        sn_node_discard(client, connection);
        return status;
    }
    sn_node_return(client, node, connection);
    return SEEN_OK;
}

/* ---- Choosing which node to ask, and when ---- */

/* The nodes that a refresh may ask. The first `rotating` of them take turns at being asked first.
 * The rest are asked only after those, in order. */
typedef struct candidates {
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    size_t rotating;
} candidates;

/* Lists a Cluster's healthy masters, then perhaps its unhealthy masters, and then the other seed
 * nodes, which may have left the Cluster. Outside a Cluster that leaves just the seed nodes. */
static void list_candidates(const sn_client *client, candidates *list) {
    bool is_master[SN_MAX_NODES] = {0};
    if (sn_client_is_cluster(client)) {
        sn_flag_masters(client, is_master);
    }
    list->count = 0;
    bool is_unhealthy_master[SN_MAX_NODES];
    for (int node = 0; node < SN_MAX_NODES; node++) {
        is_unhealthy_master[node] = is_master[node] && client->health[node] != SN_UP;
        if (is_master[node] && !is_unhealthy_master[node]) {
            list->nodes[list->count++] = (uint16_t)node;
        }
    }
    size_t healthy_masters = list->count;
    bool last_refresh_failed = client->topology.last_refresh_failed;
    /* An unhealthy master would keep the caller waiting, so it is asked only as a last resort. */
    if (healthy_masters == 0 || last_refresh_failed) {
        for (int node = 0; node < SN_MAX_NODES; node++) {
            if (is_unhealthy_master[node]) {
                list->nodes[list->count++] = (uint16_t)node;
            }
        }
    }
    for (size_t node = 0; node < client->address->endpoint_count; node++) {
        if (!is_master[node]) {
            list->nodes[list->count++] = (uint16_t)node;
        }
    }
    /* Normally only the healthy masters take turns. But a lone master that is cut off from the
     * Cluster would repeat its stale map for ever, and silent masters would use up the time before
     * any other node was asked. In those cases all the nodes take turns. */
    list->rotating = healthy_masters > 1 && !last_refresh_failed ? healthy_masters : list->count;
}

/* Asks one node after another, until one answers or the time is up. If none answers, a lasting
 * failure such as a wrong password is reported in preference to SEEN_ERR_UNAVAILABLE. */
static seen_status ask_nodes(sn_client *client, bool after_failure, uint64_t deadline) {
    sn_topology *topology = &client->topology;
    candidates list;
    list_candidates(client, &list);
    /* The node that answered last is asked again. After a failure the next node is asked instead,
     * since a node that is cut off from the others goes on giving a stale map. */
    size_t first = (size_t)topology->turn + (after_failure ? 1 : 0);
    sn_failure lasting = {0};
    seen_status status = SEEN_ERR_UNAVAILABLE;
    for (size_t i = 0; i < list.count && status != SEEN_OK; i++) {
        if (i > 0 && sn_ms_until(deadline) == 0) {
            break;
        }
        size_t turn = i < list.rotating ? (first + i) % list.rotating : i;
        status = ask_node(client, list.nodes[turn], sn_connect_deadline(client, deadline));
        if (status == SEEN_ERR_UNAVAILABLE) {
            sn_node_mark_failing(client, list.nodes[turn]);
        } else {
            sn_failure_keep(&lasting, status);
        }
        /* The next refresh starts past a node that did not answer. After a failure it moves on by
         * itself, and must not skip a node. */
        bool move_on = status != SEEN_OK && !after_failure;
        topology->turn = (uint32_t)(move_on ? turn + 1 : turn);
    }
    topology->last_refresh_failed = status != SEEN_OK;
    return status != SEEN_OK && lasting.status != SEEN_OK ? sn_failure_restore(&lasting) : status;
}

/* How long after the last refresh the next one is due, or 0 if none is needed. */
static uint64_t refresh_period_ms(const sn_client *client, bool after_failure) {
    bool counts_replicas = client->wait_replicas == SN_ALL_REPLICAS;
    if (client->topology.kind == SN_STANDALONE && !counts_replicas) {
        return 0;
    }
    if (after_failure) {
        return AFTER_FAILURE_PERIOD_MS;
    }
    if (client->address->sentinel_master != NULL) {
        return SENTINEL_PERIOD_MS;
    }
    return counts_replicas ? REPLICAS_PERIOD_MS : 0;
}

/* A refresh takes at most half of the time that the run has left. */
static void refresh_if_due(sn_client *client, uint64_t deadline) {
    sn_topology *topology = &client->topology;
    bool after_failure = topology->may_be_stale;
    uint64_t period_ms = refresh_period_ms(client, after_failure);
    if (period_ms == 0) {
        return;
    }
    uint64_t now = sn_steady_ms();
    uint64_t refreshed_at = topology->refreshed_at;
    if (now < refreshed_at + period_ms ||
        !atomic_compare_exchange_strong(&topology->refreshed_at, &refreshed_at, now)) {
        return; /* it is too soon, or another thread is doing it */
    }
    topology->may_be_stale = false;
    uint64_t wait_ms = (uint64_t)sn_ms_until(deadline) / 2;
    if (!after_failure) {
        wait_ms = sn_min(wait_ms, MAX_ROUTINE_WAIT_MS);
    }
    seen_status status = ask_nodes(client, after_failure, now + wait_ms);
    refreshed_at = sn_steady_ms();
    /* While no node answers, routine refreshes must not take most of the callers' time. So the next
     * one is put off by a multiple of the time that this one took. */
    if (status != SEEN_OK && !after_failure) {
        refreshed_at += FAILED_REFRESH_PAUSE_FACTOR * (refreshed_at - now);
    }
    topology->refreshed_at = refreshed_at;
    sn_disconnect_former_masters(client);
}

void sn_client_doubt_masters(sn_client *client) {
    client->topology.refreshed_at = 0;
}

seen_status sn_topology_update(sn_client *client, uint64_t deadline) {
    if (client->topology.is_discovered) {
        refresh_if_due(client, deadline);
        return SEEN_OK;
    }
    SN_TRY(ask_nodes(client, false, deadline));
    client->topology.refreshed_at = sn_steady_ms();
    client->topology.is_discovered = true;
    return SEEN_OK;
}
