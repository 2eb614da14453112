/* What the native layout needs of whatever keeps its bits. A store knows records, shards and
 * leases; when to add or retire a layer is not its concern. Threads may share one. */
#ifndef SEEN_STORE_STORE_H
#define SEEN_STORE_STORE_H

#include "core/format.h"
#include "place/advice.h"

/* An answer inside the library only: the item set bits in a layer that had been sealed meanwhile,
 * so it must contend in the next. */
enum {
    SN_LATE = 0x80
};

/* Why the store may have gone back. Neither proves that it has. */
typedef enum sn_omen {
    SN_NO_OMEN,
    SN_COUNT_FELL, /* as it also does when a writer corrects it */
    SN_NEW_SERVER  /* or only a new connection */
} sn_omen;

/* One pass of a batch over the live layers. Items that an older layer has are SEEN_OLD; the rest
 * are looked up in, or added to, the last. An add leaves SEEN_SKIPPED where it found no room. */
typedef struct sn_pass {
    const sn_layer *layers;
    size_t layer_count;
    bool add;
    /* An add is held to one of these two. */
    bool bounded;   /* a shard of the last layer takes no more than its quota */
    uint64_t limit; /* if not 0, its shards together take no more than this, earliest item first */
    const sn_hash *hashes;
    size_t count;

    seen_answer *answers; /* SEEN_SKIPPED on entry */
    bool stale;           /* the last layer has a successor */
    bool full;            /* an item found no room */
    sn_omen omen;
    /* How many shards of the last layer had their counts read, and the sum of those. */
    uint64_t counted_shards;
    uint64_t counted_items;
} sn_pass;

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

    /* Raises the root to the present format version. That stops the workers of older releases. */
    seen_status (*upgrade)(sn_store *store);

    /* SEEN_ERR_LOST if the filter is gone or replaced. */
    seen_status (*read_marks)(sn_store *store, sn_marks *marks);
    seen_status (*raise_mark)(sn_store *store, sn_mark mark, uint64_t value);

    /* Reading leaves alone the part of `record` that is not stored. */
    seen_status (*read_fallback)(sn_store *store, uint8_t record[SN_FALLBACK_RECORD_SIZE]);
    seen_status (*write_fallback)(sn_store *store, const uint8_t *record, size_t size);

    /* Reads the records of the layers from `first` on. SEEN_ERR_NOT_FOUND if one is missing. */
    seen_status (*read_layers)(sn_store *store, uint64_t first, size_t count, sn_layer *layers);
    /* SEEN_ERR_FULL if it is plain that so many more bytes would not fit. */
    seen_status (*check_room)(sn_store *store, uint64_t bytes);
    /* Makes the layer with all its shards, or finishes one that has its number, which it then
     * leaves in `layer`. This and the next two may run twice, or at once. */
    seen_status (*make_layer)(sn_store *store, sn_layer *layer);
    seen_status (*seal_layer)(sn_store *store, const sn_layer *layer);
    seen_status (*remove_layer)(sn_store *store, const sn_layer *layer);

    seen_status (*pass)(sn_store *store, sn_pass *pass);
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

    /* These may be NULL. What a pass would answer for one item, if that is quick to tell and would
     * change nothing; otherwise SEEN_SKIPPED. */
    seen_answer (*peek)(sn_store *store, sn_hash hash, bool add);
    /* Reports on, and repairs, what it keeps beside the shards. */
    seen_status (*examine)(sn_store *store, bool repair, const sn_reporter *reporter);
    const struct sn_log_ops *log;
} sn_store_ops;

struct sn_store {
    const sn_store_ops *ops;
    const sn_location *location;    /* outlives the store */
    size_t batch_limit;             /* the most items in one pass or lease request */
    uint32_t staleness_ms;          /* how long a handle may answer without asking the store */
    bool foreign;                   /* `open` found something that is not ours to delete */
    _Atomic uint64_t lease_bytes;   /* at most about so many, as of the last marks */
    _Atomic uint64_t cleared;       /* SN_CLEARED, as it was last read */
    _Atomic uint64_t fallback_mark; /* SN_FALLBACK, likewise */
    _Atomic uint64_t counts[256];   /* some shards' last counts, each beside a tag for its shard */
};

/* Brackets changes that follow from `marks`, and would damage a store that has been rolled back
 * since they were read. If it may have been, those fail unsent, and unpinning returns true. */
static inline void sn_store_pin(const sn_marks *marks) {
    sn_client_pin((uint32_t)marks->basis);
}

static inline bool sn_store_unpin(void) {
    return sn_client_unpin();
}

/* Notes a shard's count before and after a pass, and gives that its omen. */
void sn_store_note_count(sn_store *store, sn_pass *pass, const sn_layer *layer, uint32_t shard,
                         uint64_t before, uint64_t after);

/* Returns once every handle will heed what has been done to the store. */
void sn_store_wait_for_handles(const sn_store *store);

/* ---- Wording that the stores share ---- */

/* Decodes a root, or fails with why `bytes` are none. */
seen_status sn_store_decode_root(sn_store *store, const uint8_t *bytes, size_t size, sn_root *root);
seen_status sn_store_lost_shard(const sn_store *store, const sn_layer *layer, uint32_t shard,
                                const char *problem);
seen_status sn_store_damaged(const sn_store *store, const char *what);
seen_status sn_store_missing(const sn_store *store);
seen_status sn_store_lags(const sn_store *store);
seen_status sn_store_exists(const sn_store *store);
seen_status sn_store_replaced(const sn_store *store);

#endif
