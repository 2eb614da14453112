/* Packs slips and rows into the arguments of scripts, partition by partition. */
#ifndef SEEN_QUEUE_REDIS_PARCELS_H
#define SEEN_QUEUE_REDIS_PARCELS_H

#include "queue/redis/partitions.h"

enum {
    SN_TERMS = 4,
    SN_ROW_HEAD = 25 /* a kind, a time as a double, and a hash */
};

/* Some slips or rows, of one partition. */
typedef struct sn_parcel {
    uint64_t terms[SN_TERMS];
    const void *elements[SN_SCRIPT_BATCH];
} sn_parcel;

/* Script calls with their parcels. */
typedef struct sn_delivery {
    sn_script_call *calls;
    sn_parcel *parcels;
    size_t count;
} sn_delivery;

void sn_free_replies(sn_script_call *calls, size_t count);

void sn_set_terms(uint64_t *numbers, const seen_terms *terms, uint32_t partitions);

void sn_write_terms(const uint64_t *numbers, sn_writer *writer);

void sn_write_slips(const sn_script_call *call, sn_writer *writer);

void sn_write_rows(const sn_script_call *call, sn_writer *writer);

/* Each element is `size` bytes, with a hash at `hash_at`. */
seen_status sn_pack(sn_delivery *all, sn_script_call model, const void *elements, size_t size,
                    size_t hash_at, size_t count);

seen_status sn_finish_delivery(sn_delivery *all, seen_status status);

#endif
