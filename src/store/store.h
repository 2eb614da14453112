/* What the filter layer needs of a place that keeps bits. A store knows records, shards and
 * leases; when to add or retire a layer is not its concern. Threads may share one. */
#ifndef SEEN_STORE_STORE_H
#define SEEN_STORE_STORE_H

#include "address/address.h"
#include "core/format.h"

/* An answer inside the library only: the item set bits in a layer that had been sealed meanwhile,
 * so it must contend in the next. */
enum {
    SN_LATE = 0x80
};

/* One pass of a batch over the live layers. Items that an older layer has are SEEN_OLD; the rest
 * are looked up in, or added to, the last. An add leaves SEEN_SKIPPED where it found no room. */
typedef struct sn_visit {
    const sn_layer *layers;
    size_t layer_count;
    bool add;
    bool bounded; /* a shard takes no more than its quota */
    const sn_hash *hashes;
    size_t count;

    seen_answer *answers; /* SEEN_SKIPPED on entry */
    bool stale;           /* the last layer has a successor */
    bool full;            /* an item found its shard at the quota */
    /* How many shards of the last layer had their counts read, and the sum of those. */
    uint64_t counted_shards;
    uint64_t counted_items;
} sn_visit;

typedef struct sn_shard_state {
    const char *problem; /* NULL, or what is wrong, such as "is missing" */
    uint64_t count;
    uint64_t set_bits;
} sn_shard_state;

typedef enum sn_lease_action {
    SN_LEASE_TAKE,    /* SEEN_NEW, SEEN_YOURS or SEEN_BUSY, as seen_claim describes */
    SN_LEASE_RELEASE, /* SEEN_YOURS or SEEN_BUSY; `duration_ms` is the cooldown */
    SN_LEASE_END      /* whoever holds it; `answers` is unused */
} sn_lease_action;

typedef struct sn_lease_request {
    sn_lease_action action;
    uint64_t owner;  /* never 0, which marks a cooldown */
    uint64_t holder; /* tells one owner's handles apart */
    uint64_t duration_ms;
    const sn_hash *hashes;
    size_t count;
    seen_answer *answers; /* SEEN_SKIPPED on entry */
} sn_lease_request;

typedef struct sn_reporter {
    seen_finding_fn report;
    void *context;
} sn_reporter;

typedef struct sn_store sn_store;

typedef struct sn_store_ops {
    void (*close)(sn_store *store);

    /* Finds the filter and binds the store to it. SEEN_ERR_NOT_FOUND if there is no trace. */
    seen_status (*open)(sn_store *store, sn_root *root);
    /* Stores a root with no layers and binds to it, or fails with SEEN_ERR_EXISTS. A `staged`
     * filter is not at the address until it is published. */
    seen_status (*create)(sn_store *store, const sn_root *root, bool staged);
    seen_status (*publish)(sn_store *store, bool overwrite);
    /* Deletes the filter that it is bound to, or else whatever remains of one at the address. */
    seen_status (*destroy)(sn_store *store);

    /* SEEN_ERR_LOST if the filter is gone or replaced. */
    seen_status (*read_marks)(sn_store *store, sn_marks *marks);
    seen_status (*raise_mark)(sn_store *store, sn_mark mark, uint64_t value);

    /* Reads the records of the layers from `first` on. SEEN_ERR_NOT_FOUND if one is missing. */
    seen_status (*read_layers)(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
    /* SEEN_ERR_FULL if it is plain that so many more bytes would not fit. */
    seen_status (*check_room)(sn_store *store, uint64_t bytes);
    /* Makes the layer with all its shards, or finishes one that has its number, which it then
     * leaves in `layer`. This and the next two may run twice, or at once. */
    seen_status (*make_layer)(sn_store *store, sn_layer *layer);
    seen_status (*seal_layer)(sn_store *store, const sn_layer *layer);
    seen_status (*remove_layer)(sn_store *store, const sn_layer *layer);

    seen_status (*visit)(sn_store *store, sn_visit *visit);
    seen_status (*lease)(sn_store *store, const sn_lease_request *request);

    /* Fills one state for each shard. A lost shard is a state, not a failure. */
    seen_status (*survey)(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states);
    seen_status (*read_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count);
    /* Overwrites the blocks and the count. */
    seen_status (*write_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t count);
    /* ORs the blocks in, losing no concurrent write, and raises the count by `added`. */
    seen_status (*merge_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t added);
    /* Puts an empty shard in the place of a lost one. */
    seen_status (*repair_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                                bool sealed);

    /* The Unix time that all users of the store share, in milliseconds. */
    seen_status (*now)(sn_store *store, uint64_t *now);
    /* seen_info's `path`. With `ask`, it may ask the servers. */
    const char *(*path)(sn_store *store, bool ask);
    /* Reports the settings that could lose data. */
    seen_status (*advise)(sn_store *store, const sn_reporter *reporter);
} sn_store_ops;

struct sn_store {
    const sn_store_ops *ops;
    const sn_address *address; /* outlives the store */
    size_t batch_limit;        /* the most items in one visit or lease request */
    bool foreign;              /* `open` found something that is not ours to delete */
};

/* These do no I/O. `options` has its defaults filled in. */
seen_status sn_file_store_new(const sn_address *address, const seen_options *options,
                              sn_store **store);
seen_status sn_redis_store_new(const sn_address *address, const seen_options *options,
                               sn_store **store);

/* The names of the filters on a Redis store's server. */
seen_status sn_redis_list(sn_store *store, seen_name_fn each_name, void *context);

/* ---- Wording that the stores share ---- */

/* Decodes a root, or fails with why `bytes` are none. */
seen_status sn_store_decode_root(sn_store *store, const uint8_t *bytes, size_t size, sn_root *root);
seen_status sn_store_lost_shard(const sn_store *store, const sn_layer *layer, uint32_t shard,
                                const char *problem);
seen_status sn_store_damaged(const sn_store *store, const char *what);
seen_status sn_store_missing(const sn_store *store);
seen_status sn_store_exists(const sn_store *store);
seen_status sn_store_replaced(const sn_store *store);

void sn_report(const sn_reporter *reporter, seen_severity severity, const char *topic,
               const char *format, ...) __attribute__((format(printf, 4, 5)));

#endif
