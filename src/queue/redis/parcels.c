#include "queue/redis/parcels.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/geometry.h"
#include "util/error.h"

void sn_free_replies(sn_script_call *calls, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(calls[i].reply);
    }
}

/* The lists of a Cluster have room for twice their share, so that together they have the last ones.
 */
void sn_set_terms(uint64_t *numbers, const seen_terms *terms, uint32_t partitions) {
    numbers[0] = terms->attempts;
    numbers[1] = terms->backoff_ms * 1000;
    numbers[2] = terms->lease_ms * 1000;
    numbers[3] = sn_min(SN_LISTED_GIVEN_UP, 2 * SN_LISTED_GIVEN_UP / partitions + 64);
}

void sn_write_terms(const uint64_t *numbers, sn_writer *writer) {
    for (size_t i = 0; i < SN_TERMS; i++) {
        sn_write_number(writer, numbers[i]);
    }
}

static void write_packed(sn_writer *writer, const uint8_t *head, size_t head_size, seen_item rest) {
    uint8_t *bytes = sn_write_space(writer, head_size + rest.size);
    if (bytes != NULL) {
        memcpy(bytes, head, head_size);
        memcpy(bytes + head_size, rest.size > 0 ? rest.data : "", rest.size);
    }
}

void sn_write_slips(const sn_script_call *call, sn_writer *writer) {
    const sn_parcel *slips = call->context;
    sn_write_terms(slips->terms, writer);
    for (size_t i = 0; i < call->argument_count - SN_TERMS; i++) {
        const sn_slip *slip = slips->elements[i];
        uint8_t head[24];
        sn_put(head, 8, slip->hash.place);
        sn_put(head + 8, 8, slip->hash.bits);
        sn_put(head + 16, 8, slip->token);
        write_packed(writer, head, sizeof head, slip->bytes);
    }
}

void sn_write_rows(const sn_script_call *call, sn_writer *writer) {
    const sn_parcel *rows = call->context;
    sn_write_terms(rows->terms, writer);
    for (size_t i = 0; i < call->argument_count - SN_TERMS; i++) {
        const sn_row *row = rows->elements[i];
        uint8_t head[SN_ROW_HEAD] = {(uint8_t)row->kind};
        sn_put(head + 1, 8, sn_bits_of_double((double)row->time));
        sn_put(head + 9, 8, row->hash.place);
        sn_put(head + 17, 8, row->hash.bits);
        write_packed(writer, head, sizeof head, row->bytes);
    }
}

seen_status sn_pack(sn_delivery *all, sn_script_call model, const void *elements, size_t size,
                    size_t hash_at, size_t count) {
    uint32_t partitions = model.shelf->partitions;
    size_t most = count / SN_SCRIPT_BATCH + sn_min(count, partitions);
    *all = (sn_delivery){malloc(most * sizeof *all->calls), malloc(most * sizeof *all->parcels), 0};
    if (all->calls == NULL || all->parcels == NULL) {
        return sn_out_of_memory();
    }
    sn_script_call *open[SN_MAX_PARTITIONS] = {0};
    for (size_t i = 0; i < count; i++) {
        const char *element = (const char *)elements + i * size;
        model.partition = sn_scale(((const sn_hash *)(element + hash_at))->place, partitions);
        sn_script_call **call = &open[model.partition];
        if (*call == NULL || (*call)->argument_count == SN_TERMS + SN_SCRIPT_BATCH) {
            model.context = memset(&all->parcels[all->count], 0, sizeof all->parcels->terms);
            model.argument_count = SN_TERMS;
            *call = &all->calls[all->count++];
            **call = model;
        }
        all->parcels[*call - all->calls].elements[(*call)->argument_count++ - SN_TERMS] = element;
    }
    return SEEN_OK;
}

seen_status sn_finish_delivery(sn_delivery *all, seen_status status) {
    sn_free_replies(all->calls, all->count);
    free(all->calls);
    free(all->parcels);
    return status;
}
