/* The types and functions that the files of a pass share. Read the opening comment of pass.c first,
 * since it defines the words. */
#ifndef SEEN_STORE_REDIS_PASS_INTERNAL_H
#define SEEN_STORE_REDIS_PASS_INTERNAL_H

#include "store/redis/shard_exchange.h"
#include "util/events.h"

enum {
    /* Up to this many items, a round trip costs more time than the server's work does. */
    SN_FEW_ITEMS = 8,
    /* A write is harmless if it would take this many like it, at once, to use up the room. */
    SN_RACING_WRITERS = 64
};

/* The items of a pass that fall in one shard, in the order of the batch. */
typedef struct sn_group {
    uint32_t shard;
    uint32_t first; /* where the items start in the arrays of sn_grouped_items */
    uint32_t size;  /* how many there are; it falls as items are answered or find no room */
    const struct sn_path_ops *path;
    bool plain_only;  /* the server refused another path earlier in this pass */
    bool must_repeat; /* the server refused the group's latest slices */
    bool is_read;     /* a read of the items has been queued, or has succeeded */
    /* The connection of the read that found the items' `clear_lanes`. If no read did, `used_in` is
     * 0, which matches no later connection. */
    sn_connection_use lanes_read_over;

    /* What the shard's header said. Nothing is known of it until `has_header` is set. */
    bool has_header;
    bool sealed;
    uint64_t count_before; /* the shard's count before this pass changed it */
    uint64_t count;        /* the shard's count in the latest reply */

    /* These are for counts.c. */
    bool count_raised_early; /* the count was raised for the items before they were written */
    int64_t correction;      /* the items added, less what the count has been raised by */
} sn_group;

/* The unanswered items of a pass, sorted into groups by their shard in one layer. The four arrays
 * have one element for each item. */
typedef struct sn_grouped_items {
    const sn_layer *layer;
    sn_hash *hashes;
    uint32_t *origins;     /* the item's index in the pass */
    uint32_t *clear_lanes; /* on the plain path, a mask of the lanes whose bit must still be set */
    uint8_t *absent;       /* 1 if the latest read or write found that the shard lacked the item */
    sn_group *groups;
    size_t group_count;
} sn_grouped_items;

/* As many of a group's items as one exchange carries. Decoding the reply fills in their `absent`.
 * A slice with no items only changes the shard's count. */
typedef struct sn_slice {
    sn_shard_exchange shard;
    sn_grouped_items *items;
    sn_group *group;
    uint32_t first; /* in the arrays of `items` */
    uint32_t size;
    uint64_t quota; /* the count at which the module stops adding */
    /* The module takes several shards in one command. The first of those slices then has the
     * exchange, and `followers` says how many of the next slices travel in it. */
    bool may_share_command;
    uint32_t followers;

    /* What came of the exchange. */
    uint32_t written;         /* this many leading items were written, and the rest only checked */
    uint32_t count_raised_by; /* what the write itself added to the shard's count */
    bool forbidden;           /* the server refuses this path's commands, not only this exchange */
} sn_slice;

/* How a path reads, or how it writes. */
typedef struct sn_path_step {
    sn_exchange_ops ops;
    uint32_t max_slice_size;
    void (*prepare)(sn_slice *slice); /* fills in the slice before it is sent */
} sn_path_step;

/* One of the three ways to take a group to its shard; see paths.c. */
typedef struct sn_path_ops {
    sn_event event; /* counted once for each slice, for the handle's statistics */
    sn_path_step read;
    sn_path_step write;
    bool finds_clear_lanes; /* its read fills in `clear_lanes` */
    bool stops_at_quota;    /* its write never takes a shard past the quota */
    /* Whether to write a group to the last layer without reading the group there first. */
    bool (*skips_read)(const sn_pass *pass, bool blind);
    /* Records that a server refused the slice, so that later passes choose another path. */
    void (*remember_refusal)(sn_capabilities *server, const sn_slice *slice);
} sn_path_ops;

/* All that one pass keeps while it runs. */
typedef struct sn_pass_state {
    sn_redis *redis;
    sn_pass *pass;
    sn_epoch began_in;
    bool root_check_due; /* the next round trip also checks that the filter is still there */
    bool blind;          /* the single item is written with no read; see blind.c */
    uint64_t winners;    /* the items that this pass has added */

    /* NULL, or a flag for each item. An item that is set aside takes no further part in the pass,
     * and stays SEEN_SKIPPED. Either it duplicates an earlier item, or a master that it needs is
     * down. */
    bool *set_aside;
    sn_failure outage; /* the failure of some masters of a Cluster, while the others carry on */

    /* These are for capacity.c. */
    bool room_is_uncertain; /* the layer may not take every item, so every group is read first */
    bool began_full;        /* an earlier pass had found the layer full before this pass began */
    uint64_t reservation;   /* the number of items for which this pass has reserved room */

    /* The slices of the present round trip. */
    sn_slice *slices;
    size_t slice_count;
    size_t slice_capacity;
} sn_pass_state;

