/* What the servers offer: the module, transactions, memory and replicas. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/module_wire.h"
#include "store/redis/redis.h"
#include "util/system.h"

enum {
    LOAD_MAX_AGE_MS = 1000,

    /* A bulk write holds a delta, a reply and a new string, and several are under way. */
    BULK_HEADROOM = 8 * SN_MAX_SHARD
};

void sn_poll_free(sn_poll *poll) {
    for (size_t i = 0; i < poll->count; i++) {
        sn_call_free(&poll->calls[i]);
    }
    free(poll->calls);
    *poll = (sn_poll){0};
}

seen_status sn_poll_masters(sn_redis *redis, bool optional, const char *command, sn_poll *poll) {
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    *poll = (sn_poll){0};
    SN_TRY(sn_client_masters(redis->client, nodes, &count));
    poll->calls = calloc(count + 1, sizeof *poll->calls);
    if (poll->calls == NULL) {
        return sn_out_of_memory();
    }
    sn_jobs jobs = {0};
    for (; poll->count < count; poll->count++) {
        sn_call *call = &poll->calls[poll->count];
        sn_call_init_on_node(call, nodes[poll->count]);
        sn_write(&call->request, command);
        sn_jobs_push(&jobs, &call->job);
    }
    return (optional ? sn_client_try : sn_client_run)(redis->client, jobs);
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
           atomic_compare_exchange_strong(last, &before, now);
}

void sn_probe_module(sn_redis *redis, uint64_t max_age_ms) {
    const sn_address *address = redis->store.address;
    if (address->proxy || address->path == SN_PATH_PLAIN || address->path == SN_PATH_BULK ||
        !take_turn(&redis->module_probed_at, max_age_ms)) {
        return;
    }
    sn_poll poll;
    (void)sn_poll_masters(redis, address->path != SN_PATH_MODULE, "SEEN.VERSION", &poll);
    size_t having = 0;
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *reply = poll.calls[i].reply;
        sn_traits *traits = &redis->traits[poll.calls[i].job.slot];
        if (reply != NULL) {
            traits->module = reply->type == SN_INTEGER && reply->integer >= SN_WIRE_VERSION &&
                             sn_steady_ms() >= traits->module_refused_until;
        }
        having += traits->module;
    }
    redis->module_reach = having == 0 ? 0 : 1 + (having == poll.count);
    sn_poll_free(&poll);
}

/* Where an ACL refuses MULTI, the commands sent after it would run one by one. */
static void encode_transaction(sn_job *job, sn_writer *writer) {
    sn_write(writer, job->stage == 0 ? "MULTI" : "EXEC");
}

static seen_status decode_transaction(sn_job *job, const sn_reply *reply) {
    job->refused = reply->type == SN_ERROR;
    job->stage |= !job->refused;
    return SEEN_OK;
}

static void probe_transactions(sn_redis *redis, uint16_t node) {
    static const sn_job_ops operations = {encode_transaction, decode_transaction};
    sn_job job = {.ops = &operations, .slot = node, .to_node = true};
    if (!redis->traits[node].transactions) {
        (void)sn_client_try(redis->client, (sn_jobs){&job, &job});
        redis->traits[node].transactions = job.done;
    }
}

/* Where INFO is forbidden, the replicas that keep up show in a short WAIT. */
static void count_replicas_blindly(sn_redis *redis) {
    sn_poll poll;
    (void)sn_poll_masters(redis, true, "WAIT 1 5", &poll);
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *reply = poll.calls[i].reply;
        sn_traits *traits = &redis->traits[poll.calls[i].job.slot];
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

void sn_probe_load(sn_redis *redis) {
    if (redis->store.address->proxy || !take_turn(&redis->load_probed_at, LOAD_MAX_AGE_MS)) {
        return;
    }
    sn_poll poll;
    bool blind = false;
    (void)sn_poll_masters(redis, true, "INFO", &poll);
    for (size_t i = 0; i < poll.count; i++) {
        const sn_reply *info = poll.calls[i].reply;
        uint16_t node = poll.calls[i].job.slot;
        if (info == NULL) {
            continue;
        }
        uint64_t limit = sn_info_number(info, "maxmemory");
        redis->traits[node].short_of_memory =
            limit != 0 && sn_info_number(info, "used_memory") + BULK_HEADROOM > limit;
        if (info->type == SN_STRING) {
            redis->traits[node].replicas = count_online_replicas(info);
        }
        blind |= info->type != SN_STRING;
        probe_transactions(redis, node);
    }
    sn_poll_free(&poll);
    if (blind) {
        count_replicas_blindly(redis);
    }
}

const char *sn_redis_path(sn_store *store, bool ask) {
    sn_redis *redis = sn_redis_of(store);
    if (store->address->path == SN_PATH_BULK) {
        return "bulk";
    }
    if (ask) {
        sn_probe_module(redis, 0);
    }
    static const char *const paths[] = {"plain", "mixed", "module"};
    uint8_t reach = atomic_load(&redis->module_reach);
    return paths[reach];
}

static seen_status check_node_room(sn_redis *redis, const sn_call *call, uint64_t bytes) {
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
        redis->store.address->display, bytes,
        sn_client_node_name(redis->client, call->job.slot).text,
        maxmemory != 0 ? "maxmemory" : "the machine's memory", limit - sn_min(limit, used));
}

seen_status sn_redis_check_room(sn_store *store, uint64_t bytes) {
    sn_redis *redis = sn_redis_of(store);
    if (store->address->proxy) {
        return SEEN_OK;
    }
    sn_poll poll;
    seen_status status = sn_poll_masters(redis, true, "INFO memory", &poll);
    status = status == SEEN_ERR_MEMORY ? status : SEEN_OK;
    for (size_t i = 0; i < poll.count && status == SEEN_OK; i++) {
        /* Filling memory to the brim would leave none for the workers' own buffers. */
        status = check_node_room(redis, &poll.calls[i], bytes / poll.count + (256 << 10));
    }
    sn_poll_free(&poll);
    return status;
}
