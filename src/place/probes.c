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

    /* A bulk write holds a delta, a reply and a new string, and several are under way. */
    BULK_HEADROOM = 12 * SN_MAX_SHARD
};

void sn_poll_free(sn_poll *poll) {
    for (size_t i = 0; i < poll->count; i++) {
        sn_call_free(&poll->calls[i]);
    }
    free(poll->calls);
    *poll = (sn_poll){0};
}

seen_status sn_poll_masters(sn_place *place, bool optional, const char *command, sn_poll *poll) {
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    *poll = (sn_poll){0};
    SN_TRY(sn_client_masters(place->client, nodes, &count));
    poll->calls = calloc(count + 1, sizeof *poll->calls);
    if (poll->calls == NULL) {
        return sn_out_of_memory();
    }
    sn_exchanges exchanges = {0};
    for (; poll->count < count; poll->count++) {
        sn_call *call = &poll->calls[poll->count];
        sn_call_init(call, nodes[poll->count]);
        call->exchange.to_node = true;
        sn_write(&call->request, command);
        sn_exchanges_push(&exchanges, &call->exchange);
    }
    return (optional ? sn_client_try : sn_client_run)(place->client, exchanges);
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

/* One thread takes the turn, and the others go on with what is known. */
static bool take_turn(_Atomic uint64_t *last, uint64_t max_age_ms) {
    uint64_t now = sn_steady_ms();
    uint64_t before = atomic_load(last);
    return (before == 0 || now >= before + max_age_ms) &&
           (atomic_compare_exchange_strong(last, &before, now) || max_age_ms == 0);
}

void sn_probe_module(sn_place *place, uint64_t max_age_ms) {
    const sn_address *address = &place->address;
    if (address->proxy || address->path == SN_PATH_PLAIN || address->path == SN_PATH_BULK ||
        !take_turn(&place->module_probed_at, max_age_ms)) {
        return;
    }
    sn_poll poll;
    (void)sn_poll_masters(place, address->path != SN_PATH_MODULE, "SEEN.VERSION", &poll);
    size_t having = 0;
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *reply = poll.calls[i].reply;
        sn_traits *traits = &place->traits[poll.calls[i].exchange.slot];
        if (reply != NULL) {
            traits->module = reply->type == SN_INTEGER && reply->integer >= SN_WIRE_VERSION &&
                             sn_steady_ms() >= traits->module_refused_until;
        }
        having += traits->module;
    }
    place->module_reach = having == 0 ? 0 : 1 + (having == poll.count);
    sn_poll_free(&poll);
}

/* Where an ACL refuses MULTI, the commands sent after it would run one by one. */
static void encode_transaction(sn_exchange *exchange, sn_writer *writer) {
    sn_write(writer, exchange->stage == 0 ? "MULTI" : "EXEC");
}

static seen_status decode_transaction(sn_exchange *exchange, const sn_reply *reply) {
    exchange->refused = reply->type == SN_ERROR;
    exchange->stage |= !exchange->refused;
    return SEEN_OK;
}

static void probe_transactions(sn_place *place, uint16_t node) {
    static const sn_exchange_ops operations = {encode_transaction, decode_transaction};
    sn_exchange exchange = {.ops = &operations, .slot = node, .to_node = true};
    if (!place->traits[node].transactions) {
        (void)sn_client_try(place->client, (sn_exchanges){&exchange, &exchange});
        place->traits[node].transactions = exchange.done;
    }
}

/* Where INFO is forbidden, the replicas that keep up show in a short WAIT. */
static void count_replicas_blindly(sn_place *place) {
    sn_poll poll;
    (void)sn_poll_masters(place, true, "WAIT 1 5", &poll);
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *reply = poll.calls[i].reply;
        sn_traits *traits = &place->traits[poll.calls[i].exchange.slot];
        if (reply != NULL && reply->type == SN_INTEGER && reply->integer > 0) {
            traits->replicas = (uint8_t)sn_min((uint64_t)reply->integer, UINT8_MAX);
        }
    }
    sn_poll_free(&poll);
}

/* A replica that is still loading cannot answer WAIT. */
static uint8_t count_online_replicas(const sn_reply *info) {
    uint8_t count = 0;
    for (const char *at = info->text; count < UINT8_MAX && (at = strstr(at, "state=online"));
         at++) {
        count++;
    }
    return count;
}

