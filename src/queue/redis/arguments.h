/* Writes the arguments of the queue's scripts, and splits a call's changes or rows into batches,
 * each for one run of a script on one partition. */
#ifndef SEEN_QUEUE_REDIS_ARGUMENTS_H
#define SEEN_QUEUE_REDIS_ARGUMENTS_H

#include "queue/redis/partitions.h"

enum {
    SN_POLICY_ARGUMENTS = 4, /* a script that changes entries gets these first; see scripts.c */
    SN_ROW_HEAD = 25 /* before a row's bytes: its kind, its time as a double, and its hash */
};

/* The arguments of one run of a script. The call's `argument_count` says how many are in use. */
typedef struct sn_script_batch {
    uint64_t policy[SN_POLICY_ARGUMENTS];
    const void *elements[SN_SCRIPT_BATCH]; /* each is an sn_entry_change, or each is an sn_row */
} sn_script_batch;

/* Script calls, each of which has the batch with the same index as its context. */
typedef struct sn_batched_calls {
    sn_script_call *calls;
    sn_script_batch *batches;
    size_t count;
} sn_batched_calls;

void sn_free_replies(sn_script_call *calls, size_t count);

/* Turns a retry policy into the SN_POLICY_ARGUMENTS numbers that a script gets. */
void sn_policy_arguments(uint64_t *numbers, const seen_terms *policy, uint32_t partitions);
void sn_write_policy(const uint64_t *numbers, sn_writer *writer);

/* Each of these is the `write_arguments` of a call whose context is an sn_script_batch. */
void sn_write_changes(const sn_script_call *call, sn_writer *writer);
void sn_write_rows(const sn_script_call *call, sn_writer *writer);

/* Sorts `count` elements into batches by their partitions, keeping their order, and makes a call
 * like `model` for each batch. Each element is `size` bytes, with an sn_hash at offset `hash_at`.
 * The batches' policies are left as zeros. The caller frees `all`, even after a failure. */
seen_status sn_batch_by_partition(sn_batched_calls *all, sn_script_call model, const void *elements,
                                  size_t size, size_t hash_at, size_t count);
/* Frees the calls, their replies and their batches, and returns `status`. */
seen_status sn_free_batched_calls(sn_batched_calls *all, seen_status status);

#endif
