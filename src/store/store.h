/* A store is the file or the Redis that keeps one filter. It keeps three things:
 *
 *   - small records: the root with the filter's parameters, the marks, and the fallback's address;
 *   - leases on items;
 *   - the layers of a Bloom filter, each cut into shards.
 *
 * A store only does as it is told. When to add or retire a layer is decided in set/bloom. Threads
 * may share a store. core/format.h describes the records. */
#ifndef SEEN_STORE_STORE_H
#define SEEN_STORE_STORE_H

#include "core/format.h"
#include "place/advice.h"

/* ---- A pass: checking or adding a batch of hashes ---- */

/* A reason to suspect that the store has lost recent writes. Neither reason proves it, so
 * set/bloom/rollback.c then looks for items that the store must have. */
typedef enum sn_rollback_hint {
    SN_NO_HINT,
    SN_COUNT_FELL, /* a shard's count fell, as it also does when a writer corrects it */
    SN_NEW_SERVER  /* the client's epoch rose, perhaps only for a further connection */
} sn_rollback_hint;

/* One try at a batch of hashes, over the layers that the caller knows. An item that an older layer
 * has is SEEN_OLD. The other items are looked up in the last layer, or added to it. An item stays
 * SEEN_SKIPPED if its shard had no room or was sealed, and the caller then makes another pass.
 * The store uses the same hashes in every layer; see set/bloom/fingerprint_layers.h. */
typedef struct sn_pass {
    /* The caller sets these. */
    const sn_layer *layers;
    size_t layer_count;
    bool add;
    bool has_shard_quotas; /* each shard of the last layer takes no more items than its quota */
    uint64_t limit; /* if not 0, the last layer takes no more items than this, earliest first */
    const sn_hash *hashes;
    size_t count;
    seen_answer *answers; /* all SEEN_SKIPPED at first */

    /* The store sets these. */
    bool stale; /* the last layer is sealed, so there is a newer layer that the caller lacks */
    bool full;  /* some item found no room */
    /* NULL, or a flag for each item, which the caller frees; see sn_pass_flag_sealed_write. */
    bool *wrote_to_sealed;
    sn_rollback_hint rollback_hint;
    uint64_t counted_shards; /* how many shards of the last layer had their counts read */
    uint64_t counted_items;  /* the sum of those counts */
} sn_pass;

/* Records that item `index` was absent, but set its bits in a shard that had just been sealed. It
 * has not won yet, since another worker may be adding it to the next layer. So its answer becomes
 * SEEN_UNKNOWN, and the flag tells the caller to add it to the next layer to find out. */
void sn_pass_flag_sealed_write(sn_pass *pass, size_t index);

static inline bool sn_pass_wrote_to_sealed(const sn_pass *pass, size_t index) {
    return pass->wrote_to_sealed != NULL && pass->wrote_to_sealed[index];
}

/* ---- Leases ---- */

/* What to do with the leases on some items. */
typedef struct sn_lease_request {
    /* SEEN_VERB_CLAIM answers SEEN_NEW, SEEN_YOURS or SEEN_BUSY, as seen_claim describes.
     * SEEN_VERB_RELEASE answers SEEN_YOURS or SEEN_BUSY.
     * SEEN_VERB_ADD says that the items have been added. That ends their leases, whoever holds
     * them, and gives no answers. */
    seen_verb verb;
    uint64_t owner;       /* never 0, which marks a cooldown */
    uint64_t holder;      /* tells the handles of one owner apart */
    uint64_t duration_ms; /* of the lease, or of the cooldown after a release */
    const sn_hash *hashes;
    size_t count;
    seen_answer *answers; /* all SEEN_SKIPPED at first */
} sn_lease_request;

/* ---- The table that each kind of store implements ---- */

/* What a survey found in one shard. */
typedef struct sn_shard_state {
    const char *problem; /* NULL, or what is wrong, such as "is missing" */
    uint64_t count;      /* the items that were added to it */
    uint64_t set_bits;   /* only if the survey counted bits */
} sn_shard_state;

/* One shard to read. */
typedef struct sn_shard_read {
    const sn_layer *layer;
    uint32_t shard;
    uint8_t *blocks; /* the store fills these, */
    uint64_t count;  /* and sets this */
} sn_shard_read;

typedef struct sn_store sn_store;

