/* Asks the masters of a place what they can do, and keeps the answers in the place's capabilities.
 *
 * There is no background thread: a call that needs the capabilities repeats the probe when they
 * have grown old. Most probes are optional work for the client, so a silent master delays them only
 * briefly, and their failures are ignored. A proxy passes few of these commands on, and is not
 * probed. */
#include "place/probes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/geometry.h"
#include "core/module_wire.h"
#include "util/error.h"
#include "util/system.h"

enum {
    MAX_AGE_MS = 1000,
    /* A bulk write takes three shards' worth of the server's memory, for the bits to set, the reply
     * and the new string. Several such writes may be under way. */
    BULK_HEADROOM = 12 * SN_MAX_SHARD,
    /* A server that was filled to the brim would have no memory for its clients' buffers. */
    BUFFER_HEADROOM = 256 << 10
};

/* ---- One command to every master ---- */

/* `run` is sn_client_run or sn_client_try. */
static seen_status broadcast_by(seen_status (*run)(sn_client *, sn_exchanges), sn_place *place,
                                const char *command, sn_broadcast *broadcast) {
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    *broadcast = (sn_broadcast){0};
    SN_TRY(sn_client_masters(place->client, nodes, &count));
    broadcast->calls = calloc(count + 1, sizeof *broadcast->calls);
    if (broadcast->calls == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (; broadcast->count < count; broadcast->count++) {
        sn_call *call = &broadcast->calls[broadcast->count];
        sn_call_init(call, 0);
        call->exchange.to_node = true;
        call->exchange.node = nodes[broadcast->count];
        sn_write(&call->request, command);
        sn_exchanges_push(&exchanges, &call->exchange);
    }
    return run(place->client, exchanges);
}

seen_status sn_broadcast_run(sn_place *place, const char *command, sn_broadcast *broadcast) {
    return broadcast_by(sn_client_run, place, command, broadcast);
}

/* Like sn_broadcast_run, as optional work. */
static seen_status broadcast_try(sn_place *place, const char *command, sn_broadcast *broadcast) {
    return broadcast_by(sn_client_try, place, command, broadcast);
}

void sn_broadcast_free(sn_broadcast *broadcast) {
    for (size_t i = 0; i < broadcast->count; i++) {
        sn_call_free(&broadcast->calls[i]);
    }
    free(broadcast->calls);
    *broadcast = (sn_broadcast){0};
}

const char *sn_info_field(const sn_reply *info, const char *name) {
    if (info == NULL || info->type != SN_STRING) {
        return NULL;
    }
    size_t length = strlen(name);
    for (const char *line = strchr(info->text, '\n'); line != NULL; line = strchr(line + 1, '\n')) {
        if (strncmp(line + 1, name, length) == 0 && line[1 + length] == ':') {
            return line + length + 2;
        }
    }
    return NULL;
}

uint64_t sn_info_number(const sn_reply *info, const char *name) {
    const char *value = sn_info_field(info, name);
    return value != NULL ? strtoull(value, NULL, 10) : 0;
}

/* ---- The module ---- */

/* Returns true if a probe is due and the calling thread should make it. Of several threads only one
 * does, and the others go on with what is known. With a `max_age_ms` of 0 they all probe. */
static bool claim_due_probe(_Atomic uint64_t *probed_at, uint64_t max_age_ms) {
    uint64_t now = sn_steady_ms();
    uint64_t before = atomic_load(probed_at);
    return (before == 0 || now >= before + max_age_ms) &&
           (atomic_compare_exchange_strong(probed_at, &before, now) || max_age_ms == 0);
}

/* Does the work of sn_probe_module. `run` is sn_client_run, to wait for every master, or
 * sn_client_try. The status says whether every master answered. */
static seen_status probe_module_by(seen_status (*run)(sn_client *, sn_exchanges), sn_place *place,
                                   uint64_t max_age_ms) {
    const sn_address *address = &place->address;
    if (address->proxy || address->path == SN_PATH_PLAIN || address->path == SN_PATH_BULK ||
        !claim_due_probe(&place->module_probed_at, max_age_ms)) {
        return SEEN_OK;
    }
    sn_broadcast versions;
    seen_status status = broadcast_by(run, place, "SEEN.VERSION", &versions);
    size_t with_module = 0;
    for (size_t i = 0; i < versions.count; i++) {
        const sn_reply *reply = versions.calls[i].reply;
        sn_capabilities *server = &place->capabilities[versions.calls[i].exchange.node];
        if (reply != NULL) {
            server->module = reply->type == SN_INTEGER && reply->integer >= SN_WIRE_VERSION &&
                             sn_steady_ms() >= server->module_refused_until;
        }
        if (server->module) {
            with_module++;
        }
    }
    if (with_module == 0) {
        place->module_coverage = SN_MODULE_ON_NONE;
    } else {
        place->module_coverage =
            with_module < versions.count ? SN_MODULE_ON_SOME : SN_MODULE_ON_ALL;
    }
    sn_broadcast_free(&versions);
    return status;
}

void sn_probe_module(sn_place *place, uint64_t max_age_ms) {
    (void)probe_module_by(sn_client_try, place, max_age_ms);
}

seen_status sn_check_forced_module(const sn_location *location) {
    sn_place *place = location->place;
    if (place->address.path != SN_PATH_MODULE) {
        sn_probe_module(place, MAX_AGE_MS);
        return SEEN_OK;
    }
    seen_status status = probe_module_by(sn_client_run, place, 0);
    if (place->module_coverage != SN_MODULE_ON_ALL) {
        SN_TRY(status); /* a master that did not answer may well have the module */
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s asks for path=module, but a master lacks the module, or forbids it",
                       location->display);
    }
    return SEEN_OK;
}

