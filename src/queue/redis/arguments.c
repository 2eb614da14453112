/* Writes the arguments of the queue's scripts in the form that scripts.c describes, and sorts
 * changes or rows into batches by partition. */
#include "queue/redis/arguments.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/geometry.h"
#include "util/error.h"

void sn_free_replies(sn_script_call *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(calls[i].reply);
    }
}

/* The last number is the length of the partition's list of given-up entries. In a Cluster each list
 * has room for twice its share, so that together the lists have the last SN_LISTED_GIVEN_UP entries
 * even if those are spread unevenly. */
void sn_policy_arguments(uint64_t *numbers, const seen_terms *policy, uint32_t partitions) {
    numbers[0] = policy->attempts;
    numbers[1] = policy->backoff_ms * 1000;
    numbers[2] = policy->lease_ms * 1000;
    numbers[3] = sn_min(SN_LISTED_GIVEN_UP, 2 * SN_LISTED_GIVEN_UP / partitions + 64);
}

void sn_write_policy(const uint64_t *numbers, sn_writer *writer) {
    for (size_t i = 0; i < SN_POLICY_ARGUMENTS; i++) {
        sn_write_number(writer, numbers[i]);
    }
}

/* Writes one argument, which is `head` followed by `rest`. */
static void write_packed(sn_writer *writer, const uint8_t *head, size_t head_size, seen_item rest) {
    uint8_t *bytes = sn_write_space(writer, head_size + rest.size);
    if (bytes != NULL) {
        memcpy(bytes, head, head_size);
        memcpy(bytes + head_size, rest.size > 0 ? rest.data : "", rest.size);
    }
}

void sn_write_changes(const sn_script_call *call, sn_writer *writer) {
    const sn_script_batch *batch = call->context;
    sn_write_policy(batch->policy, writer);
    for (size_t i = 0; i < call->argument_count - SN_POLICY_ARGUMENTS; i++) {
        const sn_entry_change *change = batch->elements[i];
        uint8_t head[24];
        sn_put(head, 8, change->hash.place);
        sn_put(head + 8, 8, change->hash.bits);
        sn_put(head + 16, 8, change->token);
        write_packed(writer, head, sizeof head, change->bytes);
    }
}

void sn_write_rows(const sn_script_call *call, sn_writer *writer) {
    const sn_script_batch *batch = call->context;
    sn_write_policy(batch->policy, writer);
    for (size_t i = 0; i < call->argument_count - SN_POLICY_ARGUMENTS; i++) {
        const sn_row *row = batch->elements[i];
        uint8_t head[SN_ROW_HEAD] = {(uint8_t)row->kind};
        sn_put(head + 1, 8, sn_bits_of_double((double)row->time));
        sn_put(head + 9, 8, row->hash.place);
        sn_put(head + 17, 8, row->hash.bits);
        write_packed(writer, head, sizeof head, row->bytes);
    }
}

seen_status sn_batch_by_partition(sn_batched_calls *all, sn_script_call model, const void *elements,
                                  size_t size, size_t hash_at, size_t count) {
    uint32_t partitions = model.backend->partitions;
    size_t most = count / SN_SCRIPT_BATCH + sn_min(count, partitions);
    *all = (sn_batched_calls){malloc(most * sizeof *all->calls),
                              malloc(most * sizeof *all->batches), 0};
    if (all->calls == NULL || all->batches == NULL) {
        return sn_out_of_memory();
    }
    sn_script_call *open[SN_MAX_PARTITIONS] = {0}; /* the call that each partition is filling */
    for (size_t i = 0; i < count; i++) {
        const char *element = (const char *)elements + i * size;
        model.partition = sn_scale(((const sn_hash *)(element + hash_at))->place, partitions);
        sn_script_call **call = &open[model.partition];
        if (*call == NULL || (*call)->argument_count == SN_POLICY_ARGUMENTS + SN_SCRIPT_BATCH) {
            model.context = memset(&all->batches[all->count], 0, sizeof all->batches->policy);
            model.argument_count = SN_POLICY_ARGUMENTS;
            *call = &all->calls[all->count++];
            **call = model;
        }
        all->batches[*call - all->calls].elements[(*call)->argument_count++ - SN_POLICY_ARGUMENTS] =
            element;
    }
    return SEEN_OK;
}

seen_status sn_free_batched_calls(sn_batched_calls *all, seen_status status) {
    sn_free_replies(all->calls, all->count);
    free(all->calls);
    free(all->batches);
    return status;
}
