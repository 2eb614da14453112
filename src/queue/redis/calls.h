/* Runs scripts on a queue's partitions. lua/partition.lua is the other side of this file. */
#ifndef SEEN_QUEUE_REDIS_CALLS_H
#define SEEN_QUEUE_REDIS_CALLS_H

#include "queue/redis/recent.h"
#include "queue/redis/scripts.h"

enum {
    SN_POLICY_SIZE = 5 * 8
};

typedef struct sn_script_call sn_script_call;

/* One run of a script on one partition. */
struct sn_script_call {
    sn_exchange exchange; /* sn_send_scripts fills this in */

    /* The caller sets these. The script's opening comment says what it makes of them. */
    sn_redis_backend *backend;
    sn_script script;
    uint32_t partition;
    const char *action;      /* or NULL */
    const seen_terms *terms; /* or NULL */
    uint64_t amount;
    /* The script gets one argument for each element, or else `argument`. */
    seen_item argument;
    const void **elements;
    size_t element_count;
    void (*write_element)(const void *element, sn_writer *writer);
    uint32_t weight; /* about the bytes of the elements */
    /* While the partition's keys lie on two masters, the call is not waited for. It is then left
     * with no results, and does not fail the run. */
    bool skips_migrating;
    bool is_optional; /* in the first call of a run: do not wait for a server that is away */
    /* Unless it is NULL, this reads the results as soon as they come, perhaps more than once. A
     * failure counts as a malformed reply. */
    bool (*accept)(sn_script_call *call);
    const char *const *more_keys; /* of the same slot, to follow the partition's own */
    uint32_t more_key_count;
    uint32_t partition_count; /* only while the queue is being created */

    /* These tell the outcome, once the exchange is `done`. */
    const sn_reply *results; /* what follows the reply's header; none is an array */
    size_t result_count;
    uint64_t now;   /* by the partition's clock */
    int64_t offset; /* of that clock from Unix time */
    sn_tally tally;
    bool has_finished; /* for SN_SCRIPT_FINISH */

    /* Only calls.c uses these. */
    bool sends_text;
    bool was_in_doubt; /* before the latest attempt */
    uint32_t channel;
    sn_reply *reply;
    sn_expectation expected;
    uint64_t lost_at;
    uint64_t serial;
    uint64_t sent_at;
};

/* Runs the calls that are not done yet, in one round trip. Calls on the same partition run in their
 * order. The caller frees the replies, even after a failure. */
seen_status sn_send_scripts(sn_script_call *calls, size_t count);
void sn_free_replies(sn_script_call *calls, size_t count);

/* Fails with SEEN_ERR_UNAVAILABLE if any call was skipped because its slot is migrating. */
seen_status sn_expect_no_skips(const sn_script_call *calls, size_t count);

/* Whether the call's results begin with these types, where 'i' is an integer that is not negative
 * and 's' a string. */
bool sn_results_are(const sn_script_call *call, const char *types);

/* The `accept` of a call whose result is a number. */
bool sn_accept_number(sn_script_call *call);

uint16_t sn_partition_slot(const sn_redis_backend *backend, uint32_t partition, uint32_t count);
/* Writes the key of a partition that has this position among its keys. */
size_t sn_partition_key(const sn_redis_backend *backend, uint32_t partition, uint32_t count,
                        size_t position, char *key);
enum {
    SN_QUEUE_KEY_SIZE = 3 * SN_MAX_NAME + 80
};

/* Scripts get and give large numbers as doubles. This returns the position after the number. */
uint8_t *sn_put_number(uint8_t *at, uint64_t number);
void sn_policy_encode(const seen_terms *policy, uint8_t bytes[SN_POLICY_SIZE]);

/* ---- Batches ---- */

/* Calls whose elements are some of an array's. */
typedef struct sn_script_batches {
    sn_script_call *calls;
    const void **elements;
    size_t count;
} sn_script_batches;

/* Sorts `count` elements by their partitions, keeping their order, and makes as few calls like
 * `model` as can hold them. Each element is `size` bytes and starts with its sn_hash, and
 * `weigh` gives its bytes in a request. The caller frees `batches`, even after a failure. */
seen_status sn_make_batches(sn_script_batches *batches, const sn_script_call *model,
                            const void *elements, size_t size, size_t count,
                            size_t (*weigh)(const void *element));
/* Frees the calls and their replies, and returns `status`. */
seen_status sn_free_batches(sn_script_batches *batches, seen_status status);

#endif