/* Whether the pass has still to find the answer for item `index`. */
static inline bool sn_awaits_answer(const seen_answer *answers, const bool *set_aside,
                                    size_t index) {
    return answers[index] == SEEN_SKIPPED && (set_aside == NULL || !set_aside[index]);
}

/* Either sn_client_run, or sn_client_try for a round trip that the pass can do without. */
typedef seen_status sn_round_trip_fn(sn_client *client, sn_exchanges exchanges);

/* ---- groups.c ---- */

/* Groups the items that await an answer. Free `items` even on failure. */
seen_status sn_group_items(const sn_pass_state *state, const sn_layer *layer,
                           sn_grouped_items *items);
void sn_grouped_items_free(const sn_pass_state *state, sn_grouped_items *items);

/* Begins a round trip, and forgets the slices of the last round trip. */
static inline void sn_clear_slices(sn_pass_state *state) {
    state->slice_count = 0;
}

/* Queues a slice with no items, or returns NULL if memory is short. Earlier slices may move. */
sn_slice *sn_queue_slice(sn_pass_state *state, sn_grouped_items *items, sn_group *group,
                         const sn_exchange_ops *ops);
/* Queues as many slices as it takes to put all of the group's items through `step`. */
seen_status sn_queue_group(sn_pass_state *state, sn_grouped_items *items, sn_group *group,
                           const sn_path_step *step);
/* Sends the queued slices in one round trip, and records refusals and shard headers in their
 * groups. Some slices may be done even if the status is a failure. */
seen_status sn_send_slices(sn_pass_state *state, sn_round_trip_fn *run);

/* ---- paths.c ---- */

/* Returns the cheapest path that the group's server offers, for a read or for a write. */
const sn_path_ops *sn_choose_path(sn_redis *redis, const sn_layer *layer, const sn_group *group,
                                  bool write);

/* ---- counts.c ---- */

/* Before the write, cuts each group down to what its shard's quota has room for. Sets `pass->full`
 * if a shard has no room at all. */
seen_status sn_cut_to_quotas(sn_pass_state *state, sn_grouped_items *items);
/* After the write, changes each shard's count by its group's `correction`. A count that stays a
 * little wrong changes no answer, so a failure is ignored. */
void sn_correct_counts(sn_pass_state *state, sn_grouped_items *items, sn_round_trip_fn *run);

/* ---- capacity.c. These do nothing unless the pass is an add with a `limit`. ---- */

/* Before any read, sets `room_is_uncertain` unless the layer surely has room for every item. */
void sn_capacity_begin(sn_pass_state *state);
/* Between the read and the write, cuts the groups down to the earliest items that the layer has
 * room for. Sets `pass->full` if the layer has reached its limit. */
seen_status sn_cut_to_capacity(sn_pass_state *state, sn_grouped_items *items);
/* After the write, keeps an estimate of the layer's count for the handle's next pass. */
void sn_capacity_remember(const sn_pass_state *state, const sn_grouped_items *items);
/* Gives back the pass's reservation. `status` is the outcome of the pass. */
void sn_capacity_end(sn_pass_state *state, seen_status status);

/* ---- blind.c ---- */

bool sn_should_write_blind(sn_redis *redis, const sn_pass *pass);
/* Learns from a finished pass, and its `status`, whether blind writes pay. */
void sn_blind_learn(sn_redis *redis, const sn_pass *pass, seen_status status);

/* Puts off lowering the shard's count by one. Returns false if another correction is waiting. */
bool sn_defer_correction(sn_redis *redis, const sn_layer *layer, uint32_t shard);

/* The exchange that sends a deferred correction. */
typedef struct sn_correction_exchange {
    sn_shard_exchange shard;
    sn_layer layer; /* `shard` points to this */
} sn_correction_exchange;

/* If a correction is waiting, fills in `correction`, adds it to `exchanges` and returns true. Once
 * the exchanges have run, the caller passes `correction->shard` to sn_shard_remove_stub. */
bool sn_take_deferred_correction(sn_redis *redis, sn_correction_exchange *correction,
                                 sn_exchanges *exchanges);

#endif
