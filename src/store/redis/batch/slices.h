/* From groups of items to the client's exchanges, a round trip at a time. */
#ifndef SEEN_STORE_REDIS_BATCH_SLICES_H
#define SEEN_STORE_REDIS_BATCH_SLICES_H

#include "store/redis/batch/path.h"

/* An answer inside a pass only: some layer could not be read for this item. */
enum {
    SN_UNREAD = 0x40,
    SN_COPY = 0x41 /* or it is an earlier item's copy, and waits for that one's answer */
};

/* What the exchanges of one pass share. */
typedef struct sn_batch {
    sn_redis *redis;
    sn_pass *pass;
    sn_epoch began_in;
    bool root_due;
    bool blind;        /* see blind.h */
    bool reads_first;  /* the layer may lack room for all the items, so none is written unread */
    bool began_full;   /* the layer was known to be full before this pass read anything */
    uint64_t reserved; /* the items that this pass has reserved room for; see capacity.h */
    uint64_t won;
    sn_failure outage; /* of some masters, while the others carry on */
    sn_slice *slices;  /* of the next round trip */
    size_t slice_count;
    size_t slice_capacity;
} sn_batch;

/* An item that an earlier write may have added stays unknown when it is found present. */
static inline seen_answer sn_present(seen_answer before) {
    return before == SEEN_UNKNOWN ? SEEN_UNKNOWN : SEEN_OLD;
}

/* NULL if out of memory. It may move the earlier slices. */
sn_slice *sn_add_slice(sn_batch *batch, sn_grouped *items, sn_group *group,
                       const sn_exchange_ops *ops);
/* As many as it takes to put all of the group's items through the step. */
seen_status sn_add_slices(sn_batch *batch, sn_grouped *items, sn_group *group, const sn_step *step);
/* Runs the slices, and notes in their groups what the shards' headers said. */
seen_status sn_run_slices(sn_batch *batch, seen_status (*run)(sn_client *, sn_exchanges));

#endif