const char *sn_place_path(sn_place *place, bool ask) {
    if (place->client == NULL) {
        return place->address.kind == SN_ADDRESS_MEMORY ? "memory" : "file";
    }
    if (place->address.path == SN_PATH_BULK) {
        return "bulk";
    }
    if (ask) {
        sn_probe_module(place, 0);
    }
    static const char *const paths[] = {[SN_MODULE_ON_NONE] = "plain",
                                        [SN_MODULE_ON_SOME] = "mixed",
                                        [SN_MODULE_ON_ALL] = "module"};
    return paths[atomic_load(&place->module_coverage)];
}

/* ---- Transactions, memory and replicas ---- */

/* An empty transaction, in two stages: EXEC is sent only once MULTI has been accepted. */
static void encode_transaction(sn_exchange *exchange, sn_writer *writer) {
    sn_write(writer, exchange->stage == 0 ? "MULTI" : "EXEC");
}

static seen_status decode_transaction(sn_exchange *exchange, const sn_reply *reply) {
    exchange->refused = reply->type == SN_ERROR;
    if (!exchange->refused) {
        exchange->stage = 1;
    }
    return SEEN_OK;
}

/* Finds out whether the node allows transactions, unless it is known to. A real transaction must
 * not be the test: if an ACL refuses MULTI, the commands after it run one by one. */
static void probe_transactions(sn_place *place, uint16_t node) {
    static const sn_exchange_ops operations = {encode_transaction, decode_transaction};
    sn_exchange exchange = {.ops = &operations, .node = node, .to_node = true};
    if (!place->capabilities[node].transactions) {
        (void)sn_client_try(place->client, sn_one_exchange(&exchange));
        place->capabilities[node].transactions = exchange.done;
    }
}

/* Where INFO is forbidden, a WAIT of 5 ms counts the replicas that keep up. */
static void count_replicas_by_wait(sn_place *place) {
    sn_broadcast broadcast;
    (void)broadcast_try(place, "WAIT 1 5", &broadcast);
    for (size_t i = 0; i < broadcast.count; i++) {
        const sn_reply *reply = broadcast.calls[i].reply;
        sn_capabilities *capabilities = &place->capabilities[broadcast.calls[i].exchange.node];
        if (reply != NULL && reply->type == SN_INTEGER && reply->integer > 0) {
            capabilities->replicas = (uint8_t)sn_min((uint64_t)reply->integer, UINT8_MAX);
        }
    }
    sn_broadcast_free(&broadcast);
}

/* Counts the replicas that INFO shows as online. A replica that is still loading cannot acknowledge
 * writes, so waiting for it would be in vain. */
static uint8_t count_online_replicas(const sn_reply *info) {
    uint8_t count = 0;
    for (const char *at = info->text; count < UINT8_MAX && (at = strstr(at, "state=online"));
         at++) {
        count++;
    }
    return count;
}

void sn_probe_load(sn_place *place) {
    if (place->address.proxy || !claim_due_probe(&place->load_probed_at, MAX_AGE_MS)) {
        return;
    }
    sn_broadcast broadcast;
    bool info_is_refused = false;
    (void)broadcast_try(place, "INFO", &broadcast);
    for (size_t i = 0; i < broadcast.count; i++) {
        const sn_reply *info = broadcast.calls[i].reply;
        uint16_t node = broadcast.calls[i].exchange.node;
        if (info == NULL) {
            continue;
        }
        uint64_t limit = sn_info_number(info, "maxmemory");
        place->capabilities[node].short_of_memory =
            limit != 0 && sn_info_number(info, "used_memory") + BULK_HEADROOM > limit;
        if (info->type == SN_STRING) {
            place->capabilities[node].replicas = count_online_replicas(info);
        } else {
            info_is_refused = true;
        }
        probe_transactions(place, node);
    }
    sn_broadcast_free(&broadcast);
    if (info_is_refused) {
        count_replicas_by_wait(place);
    }
}

