/* The client's servers and connections. */
#include "client/pool.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/error.h"
#include "util/system.h"

void sn_node_discard(sn_client *client, sn_link *link) {
    client->last_disrupted_in = client->epoch;
    sn_link_close(link);
}

void sn_health_probe_close(sn_health_probe *probe) {
    if (probe->is_open) {
        (void)close(probe->fd);
        probe->is_open = false;
    }
}

static void discard_idle(sn_client *client, sn_node *node) {
    sn_health_probe_close(&node->probe);
    while (node->idle != NULL) {
        sn_link *link = node->idle;
        node->idle = link->next;
        sn_node_discard(client, link);
    }
}

void sn_client_free(sn_client *client) {
    if (client == NULL) {
        return;
    }
    for (size_t node = 0; client->nodes != NULL && node < client->node_count; node++) {
        discard_idle(client, &client->nodes[node]);
    }
    free(client->nodes);
    sn_tls_free(client->tls);
    pthread_mutex_destroy(&client->mutex);
    free(client);
}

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

uint16_t sn_client_node_of(const sn_client *client, uint16_t slot) {
    return atomic_load_explicit(&client->owners[slot], memory_order_relaxed);
}

uint32_t sn_client_replicas(const sn_client *client, uint16_t node) {
    return client->replicas[node];
}

bool sn_client_is_cluster(const sn_client *client) {
    return atomic_load(&client->cluster);
}

void sn_find_owners(const sn_client *client, bool owns[SN_MAX_NODES]) {
    memset(owns, 0, SN_MAX_NODES * sizeof *owns);
    for (int slot = 0; slot < (sn_client_is_cluster(client) ? SN_SLOTS : 1); slot++) {
        owns[sn_client_node_of(client, (uint16_t)slot)] = true;
    }
}

sn_endpoint_name sn_client_node_name(sn_client *client, uint16_t node) {
    pthread_mutex_lock(&client->mutex);
    sn_endpoint_name name = sn_name_endpoint(&client->nodes[node].endpoint);
    pthread_mutex_unlock(&client->mutex);
    return name;
}

