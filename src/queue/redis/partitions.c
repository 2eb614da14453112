/* Creates a queue in Redis, and runs scripts on its partitions. The queue exists once its key
 * `seen:{NAME}:ID:queue` holds the number of partitions, which never changes. */
#include "queue/redis/partitions.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

enum {
    KEY_SIZE = 3 * SN_MAX_NAME + 80,
    /* Each master gets several partitions, so that a Cluster can gain masters and still share the
     * queue evenly. */
    PARTITIONS_FOR_A_MASTER = 4,
    FEWEST_IN_A_CLUSTER = 16
};

/* Chooses the number of partitions and stores it, unless another worker has stored a number
 * first. */
static seen_status make_queue(sn_client *client, const char *key, uint16_t slot) {
    uint16_t nodes[SN_MAX_NODES];
    size_t masters;
    SN_TRY(sn_client_masters(client, nodes, &masters));
    uint64_t count =
        sn_min(sn_max(PARTITIONS_FOR_A_MASTER * masters, FEWEST_IN_A_CLUSTER), SN_MAX_PARTITIONS);
    sn_reply *reply;
    SN_TRY(sn_client_call(client, &(sn_exchange){.slot = slot, .durable = true}, &reply,
                          "SET %s %u NX", key, sn_client_is_cluster(client) ? count : 1));
    seen_status status = reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STATUS);
    free(reply);
    return status;
}

/* Reads the number of partitions from the queue's key, and remembers it. `*count` is 0 if there is
 * no queue. */
static seen_status read_partition_count(sn_redis_backend *backend, const char *key, uint16_t slot,
                                        uint32_t *count) {
    const sn_location *location = backend->base.location;
    sn_reply *reply;
    SN_TRY(sn_client_call(location->place->client, &(sn_exchange){.slot = slot}, &reply, "GET %s",
                          key));
    seen_status status = reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STRING);
    uint64_t found = reply->type == SN_STRING ? strtoull(reply->text, NULL, 10) : 0;
    if (reply->type == SN_STRING && (found == 0 || found > SN_MAX_PARTITIONS)) {
        status = sn_fail(SEEN_ERR_FORMAT,
                         "the queue of %s is damaged: the key %s is no count of partitions",
                         location->display, key);
    }
    free(reply);
    SN_TRY(status);
    /* Only a count of 0 is replaced, since another thread may have created the queue after this
     * reply. */
    atomic_compare_exchange_strong(&backend->partitions, &(uint32_t){0}, (uint32_t)found);
    *count = backend->partitions;
    return SEEN_OK;
}

seen_status sn_find_partitions(sn_redis_backend *backend, bool make, uint32_t *count) {
    sn_place *place = backend->base.location->place;
    *count = backend->partitions;
    if (*count != 0) {
        return SEEN_OK;
    }
    char key[KEY_SIZE];
    int size = snprintf(key, sizeof key, "seen:{%s}:%016" PRIx64 ":queue", backend->name,
                        backend->base.id);
    uint16_t slot = sn_key_slot(key, (size_t)size);
    SN_TRY(read_partition_count(backend, key, slot, count));
    if (*count != 0 || !make) {
        return SEEN_OK;
    }
    if (place->address.proxy) {
        return sn_proxy_cannot(place, "a queue (EVAL and SCAN)");
    }
    /* Try a script first. A server that forbids scripts must not get a queue, since copying or
     * clearing the filter would then need scripts. */
    sn_script_call probe = {.backend = backend, .script = SN_SCRIPT_COUNT};
    seen_status status = sn_run_scripts(&probe, 1);
    free(probe.reply);
    SN_TRY(status);
    SN_TRY(make_queue(place->client, key, slot));
    SN_TRY(read_partition_count(backend, key, slot, count));
    return *count != 0 ? SEEN_OK
                       : sn_fail(SEEN_ERR_UNAVAILABLE, "the queue was made, but is not there");
}

/* Writes the call as EVALSHA at stage 0, and as EVAL with the script's text after that. */
static void encode(sn_exchange *exchange, sn_writer *writer) {
    const sn_script_call *call = (sn_script_call *)exchange;
    sn_write_start(writer, SN_SCRIPT_KEYS + call->argument_count,
                   exchange->stage == 0 ? "EVALSHA %s %u" : "EVAL %s %u",
                   (exchange->stage == 0 ? sn_script_digest : sn_script_text)(call->script),
                   (uint64_t)SN_SCRIPT_KEYS);
    char key[KEY_SIZE];
    char *suffix =
        key +
        snprintf(key, sizeof key,
                 "seen:%s:%016" PRIx64 ":queue:%" PRIu32 "{%" PRIu32 "}:", call->backend->name,
                 call->backend->base.id, call->partition, sn_slot_tag(exchange->slot));
    for (size_t i = 0; i < SN_SCRIPT_KEYS; i++) {
        sn_write_bytes(writer, key, (size_t)(stpcpy(suffix, sn_script_keys[i]) - key));
    }
    if (call->write_arguments != NULL) {
        call->write_arguments(call, writer);
    }
}

/* Turns a script's error reply into a status and a message that says what to do. */
static seen_status explain_error(const sn_script_call *call, const sn_reply *error) {
    const char *display = call->backend->base.location->display;
    if (sn_reply_is_error(error, "NOENTRY")) {
        return sn_fail(SEEN_ERR_LOST,
                       "the queue of %s has lost its entries, as by eviction; `seen clear` or "
                       "`seen drop` removes the rest",
                       display);
    }
    if (sn_reply_is_error(error, "NOPERM") || sn_reply_is_error(error, "ERR unknown command")) {
        return sn_fail(SEEN_ERR_UNSUPPORTED,
                       "the queue of %s needs Lua scripts (EVAL and EVALSHA), which the server "
                       "refuses; the filter itself needs none: %.120s",
                       display, error->text);
    }
    return sn_reply_expect(error, SN_ARRAY);
}

/* Keeps a copy of the reply. If the server lacks the script, this moves on to the next stage, so
 * that the call is sent again with the script's text. */
static seen_status decode(sn_exchange *exchange, const sn_reply *reply) {
    sn_script_call *call = (sn_script_call *)exchange;
    if (exchange->stage == 0 && sn_reply_is_error(reply, "NOSCRIPT")) {
        exchange->stage++;
        return SEEN_OK;
    }
    SN_TRY(reply->type == SN_ERROR ? explain_error(call, reply) : SEEN_OK);
    free(call->reply);
    call->reply = sn_reply_copy(reply);
    return call->reply != NULL ? SEEN_OK : sn_out_of_memory();
}

/* The partitions are spaced evenly over the slots, starting at a slot that the filter's id
 * chooses. */
seen_status sn_run_scripts(sn_script_call *calls, size_t count) {
    static const sn_exchange_ops operations = {encode, decode};
    sn_exchanges exchanges = {0};
    for (sn_script_call *call = calls; call < calls + count; call++) {
        uint64_t offset =
            (uint64_t)call->partition * SN_SLOTS / sn_max(call->backend->partitions, 1);
        call->exchange = (sn_exchange){.ops = &operations,
                                       .slot = (call->backend->base.id + offset) % SN_SLOTS,
                                       .durable = call->script != SN_SCRIPT_COUNT &&
                                                  call->script != SN_SCRIPT_LIST,
                                       .weight = (uint32_t)call->argument_count * 128};
        sn_exchanges_push(&exchanges, &call->exchange);
    }
    return count > 0 ? sn_client_run(calls->backend->base.location->place->client, exchanges)
                     : SEEN_OK;
}