/* ---- Checks ---- */

seen_status sn_connect_to_masters(sn_place *place, uint16_t nodes[SN_MAX_NODES], size_t *count) {
    SN_TRY(sn_client_masters(place->client, nodes, count));
    if (place->address.sentinel_master == NULL) {
        return SEEN_OK;
    }
    /* So far only a sentinel has answered, so the master's password has not been tried. */
    sn_broadcast broadcast;
    seen_status status = sn_broadcast_run(place, "ROLE", &broadcast);
    if (status == SEEN_OK && sn_reply_is_error(broadcast.calls[0].reply, "NOAUTH")) {
        status = sn_reply_expect(broadcast.calls[0].reply, SN_ARRAY);
    }
    sn_broadcast_free(&broadcast);
    return status;
}

/* PING alone proves too little: a proxy answers it by itself, and so does a master of a Cluster
 * that is down. So this reads a key first. It then pings a Cluster's masters, where any reply will
 * do. */
seen_status sn_ping(sn_place *place) {
    static const char key[] = "seen:ping";
    const sn_address *address = &place->address;
    if (place->client == NULL) {
        return address->kind == SN_ADDRESS_MEMORY || access(address->display, R_OK) == 0
                   ? SEEN_OK
                   : sn_fail_errno(errno, "reach", address->display);
    }
    sn_reply *reply;
    SN_TRY(sn_client_call(place->client, &(sn_exchange){.slot = sn_key_slot(key, strlen(key))},
                          &reply, "GETRANGE %s 0 0", key));
    seen_status status =
        sn_reply_is_error(reply, "NOPERM") ? SEEN_OK : sn_reply_expect(reply, SN_STRING);
    free(reply);
    if (status != SEEN_OK || !sn_client_is_cluster(place->client)) {
        return status;
    }
    sn_broadcast broadcast;
    status = sn_broadcast_run(place, "PING", &broadcast);
    sn_broadcast_free(&broadcast);
    return status;
}

seen_status sn_allow_for_stale_replica(sn_place *place, seen_status status) {
    if ((status != SEEN_ERR_NOT_FOUND && status != SEEN_ERR_LOST) || place->client == NULL ||
        place->address.proxy || sn_client_is_cluster(place->client)) {
        return status;
    }
    sn_failure absence = {0};
    sn_failure_keep(&absence, status);
    sn_broadcast broadcast;
    (void)broadcast_try(place, "INFO replication", &broadcast);
    const char *link_status =
        broadcast.count > 0 ? sn_info_field(broadcast.calls[0].reply, "master_link_status") : NULL;
    bool is_stale = link_status != NULL && strncmp(link_status, "up", 2) != 0;
    sn_broadcast_free(&broadcast);
    return is_stale ? sn_fail(SEEN_ERR_UNAVAILABLE,
                              "the server is a replica whose link to its master is down, so it may "
                              "only seem that %s",
                              absence.message)
                    : sn_failure_restore(&absence);
}

/* `call` holds one master's reply to INFO. If the reply gives no limit, the check passes. */
static seen_status check_node_room(const sn_location *location, const sn_call *call,
                                   uint64_t bytes) {
    uint64_t used = sn_info_number(call->reply, "used_memory");
    uint64_t maxmemory = sn_info_number(call->reply, "maxmemory");
    uint64_t limit =
        maxmemory != 0 ? maxmemory : sn_info_number(call->reply, "total_system_memory");
    if (limit == 0 || used + bytes <= limit) {
        return SEEN_OK;
    }
    return sn_fail(
        SEEN_ERR_FULL,
        "%s does not fit: it needs %" PRIu64 " more bytes on %s, where %s leaves %" PRIu64,
        location->display, bytes,
        sn_client_node_name(location->place->client, call->exchange.node).text,
        maxmemory != 0 ? "maxmemory" : "the machine's memory", limit - sn_min(limit, used));
}

seen_status sn_check_server_room(const sn_location *location, uint64_t bytes) {
    sn_place *place = location->place;
    if (place->address.proxy) {
        return SEEN_OK;
    }
    sn_broadcast broadcast;
    seen_status status = broadcast_try(place, "INFO memory", &broadcast);
    if (status != SEEN_ERR_MEMORY) {
        status = SEEN_OK; /* a master that did not answer is not checked */
    }
    for (size_t i = 0; i < broadcast.count && status == SEEN_OK; i++) {
        status = check_node_room(location, &broadcast.calls[i],
                                 bytes / broadcast.count + BUFFER_HEADROOM);
    }
    sn_broadcast_free(&broadcast);
    return status;
}