static bool same_endpoint(const sn_endpoint *a, const sn_endpoint *b) {
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

/* A new server takes the number of one that has left. An exchange on its way there still holds the
 * number, so one that was named within the time-out has not left. */
static seen_status vacant_node(sn_client *client, size_t *node) {
    bool owns[SN_MAX_NODES];
    sn_find_owners(client, owns);
    for (*node = client->address->endpoint_count; *node < client->node_count; ++*node) {
        sn_node *former = &client->nodes[*node];
        if (!owns[*node] && sn_steady_ms() > former->named_at + 2 * (uint64_t)client->timeout_ms) {
            discard_idle(client, former);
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
    seen_status status = index < client->node_count ? SEEN_OK : vacant_node(client, &index);
    if (status == SEEN_OK) {
        client->nodes[index].endpoint = *endpoint;
        client->nodes[index].named_at = sn_steady_ms();
    }
    pthread_mutex_unlock(&client->mutex);
    *node = (uint16_t)index;
    return status;
}

void sn_nodes_prune(sn_client *client) {
    bool owns[SN_MAX_NODES];
    sn_find_owners(client, owns);
    pthread_mutex_lock(&client->mutex);
    for (size_t node = client->address->endpoint_count; node < client->node_count; node++) {
        if (!owns[node]) {
            discard_idle(client, &client->nodes[node]);
        }
    }
    pthread_mutex_unlock(&client->mutex);
}

seen_status sn_blame(const sn_endpoint *endpoint, seen_status status) {
    return status == SEEN_OK
               ? SEEN_OK
               : sn_fail(status, "%s: %s", sn_name_endpoint(endpoint).text, seen_last_error());
}

/* The server's own words are never shown, as they may quote the password. */
static seen_status log_in(sn_link *link, const sn_credentials *login, uint64_t deadline) {
    sn_reply *reply;
    if (login->user == NULL && login->password == NULL) {
        return SEEN_OK;
    }
    const char *password = login->password != NULL ? login->password : "";
    SN_TRY(login->user != NULL
               ? sn_link_call(link, deadline, &reply, "AUTH %s %s", login->user, password)
               : sn_link_call(link, deadline, &reply, "AUTH %s", password));
    if (reply->type != SN_ERROR) {
        return sn_reply_expect(reply, SN_STATUS);
    }
    if (sn_reply_is_passing(reply)) {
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

static seen_status select_database(sn_link *link, uint32_t database, uint64_t deadline) {
    sn_reply *reply;
    if (database == 0) {
        return SEEN_OK;
    }
    SN_TRY(sn_link_call(link, deadline, &reply, "SELECT %u", (uint64_t)database));
    if (sn_reply_is_error(reply, "ERR") && !sn_reply_is_passing(reply)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot use database %u: %.200s", database, reply->text);
    }
    return sn_reply_expect(reply, SN_STATUS);
}

/* An ACL may forbid ROLE. Then Sentinel's word stands, and a replica still refuses writes. */
static seen_status confirm_master(sn_link *link, uint64_t deadline) {
    sn_reply *role;
    SN_TRY(sn_link_call(link, deadline, &role, "ROLE"));
    if (role->type == SN_ARRAY && role->size > 0 && role[1].type == SN_STRING &&
        strcmp(role[1].text, "master") != 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "Sentinel names it, but it is not the master");
    }
    return SEEN_OK;
}

static seen_status greet(const sn_client *client, uint16_t node, sn_link *link, uint64_t deadline) {
    const sn_address *address = client->address;
    bool sentinels = address->sentinel_master != NULL;
    if (sentinels && node < address->endpoint_count) {
        return log_in(link, &address->sentinel_credentials, deadline);
    }
    SN_TRY(log_in(link, &address->credentials, deadline));
    SN_TRY(select_database(link, address->database, deadline));
    return sentinels ? confirm_master(link, deadline) : SEEN_OK;
}

seen_status sn_node_borrow(sn_client *client, uint16_t node, uint64_t deadline, sn_link **link) {
    sn_endpoint endpoint;
    for (;;) {
        pthread_mutex_lock(&client->mutex);
        *link = client->nodes[node].idle;
        if (*link != NULL) {
            client->nodes[node].idle = (*link)->next;
        } else {
            endpoint = client->nodes[node].endpoint;
        }
        pthread_mutex_unlock(&client->mutex);
        if (*link == NULL) {
            break;
        }
        /* A write sent down a closed connection would have an unknown outcome for no reason. */
        if (sn_link_usable(*link)) {
            return SEEN_OK;
        }
        sn_node_discard(client, *link);
    }
    SN_TRY(sn_blame(&endpoint, sn_link_open(&endpoint, client->tls, deadline, link)));
    pthread_mutex_lock(&client->mutex);
    (*link)->node = node;
    (*link)->opened_in = client->nodes[node].was_connected ? ++client->epoch : client->epoch;
    client->nodes[node].was_connected = true;
    pthread_mutex_unlock(&client->mutex);
    seen_status status = greet(client, node, *link, deadline);
    if (status != SEEN_OK) {
        sn_node_discard(client, *link);
        *link = NULL;
    }
    return sn_blame(&endpoint, status);
}

void sn_node_return(sn_client *client, uint16_t node, sn_link *link) {
    sn_link_trim(link);
    pthread_mutex_lock(&client->mutex);
    if (same_endpoint(&client->nodes[node].endpoint, &link->endpoint)) {
        /* The oldest is lent first, as it vouches for the most: see sn_same_server. */
        sn_link **next = &client->nodes[node].idle;
        while (*next != NULL && (*next)->opened_in < link->opened_in) {
            next = &(*next)->next;
        }
        link->next = *next;
        *next = link;
    } else {
        sn_node_discard(client, link);
    }
    pthread_mutex_unlock(&client->mutex);
}
