/* Who has each slot: one server, a Sentinel's master, or the masters of a Cluster. */
#include <stdio.h>
#include <stdlib.h>

#include "client/nodes.h"
#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

enum {
    /* After a failover that Sentinel was told to make, the old master goes on taking writes, and
     * loses them. So Sentinel is asked this often even when all seems well. */
    SENTINEL_PERIOD_MS = 250,
    MIN_PERIOD_MS = 20,
    ROUTINE_WAIT_MS = 500
};

uint64_t sn_connect_deadline(const sn_client *client, uint64_t deadline) {
    bool has_others = client->address->endpoint_count > 1 || sn_client_is_cluster(client) ||
                      client->address->sentinel_master != NULL;
    return has_others ? sn_min(deadline, sn_steady_ms() + client->timeout_ms / 4 + 1) : deadline;
}

static void assign(sn_client *client, int64_t first, int64_t last, uint16_t node) {
    for (int64_t slot = first; slot <= last; slot++) {
        if (sn_client_node_of(client, (uint16_t)slot) != node) {
            atomic_fetch_add(&client->epoch, 1);
            atomic_store(&client->owners[slot], node);
        }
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
                                   const sn_reply *range) {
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
    }
    /* A master with no address is only a problem for the jobs that need it. */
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
        return SEEN_OK;
    }
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    atomic_store(&client->cluster, true);
    atomic_store(&client->hidden, false);
    const sn_reply *range = reply + 1;
    for (uint32_t i = 0; i < reply->size; i++, range = sn_reply_next(range)) {
        SN_TRY(read_slot_range(client, &link->endpoint, range));
    }
    return SEEN_OK;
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
    assign(client, 0, SN_SLOTS - 1, master);
    return SEEN_OK;
}

static seen_status ask_node(sn_client *client, uint16_t node, uint64_t deadline) {
    sn_link *link;
    SN_TRY(sn_node_borrow(client, node, deadline, &link));
    seen_status status = SEEN_OK;
    if (client->address->sentinel_master != NULL) {
        status = ask_sentinel(client, link, deadline);
    } else if (client->address->proxy) {
        assign(client, 0, SN_SLOTS - 1, node);
    } else {
        status = ask_server(client, node, link, deadline);
    }
    if (status != SEEN_OK) {
        status = sn_blame(&link->endpoint, status);
        sn_link_close(link);
        return status;
    }
    sn_node_return(client, node, link);
    return SEEN_OK;
}

static seen_status ask_around(sn_client *client, bool suspect, uint64_t deadline) {
    pthread_mutex_lock(&client->mutex);
    size_t count = client->address->sentinel_master != NULL ? client->address->endpoint_count
                                                            : client->node_count;
    pthread_mutex_unlock(&client->mutex);
    /* An informant that is cut off may repeat old news, so trouble moves on to the next. */
    size_t first = atomic_load(&client->informant) + (size_t)suspect;
    sn_failure refusal = {0};
    seen_status status = SEEN_ERR_UNAVAILABLE;
    for (size_t i = 0; i < count && status != SEEN_OK && (i == 0 || sn_ms_until(deadline) > 0);
         i++) {
        uint16_t node = (uint16_t)((first + i) % count);
        status = ask_node(client, node, sn_connect_deadline(client, deadline));
        atomic_store(&client->informant, node + (status != SEEN_OK && !suspect));
        sn_failure_keep(&refusal, status == SEEN_ERR_UNAVAILABLE ? SEEN_OK : status);
    }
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
    if (atomic_load(&client->standalone) ||
        (!suspect && client->address->sentinel_master == NULL)) {
        return SEEN_OK;
    }
    uint64_t now = sn_steady_ms();
    uint64_t asked_at = atomic_load(&client->asked_at);
    if (now < asked_at + (suspect ? MIN_PERIOD_MS : SENTINEL_PERIOD_MS) ||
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

typedef struct slot_probe {
    sn_job job;
    const char *prefix;
} slot_probe;

static void encode_probe(sn_job *job, sn_writer *writer) {
    char key[64];
    (void)snprintf(key, sizeof key, "%s{%u}", ((slot_probe *)job)->prefix, sn_slot_tag(job->slot));
    sn_write(writer, "EXISTS %s", key);
}

static seen_status decode_probe(sn_job *job, const sn_reply *reply) {
    (void)job;
    (void)reply;
    return SEEN_OK;
}

seen_status sn_client_learn_every_slot(sn_client *client, const char *prefix) {
    static const sn_job_ops operations = {encode_probe, decode_probe};
    SN_TRY(sn_client_run(client, (sn_jobs){0}));
    if (!atomic_load(&client->hidden)) {
        return SEEN_OK;
    }
    slot_probe *probes = calloc(SN_SLOTS, sizeof *probes);
    if (probes == NULL) {
        return sn_out_of_memory();
    }
    sn_jobs jobs = {0};
    for (int slot = 0; slot < SN_SLOTS; slot++) {
        probes[slot] = (slot_probe){{.ops = &operations, .slot = (uint16_t)slot}, prefix};
        sn_jobs_push(&jobs, &probes[slot].job);
    }
    seen_status status = sn_client_run(client, jobs);
    free(probes);
    return status;
}
