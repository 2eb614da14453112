/* Finds and creates a queue in Redis. Creating it takes three steps, each of which any worker may
 * repeat: store the number of partitions in the key `seen:{NAME}:ID:queue`, make every key of every
 * partition, and raise the filter's mark. Once the mark is up, a key that is missing has been lost.
 */
#include "queue/redis/partitions.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"

/* Release 1.1 stored the number alone, and refuses a queue whose key starts with this. */
#define PREFIX "partitions "

typedef struct count_key {
    char text[SN_QUEUE_KEY_SIZE];
    uint16_t slot;
} count_key;

static count_key count_key_of(const sn_redis_backend *backend) {
    count_key key;
    int size = snprintf(key.text, sizeof key.text, "seen:{%s}:%016" PRIx64 ":queue", backend->name,
                        backend->base.id);
    key.slot = sn_key_slot(key.text, (size_t)size);
    return key;
}

/* ---- The number of partitions ---- */

/* Gives 0 unless the text is a number of partitions. */
static uint32_t parse_count(const char *text) {
    char *end;
    unsigned long count = strtoul(text, &end, 10);
    return *end == '\0' && count <= SN_MAX_PARTITIONS ? (uint32_t)count : 0;
}

seen_status sn_read_partition_count(sn_redis_backend *backend, uint32_t *count) {
    count_key key = count_key_of(backend);
    sn_reply *reply;
    SN_TRY(sn_client_call(sn_client_of(backend), &(sn_exchange){.slot = key.slot}, &reply, "GET %s",
                          key.text));
    bool has_prefix = reply->type == SN_STRING && strncmp(reply->text, PREFIX, strlen(PREFIX)) == 0;
    *count = has_prefix ? parse_count(reply->text + strlen(PREFIX)) : 0;
    seen_status status = SEEN_OK;
    if (reply->type == SN_STRING && parse_count(reply->text) != 0) {
        *count = parse_count(reply->text);
        status = sn_queue_is_old(&backend->base);
    } else if (*count == 0 && (reply->type == SN_STRING || sn_reply_is_error(reply, "WRONGTYPE"))) {
        status = sn_queue_damaged(&backend->base, "its number of partitions does not decode");
    } else if (reply->type != SN_NIL) {
        status = sn_reply_expect(reply, SN_STRING);
    }
    free(reply);
    return status;
}

seen_status sn_write_partition_count(sn_redis_backend *backend, uint32_t count, bool replaces) {
    count_key key = count_key_of(backend);
    char value[32];
    (void)snprintf(value, sizeof value, PREFIX "%" PRIu32, count);
    sn_reply *reply;
    SN_TRY(sn_client_call(sn_client_of(backend), &(sn_exchange){.slot = key.slot, .durable = true},
                          &reply, replaces ? "SET %s %s" : "SET %s %s NX", key.text, value));
    seen_status status = reply->type == SN_NIL ? SEEN_OK : sn_reply_expect(reply, SN_STATUS);
    free(reply);
    return status;
}

seen_status sn_choose_partition_count(sn_redis_backend *backend, uint32_t *count) {
    uint16_t nodes[SN_MAX_NODES];
    size_t masters;
    SN_TRY(sn_client_masters(sn_client_of(backend), nodes, &masters));
    uint64_t spread = sn_max(SN_PARTITIONS_FOR_A_MASTER * masters, SN_FEWEST_IN_A_CLUSTER);
    *count = sn_client_is_cluster(sn_client_of(backend))
                 ? (uint32_t)sn_min(spread, SN_MAX_PARTITIONS)
                 : 1;
    return SEEN_OK;
}

seen_status sn_adopt_partition_count(sn_redis_backend *backend, uint32_t count) {
    pthread_mutex_lock(&backend->mutex);
    if (backend->partitions == NULL &&
        (backend->partitions = calloc(count, sizeof *backend->partitions)) != NULL) {
        backend->partition_count = count;
    }
    pthread_mutex_unlock(&backend->mutex);
    if (backend->partition_count == 0) {
        return sn_out_of_memory();
    }
    return backend->partition_count == count
               ? SEEN_OK
               : sn_fail(SEEN_ERR_LOST, "the queue of %s has been made anew: open the filter again",
                         backend->base.location->display);
}

/* ---- Creating ---- */

/* After a rollback, the policy that this handle last read is put back too. */
static seen_status make_keys(sn_redis_backend *backend, uint32_t count) {
    size_t total = (size_t)count * SN_PARTITION_KEYS;
    sn_script_call *calls = calloc(total, sizeof *calls);
    if (calls == NULL) {
        return sn_out_of_memory();
    }
    uint8_t bytes[SN_POLICY_SIZE];
    seen_terms policy = sn_backend_policy(&backend->base);
    sn_policy_encode(&policy, bytes);
    for (size_t i = 0; i < total; i++) {
        calls[i] = (sn_script_call){.backend = backend,
                                    .script = SN_SCRIPT_CREATE,
                                    .partition = (uint32_t)(i / SN_PARTITION_KEYS),
                                    .partition_count = count,
                                    .amount = i % SN_PARTITION_KEYS,
                                    .argument = {bytes, sizeof bytes}};
    }
    seen_status status = sn_send_scripts(calls, total);
    free(calls);
    return status;
}