void sn_probe_load(sn_place *place) {
    if (place->address.proxy || !take_turn(&place->load_probed_at, MAX_AGE_MS)) {
        return;
    }
    sn_poll poll;
    bool blind = false;
    (void)sn_poll_masters(place, true, "INFO", &poll);
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *info = poll.calls[i].reply;
        uint16_t node = poll.calls[i].exchange.slot;
        if (info == NULL) {
            continue;
        }
        uint64_t limit = sn_info_number(info, "maxmemory");
        place->traits[node].short_of_memory =
            limit != 0 && sn_info_number(info, "used_memory") + BULK_HEADROOM > limit;
        if (info->type == SN_STRING) {
            place->traits[node].replicas = count_online_replicas(info);
        }
        blind |= info->type != SN_STRING;
        probe_transactions(place, node);
    }
    sn_poll_free(&poll);
    if (blind) {
        count_replicas_blindly(place);
    }
}

seen_status sn_check_forced_module(const sn_location *location) {
    sn_place *place = location->place;
    bool forced = place->address.path == SN_PATH_MODULE;
    sn_probe_module(place, forced ? 0 : MAX_AGE_MS);
    if (forced && place->module_reach < 2) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "%s asks for path=module, but a master lacks the module, or forbids it",
                       location->display);
    }
    return SEEN_OK;
}

seen_status sn_reach_masters(sn_place *place, uint16_t nodes[SN_MAX_NODES], size_t *count) {
    SN_TRY(sn_client_masters(place->client, nodes, count));
    if (place->address.sentinel_master == NULL) {
        return SEEN_OK;
    }
    sn_poll poll; /* so far only a sentinel has answered */
    seen_status status = sn_poll_masters(place, false, "ROLE", &poll);
    if (status == SEEN_OK && sn_reply_is_error(poll.calls[0].reply, "NOAUTH")) {
        status = sn_reply_expect(poll.calls[0].reply, SN_ARRAY);
    }
    sn_poll_free(&poll);
    return status;
}

/* A proxy answers PING by itself, and so does a master of a Cluster that is down; a read shows
 * both. Any refusal of PING shows that the server is up. */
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
    sn_poll poll;
    status = sn_poll_masters(place, false, "PING", &poll);
    sn_poll_free(&poll);
    return status;
}

seen_status sn_question_absence(sn_place *place, seen_status status) {
    if ((status != SEEN_ERR_NOT_FOUND && status != SEEN_ERR_LOST) || place->client == NULL ||
        place->address.proxy || sn_client_is_cluster(place->client)) {
        return status;
    }
    sn_failure absence = {0};
    sn_failure_keep(&absence, status);
    sn_poll poll;
    (void)sn_poll_masters(place, true, "INFO replication", &poll);
    const char *link =
        poll.count > 0 ? sn_info_field(poll.calls[0].reply, "master_link_status") : NULL;
    bool behind = link != NULL && strncmp(link, "up", 2) != 0;
    sn_poll_free(&poll);
    return behind ? sn_fail(SEEN_ERR_UNAVAILABLE,
                            "the server is a replica whose link to its master is down, so it may "
                            "only seem that %s",
                            absence.message)
                  : sn_failure_restore(&absence);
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
    static const char *const paths[] = {"plain", "mixed", "module"};
    uint8_t reach = atomic_load(&place->module_reach);
    return paths[reach];
}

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
        sn_client_node_name(location->place->client, call->exchange.slot).text,
        maxmemory != 0 ? "maxmemory" : "the machine's memory", limit - sn_min(limit, used));
}

seen_status sn_check_server_room(const sn_location *location, uint64_t bytes) {
    sn_place *place = location->place;
    if (place->address.proxy) {
        return SEEN_OK;
    }
    sn_poll poll;
    seen_status status = sn_poll_masters(place, true, "INFO memory", &poll);
    status = status == SEEN_ERR_MEMORY ? status : SEEN_OK;
    for (size_t i = 0; i < poll.count && status == SEEN_OK; i++) {
        /* Filling memory to the brim would leave none for the workers' own buffers. */
        status = check_node_room(location, &poll.calls[i], bytes / poll.count + (256 << 10));
    }
    sn_poll_free(&poll);
    return status;
}
