/* A batch sorted by shard, and the three paths that can take it to a server. */
#ifndef SEEN_STORE_REDIS_BATCH_SHEET_H
#define SEEN_STORE_REDIS_BATCH_SHEET_H

#include "store/redis/redis.h"

typedef struct sn_path_ops sn_path_ops;

/* The unanswered items of one shard, in their order in the batch. */
typedef struct sn_group {
    uint32_t shard;
    uint32_t first; /* in the sheet's arrays */
    uint32_t count;
    const sn_path_ops *path;
    bool looked;  /* the items are known to be absent, and `stored` is known */
    bool counted; /* `stored` is known */
    bool sealed;
    bool refused;    /* its path was refused, so it takes the plain one */
    bool reserved;   /* the count was raised before the write */
    uint64_t stored; /* the shard's count */
    int64_t owed;    /* winners, less what the count was raised by */
} sn_group;

typedef struct sn_sheet {
    const sn_layer *layer;
    sn_hash *hashes;
    uint32_t *origins; /* each item's place in the visit */
    uint32_t *lanes;   /* those to write, after a look */
    uint8_t *absent;   /* what the last job found */
    sn_group *groups;
    size_t group_count;
    uint64_t epoch; /* the client's, before any look */
} sn_sheet;

/* Sorts the visit's items that are still SEEN_SKIPPED. */
seen_status sn_sheet_fill(sn_redis *redis, sn_sheet *sheet, const sn_layer *layer,
                          const sn_visit *visit);
void sn_sheet_free(sn_redis *redis, sn_sheet *sheet);

/* A job on some of a group's items, which fills in their `absent`. */
typedef struct sn_task {
    sn_shard_job shard;
    sn_sheet *sheet;
    sn_group *group;
    uint32_t first;
    uint32_t count;
    uint32_t written; /* how many of them a write added, from the first on */
    uint32_t charged; /* what it raised the shard's count by */
    uint64_t quota;   /* for a path that can stop at one */
    int64_t change;   /* for a job that only changes the count */
    bool forbidden;   /* the server refused it for what it is, not because its slot is moving */
} sn_task;

/* What one bit of a BITFIELD costs on the wire. */
enum {
    SN_BYTES_PER_BIT = 42
};

typedef struct sn_step {
    sn_job_ops ops;
    uint32_t max_items;
    void (*prepare)(sn_task *task); /* sets what the client should know of the job */
} sn_step;

struct sn_path_ops {
    sn_step look;
    sn_step write;
};

extern const sn_path_ops sn_plain_path;
extern const sn_path_ops sn_bulk_path;
extern const sn_path_ops sn_module_path;

/* The cheapest path for `count` items of a shard that its server offers. */
const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, uint32_t shard,
                                  size_t count, bool write, bool looked);
/* Notes that a server refused a job, so that the next choice differs. */
void sn_path_refused(sn_redis *redis, const sn_task *task);

static inline uint32_t sn_all_lanes(const sn_layer *layer) {
    return UINT32_MAX >> (32 - layer->geometry.lanes);
}

#endif