static seen_status make_queue(sn_redis_backend *backend) {
    sn_place *place = backend->base.location->place;
    if (place->address.proxy) {
        return sn_proxy_cannot(place, "a queue (EVAL and SCAN)");
    }
    uint32_t count = backend->partition_count;
    SN_TRY(count == 0 ? sn_choose_partition_count(backend, &count) : SEEN_OK);
    SN_TRY(sn_write_partition_count(backend, count, false));
    SN_TRY(sn_read_partition_count(backend, &count));
    if (count == 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the queue was made, but is not there");
    }
    SN_TRY(make_keys(backend, count));
    SN_TRY(sn_queue_mark(&backend->base));
    return sn_adopt_partition_count(backend, count);
}

/* ---- Finding ---- */

static seen_status find(sn_redis_backend *backend, bool make) {
    uint32_t count;
    SN_TRY(sn_read_partition_count(backend, &count));
    bool is_marked = backend->base.store->queue_mark != 0;
    if (is_marked != (count != 0) || (make && !is_marked)) {
        SN_TRY(sn_queue_read_mark(&backend->base, &is_marked));
    }
    if (!is_marked) {
        return make ? make_queue(backend) : SEEN_OK;
    }
    /* The queue may have been made since the first reading. */
    SN_TRY(count == 0 ? sn_read_partition_count(backend, &count) : SEEN_OK);
    if (count == 0) {
        char what[SN_QUEUE_KEY_SIZE + 32];
        (void)snprintf(what, sizeof what, "the key %s is missing", count_key_of(backend).text);
        return sn_queue_lost(&backend->base, what);
    }
    return sn_adopt_partition_count(backend, count);
}

seen_status sn_find_partitions(sn_redis_backend *backend, bool make, uint32_t *count) {
    SN_TRY(backend->partition_count == 0 ? find(backend, make) : SEEN_OK);
    *count = backend->partition_count;
    return SEEN_OK;
}

/* Each partition's state has the number too, and the slot of the first does not depend on it. */
static seen_status read_count_in_first_partition(sn_redis_backend *backend, uint32_t *count) {
    char key[SN_QUEUE_KEY_SIZE];
    size_t size = sn_partition_key(backend, 0, 1, 0, key);
    sn_reply *reply;
    SN_TRY(sn_client_call(sn_client_of(backend), &(sn_exchange){.slot = sn_key_slot(key, size)},
                          &reply, "HGET %s %s", key, ""));
    *count = reply->type == SN_STRING ? parse_count(reply->text) : 0;
    free(reply);
    return SEEN_OK;
}

seen_status sn_recover_partitions(sn_redis_backend *backend, uint32_t *count, bool *was_lost) {
    *count = 0;
    *was_lost = false;
    seen_status status = sn_read_partition_count(backend, count);
    SN_TRY(status == SEEN_ERR_FORMAT ? SEEN_OK : status);
    if (status == SEEN_OK && *count == 0 && backend->base.store->queue_mark == 0) {
        return SEEN_OK;
    }
    bool is_marked;
    SN_TRY(sn_queue_read_mark(&backend->base, &is_marked));
    if (!is_marked) {
        *count = 0;
        return status;
    }
    SN_TRY(*count == 0 && status == SEEN_OK ? sn_read_partition_count(backend, count) : SEEN_OK);
    if (*count == 0) {
        *was_lost = true;
        *count = backend->partition_count;
        SN_TRY(*count == 0 ? read_count_in_first_partition(backend, count) : SEEN_OK);
        SN_TRY(*count == 0 ? sn_choose_partition_count(backend, count) : SEEN_OK);
        SN_TRY(sn_write_partition_count(backend, *count, true));
    }
    return sn_adopt_partition_count(backend, *count);
}

/* If the mark is up, another worker may have made the queue again just now. So the calls get a
 * second try in either case. */
seen_status sn_run_scripts(sn_script_call *calls, size_t count) {
    seen_status status = sn_send_scripts(calls, count);
    if (status != SEEN_ERR_LOST) {
        return status;
    }
    bool is_marked;
    SN_TRY(sn_queue_read_mark(&calls->backend->base, &is_marked));
    if (!is_marked && (calls->script == SN_SCRIPT_COUNT || calls->script == SN_SCRIPT_LIST)) {
        /* The rollback may have brought back a queue of release 1.1, which is not empty. */
        return sn_read_partition_count(calls->backend, &(uint32_t){0});
    }
    SN_TRY(is_marked ? SEEN_OK : make_queue(calls->backend));
    return sn_send_scripts(calls, count);
}