typedef struct sn_store_ops {
    void (*close)(sn_store *store);

    /* Finds the filter at the store's location, and binds the store to it. The status is
     * SEEN_ERR_NOT_FOUND if there is no trace of a filter. */
    seen_status (*open)(sn_store *store, sn_root *root);
    /* Stores a root with no layers and binds the store to it, or fails with SEEN_ERR_EXISTS. A
     * `staged` filter is built aside, and appears at the location only when it is published. */
    seen_status (*create)(sn_store *store, const sn_root *root, bool staged);
    seen_status (*publish)(sn_store *store, bool overwrite);
    /* Deletes the filter that the store is bound to, or else any remains at the location. */
    seen_status (*destroy)(sn_store *store);
    /* Raises the root to the present format version, which stops the workers of older releases. */
    seen_status (*upgrade)(sn_store *store);

    /* Fails with SEEN_ERR_LOST if the filter is gone or has been replaced. */
    seen_status (*read_marks)(sn_store *store, sn_marks *marks);
    /* Atomically sets the mark to `value`, unless it is higher already. */
    seen_status (*raise_mark)(sn_store *store, sn_mark mark, uint64_t value);

    /* If the stored record is shorter than `record`, the rest of `record` stays as it is. */
    seen_status (*read_fallback)(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]);
    seen_status (*write_fallback)(sn_store *store, const uint8_t *record, size_t size);

    seen_status (*lease)(sn_store *store, const sn_lease_request *request);
    /* Gives the Unix time in milliseconds, by a clock that all users of the store share. */
    seen_status (*now)(sn_store *store, uint64_t *now);
    /* Fails with SEEN_ERR_FULL if `bytes` more would clearly not fit. */
    seen_status (*check_room)(sn_store *store, uint64_t bytes);

    /* Reads the records of `count` layers, from number `first` on. The status is
     * SEEN_ERR_NOT_FOUND if a record is missing. */
    seen_status (*read_layers)(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
    /* Makes the layer with all its shards. If another worker has begun a layer with that number,
     * this finishes that layer instead, and returns it in `layer`. Making, sealing and removing a
     * layer are each safe to repeat, and for several workers to do at once. */
    seen_status (*make_layer)(sn_store *store, sn_layer *layer);
    /* Marks each shard as closed, so that a worker who writes to it learns of the next layer. */
    seen_status (*seal_layer)(sn_store *store, const sn_layer *layer);
    seen_status (*remove_layer)(sn_store *store, const sn_layer *layer);

    seen_status (*pass)(sn_store *store, sn_pass *pass);

    /* Fills in one state for each shard. A lost shard is reported in its state, and is no error. */
    seen_status (*survey)(sn_store *store, const sn_layer *layer, bool count_bits,
                          sn_shard_state *states);
    seen_status (*read_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                              uint8_t *blocks, uint64_t *count);
    /* Overwrites the shard's blocks and its count. */
    seen_status (*write_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t count);
    /* ORs the blocks in, losing no concurrent write, and raises the count by `added`. */
    seen_status (*merge_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                               const uint8_t *blocks, uint64_t added);
    /* Does the same, but raises the count to at least `count`, and so is safe to repeat. */
    seen_status (*restore_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                                 const uint8_t *blocks, uint64_t count);
    /* Puts an empty shard in the place of a lost shard. */
    seen_status (*repair_shard)(sn_store *store, const sn_layer *layer, uint32_t shard,
                                bool sealed);

    /* The remaining entries may be NULL. */

    /* Does what `read_shard` does for several shards, which share their round trips. */
    seen_status (*read_shards)(sn_store *store, sn_shard_read *reads, size_t count);
    /* Answers for one item without a pass, if that is quick and would change nothing: a check, or
     * the add of a repeat. Otherwise it returns SEEN_SKIPPED. */
    seen_answer (*peek)(sn_store *store, sn_hash hash, bool add);
    /* For doctor: checks, and may repair, whatever the store keeps besides the shards. */
    seen_status (*examine)(sn_store *store, bool repair, const sn_reporter *reporter);
    /* The log of a mirrored filter; see log.h. */
    const struct sn_log_ops *log;
} sn_store_ops;

struct sn_store {
    const sn_store_ops *ops;
    const sn_location *location; /* outlives the store */
    size_t batch_limit;          /* the most items in one pass, or in one lease request */
    bool foreign;                /* `open` found something that is not ours to delete */

    /* These are as of the last time that the marks were read, which most passes do. */
    _Atomic uint64_t cleared_mark;
    _Atomic uint64_t fallback_mark;
    _Atomic uint64_t leased_mark;
    _Atomic uint64_t queue_mark;
    _Atomic uint64_t lease_bytes; /* an upper estimate of the room that leases take */

    _Atomic uint64_t recent_counts[256]; /* for sn_store_track_count */
};

/* ---- Helpers for the stores ---- */

/* A store calls this whenever it has read the marks. */
static inline void sn_store_remember_marks(sn_store *store, const sn_marks *marks) {
    atomic_store_explicit(&store->cleared_mark, marks->at[SN_CLEARED], memory_order_relaxed);
    atomic_store_explicit(&store->fallback_mark, marks->at[SN_FALLBACK], memory_order_relaxed);
    atomic_store_explicit(&store->leased_mark, marks->at[SN_LEASED], memory_order_relaxed);
    atomic_store_explicit(&store->queue_mark, marks->at[SN_HAS_QUEUE], memory_order_relaxed);
}

/* Takes a shard's count from `before` and `after` a pass. If `before` is below what the last pass
 * left in that shard, the pass gets the hint SN_COUNT_FELL. */
void sn_store_track_count(sn_store *store, sn_pass *pass, const sn_layer *layer, uint32_t shard,
                          uint64_t before, uint64_t after);

/* A clear or a repair forgets items on purpose. It calls these before and after, so that other
 * handles do not take the missing items for a rollback. */
seen_status sn_begin_forgetting(sn_store *store);
seen_status sn_end_forgetting(sn_store *store);

/* Decodes a root, or fails with the reason why `bytes` are not a root that this release reads. */
seen_status sn_store_decode_root(sn_store *store, const uint8_t *bytes, size_t size, sn_root *root);

/* Each of these sets the last error, in the same words for every store, and returns its status. */
seen_status sn_store_lost_shard(const sn_store *store, const sn_layer *layer, uint32_t shard,
                                const char *problem);
seen_status sn_store_damaged(const sn_store *store, const char *what);
seen_status sn_store_missing(const sn_store *store);
seen_status sn_store_lags(const sn_store *store);
seen_status sn_store_exists(const sn_store *store);
seen_status sn_store_replaced(const sn_store *store);

#endif
