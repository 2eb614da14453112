/* Finding keys by pattern, on every master. */
#include <stdlib.h>

#include "store/redis/redis.h"

/* Gets one page of keys, all strings. */
typedef seen_status page_fn(sn_redis *redis, const sn_reply *keys, size_t count, void *context);

static seen_status scan_node(sn_redis *redis, uint16_t node, const char *pattern,
                             page_fn *each_page, void *context) {
    uint64_t cursor = 0;
    do {
        sn_reply *reply;
        SN_TRY(sn_client_call(redis->client, (sn_job){.slot = node, .to_node = true}, &reply,
                              "SCAN %u MATCH %s COUNT 1000", cursor, pattern));
        const sn_reply *keys;
        size_t count;
        seen_status status = sn_reply_expect_page(reply, &cursor, &keys, &count);
        if (status == SEEN_OK && count > 0) {
            status = each_page(redis, keys, count, context);
        }
        free(reply);
        SN_TRY(status);
    } while (cursor != 0);
    return SEEN_OK;
}

static seen_status scan(sn_redis *redis, const char *pattern, page_fn *each_page, void *context) {
    if (redis->store.address->proxy) {
        return sn_redis_proxy_cannot(redis, "a search for keys (SCAN)");
    }
    uint16_t nodes[SN_MAX_NODES];
    size_t count;
    SN_TRY(sn_client_learn_every_slot(redis->client, "seen:"));
    SN_TRY(sn_client_masters(redis->client, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        SN_TRY(scan_node(redis, nodes[i], pattern, each_page, context));
    }
    return SEEN_OK;
}

static seen_status delete_page(sn_redis *redis, const sn_reply *keys, size_t count, void *context) {
    (void)context;
    redis->found = true;
    sn_call *calls = calloc(count, sizeof *calls);
    if (calls == NULL) {
        return sn_out_of_memory();
    }
    sn_jobs jobs = {0};
    for (size_t i = 0; i < count; i++) {
        sn_call_init(&calls[i], sn_key_slot(keys[i].text, keys[i].size));
        sn_write(&calls[i].request, "DEL %b", keys[i].text, (size_t)keys[i].size);
        sn_jobs_push(&jobs, &calls[i].job);
    }
    seen_status status = sn_client_run(redis->client, jobs);
    for (size_t i = 0; i < count; i++) {
        status = status == SEEN_OK ? sn_reply_expect(calls[i].reply, SN_INTEGER) : status;
        sn_call_free(&calls[i]);
    }
    free(calls);
    return status;
}

seen_status sn_redis_delete_matching(sn_redis *redis, const char *pattern) {
    return scan(redis, pattern, delete_page, NULL);
}

typedef struct names {
    char **all;
    size_t count;
} names;

static seen_status holds_root(sn_redis *redis, const sn_reply *key, bool *is_root) {
    sn_record record = {.key = {.slot = sn_key_slot(key->text, key->size), .size = key->size}};
    if (key->size >= sizeof record.key.text) {
        return SEEN_OK;
    }
    memcpy(record.key.text, key->text, key->size);
    SN_TRY(sn_record_read(redis, &record));
    sn_root root;
    *is_root = sn_root_decode(record.bytes, record.size, &root) != SN_FOREIGN;
    return SEEN_OK;
}

static seen_status collect_page(sn_redis *redis, const sn_reply *keys, size_t count,
                                void *context) {
    names *found = context;
    char **all = realloc(found->all, (found->count + count) * sizeof *all);
    if (all == NULL) {
        return sn_out_of_memory();
    }
    found->all = all;
    for (size_t i = 0; i < count; i++) {
        bool is_root = false;
        SN_TRY(holds_root(redis, &keys[i], &is_root));
        const char *name = is_root ? sn_name_in_key(keys[i].text) : NULL;
        if (name != NULL) {
            all[found->count] = strdup(name);
            if (all[found->count++] == NULL) {
                return sn_out_of_memory();
            }
        }
    }
    return SEEN_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

seen_status sn_redis_list(sn_store *store, seen_name_fn each_name, void *context) {
    names found = {0};
    seen_status status = scan(sn_redis_of(store), "seen:{*}", collect_page, &found);
    if (status == SEEN_OK && found.count > 0) {
        qsort(found.all, found.count, sizeof *found.all, compare_names);
    }
    for (size_t i = 0; status == SEEN_OK && i < found.count; i++) {
        if (i == 0 || strcmp(found.all[i], found.all[i - 1]) != 0) { /* SCAN may repeat a key */
            each_name(context, found.all[i]);
        }
    }
    for (size_t i = 0; i < found.count; i++) {
        free(found.all[i]);
    }
    free(found.all);
    return status;
}
