/* A set is whatever answers "have I seen this item?". Each kind of set is one folder here, and the
 * rest of the library knows it only through the table below:
 *
 *   bloom/       our Bloom filter, in a file or in Redis
 *   mirror/      a set of fingerprints, of which each worker keeps a copy in its own memory
 *   java/        the key of the Java RedisBloomFilter class
 *   redisbloom/  a filter of RedisBloom or valkey-bloom, which is only read
 *   fallback/    a set in front of older sets, whose items count as seen too
 *
 * The first two kinds are *stored filters*. What they have apart from their items (an id,
 * parameters, leases) is in stored/, which a new kind of stored filter builds on too. The next two
 * kinds are *foreign*: they are in another program's format, and can only answer and describe.
 * migration/ reads a mirrored filter of release 1.1, and turns it into a filter of mirror/.
 *
 * Threads may share a set. */
#ifndef SEEN_SET_SET_H
#define SEEN_SET_SET_H

#include "place/advice.h"
#include "place/place.h"

typedef struct sn_set sn_set;
typedef struct sn_stored sn_stored;
struct sn_bloom;
struct sn_fingerprints;

/* What to do with a batch of items. */
typedef struct sn_request {
    seen_verb verb;       /* SEEN_VERB_CHECK, _ADD, _CLAIM, _RELEASE or _FORGET */
    const char *owner;    /* of the leases, or NULL if the handle itself is their owner */
    uint64_t duration_ms; /* of a claim's lease, or of a release's cooldown */
} sn_request;

/* Whom long work tells how far it has come. `report` may be NULL. */
typedef struct sn_progress {
    seen_progress_fn report;
    void *context;
} sn_progress;

typedef struct sn_set_ops {
    /* Fills in `answers`, which are all SEEN_SKIPPED at first. A set refuses a verb that it does
     * not support even if there are no items. */
    seen_status (*answer)(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers);
    /* Does what seen_inspect does, into a struct of this release's size, except for `max_items`. */
    seen_status (*describe)(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context);
    void (*close)(sn_set *set);

    /* Every stored filter has the next eight entries, and no other set has. They work on the items
     * alone: the caller sees to the filter's queue and its fallback. */

    /* Gives the count at which the filter will refuse new items, or 0 for no limit. `info` is from
     * `describe`, with counts. This is apart from `describe` since it asks the store for room. */
    uint64_t (*max_items)(sn_set *set, const seen_info *info);
    seen_status (*clear)(sn_set *set);
    seen_status (*doctor)(sn_set *set, bool repair, const sn_reporter *reporter);
    /* Gives the number of bytes that `copy` would write now. */
    seen_status (*copy_size)(sn_set *set, uint64_t *bytes);
    /* Writes the items into `to`, a new filter that sn_stored_begin_copy has made. */
    seen_status (*copy)(sn_set *set, sn_stored *to, sn_progress progress);
    /* Adds the items to the stored filter `into`. A merge depends on the kinds of both sets, so
     * this calls the entry of `into` that takes in items in the form that `set` has them. */
    seen_status (*merge_into)(sn_set *set, sn_set *into, bool force, sn_progress progress);
    /* Takes in the items of a filter that is made of Bloom layers. */
    seen_status (*merge_from_bloom)(sn_set *set, struct sn_bloom *from, bool force,
                                    sn_progress progress);
    /* Takes in the items of a mirrored filter. */
    seen_status (*merge_from_fingerprints)(sn_set *set, const struct sn_fingerprints *from,
                                           bool force, sn_progress progress);

    /* Only a set that keeps a mirror in the worker's memory has the last three entries. */

    /* Loads the whole mirror now, as seen_load does. */
    seen_status (*load)(sn_set *set, sn_progress progress);
    /* Like `copy_size` and `copy`, but from the mirror alone, so they work after the store has lost
     * the filter. Both fail with SEEN_ERR_NOT_FOUND if the mirror has not been loaded. */
    seen_status (*mirror_size)(sn_set *set, uint64_t *bytes);
    seen_status (*copy_mirror)(sn_set *set, sn_stored *to, sn_progress progress);
} sn_set_ops;

/* Each kind's own struct begins with this. None of it changes while the set is open. */
struct sn_set {
    const sn_set_ops *ops;
    const sn_location *location; /* outlives the set */
    sn_stored *stored;           /* NULL unless the set is a stored filter */
};

/* Fails if the set has been lost or cannot be reached. It finds out by checking a dummy item. */
static inline seen_status sn_set_probe(sn_set *set) {
    static const uint8_t valid_for_any_type[20] = {0};
    seen_item item = {valid_for_any_type, sizeof valid_for_any_type};
    seen_answer answer = SEEN_SKIPPED;
    return set->ops->answer(set, &(sn_request){.verb = SEEN_VERB_CHECK}, &item, 1, &answer);
}

/* Does what the first write to a set does besides writing: it stores the fallback that the set was
 * opened with. This is an add of no items. */
static inline seen_status sn_set_prepare_write(sn_set *set) {
    return set->ops->answer(set, &(sn_request){.verb = SEEN_VERB_ADD}, NULL, 0, NULL);
}

/* `set` may be NULL. */
static inline void sn_set_close(sn_set *set) {
    if (set != NULL) {
        set->ops->close(set);
    }
}

#endif
