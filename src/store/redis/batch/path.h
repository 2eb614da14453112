/* The paths that take a group of items to its shard, and the choice among them. */
#ifndef SEEN_STORE_REDIS_BATCH_PATH_H
#define SEEN_STORE_REDIS_BATCH_PATH_H

#include "store/redis/batch/groups.h"
#include "store/redis/shard_exchange.h"
#include "util/events.h"

/* An exchange on some of a group's items, which fills in their `absent`. */
typedef struct sn_slice {
    sn_shard_exchange shard;
    sn_grouped *items;
    sn_group *group;
    uint32_t first;
    uint32_t count;
    uint32_t written;  /* how many of them a write added, from the first on */
    uint32_t charged;  /* what it raised the shard's count by */
    uint64_t quota;    /* for a path that stops at one */
    int64_t change;    /* for an exchange that only changes the count */
    bool may_join;     /* its command can take further slices of the same step */
    uint32_t joined;   /* how many of those after it do go in its exchange */
    bool join_refused; /* the server takes the command, but not with several slices */
    bool forbidden;    /* the server refused it for what it is, not because its slot is moving */
} sn_slice;

typedef struct sn_step {
    sn_exchange_ops ops;
    uint32_t max_items;
    void (*prepare)(sn_slice *slice); /* sets what the client should know of the exchange */
} sn_step;

typedef struct sn_path_ops {
    sn_event event; /* of each request */
    sn_step read;
    sn_step write;
    bool finds_lanes;    /* its read says which of an item's bits are clear */
    bool stops_at_quota; /* its write minds the shard's room by itself */
    /* Whether its write needs no read first. */
    bool (*writes_unread)(const sn_pass *pass, bool blind);
    /* Notes that a server refused a slice, so that the next choice differs. */
    void (*note_refusal)(sn_traits *traits, const sn_slice *slice);
} sn_path_ops;

extern const sn_path_ops sn_plain_path; /* which no server refuses */
extern const sn_path_ops sn_bulk_path;
extern const sn_path_ops sn_module_path;

enum {
    SN_BYTES_PER_BIT = 42, /* what one bit of a BITFIELD costs on the wire */
    SN_FEW = 8,            /* for so few items, a round trip matters more than the server's work */
    SN_REFUSAL_MS = 2000   /* how long to leave alone what a server refused */
};

/* The cheapest path for the group that its server offers. */
const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, const sn_group *group,
                                  bool write);

#endif
