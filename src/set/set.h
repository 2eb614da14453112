/* A set is whatever answers for items. Each kind is one folder behind this table, and threads may
 * share one. */
#ifndef SEEN_SET_SET_H
#define SEEN_SET_SET_H

#include "place/place.h"

typedef struct sn_request {
    seen_verb verb;
    const char *owner;    /* of leases; NULL for the handle */
    uint64_t duration_ms; /* of a lease, or a cooldown */
} sn_request;

typedef struct sn_set sn_set;
typedef struct sn_native sn_native;

typedef struct sn_set_ops {
    /* `answers` start as SEEN_SKIPPED. With no items, it still refuses a verb that it lacks. */
    seen_status (*answer)(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers);
    /* As seen_inspect, into a struct of this version. */
    seen_status (*describe)(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context);
    /* The layers behind it, for work on a whole filter. NULL if it has none of ours. */
    sn_native *(*layers)(sn_set *set);
    void (*close)(sn_set *set);
} sn_set_ops;

static inline sn_native *sn_no_layers(sn_set *set) {
    (void)set;
    return NULL;
}

struct sn_set {
    const sn_set_ops *ops;
};

/* Checks an item of no interest, so as to fail if the set is lost. */
static inline seen_status sn_set_probe(sn_set *set) {
    static const uint8_t of_any_type[20] = {0};
    return set->ops->answer(set, &(sn_request){.verb = SEEN_VERB_CHECK},
                            &(seen_item){of_any_type, sizeof of_any_type}, 1,
                            &(seen_answer){SEEN_SKIPPED});
}

/* An add of no items. It stores a fallback that the set was given, as any first write does. */
static inline seen_status sn_set_prepare_write(sn_set *set) {
    return set->ops->answer(set, &(sn_request){.verb = SEEN_VERB_ADD}, NULL, 0, NULL);
}

/* How each layout opens. `location` must outlive the set. Even on failure, close what it leaves. */
typedef seen_status sn_open_fn(const sn_location *location, const seen_options *options,
                               sn_set **set);

#endif
