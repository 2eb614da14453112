/* The Bloom filter as a set: its table, and how it is opened. bloom.h explains the filter. */
#include "set/bloom/bloom.h"

#include "core/hash.h"
#include "core/schedule.h"
#include "core/sizing.h"
#include "set/bloom/chain.h"
#include "set/bloom/doctor.h"
#include "set/bloom/from_fingerprints.h"
#include "set/bloom/inspect.h"
#include "set/bloom/merge.h"
#include "set/bloom/rollback.h"
#include "set/bloom/whole.h"
#include "set/stored/items.h"
#include "util/error.h"

/* ---- The table ---- */

/* Tries the store's short cut for a single item, and returns whether that gave an answer. */
static bool peek(sn_bloom *filter, seen_verb verb, const seen_item *item, seen_answer *answer) {
    sn_store *store = filter->store;
    sn_hash hash;
    if (store->ops->peek != NULL && (verb == SEEN_VERB_CHECK || verb == SEEN_VERB_ADD) &&
        sn_hash_items(filter->root->type, item, 1, &hash, answer) == 1) {
        *answer = store->ops->peek(store, hash, verb == SEEN_VERB_ADD);
    }
    return *answer != SEEN_SKIPPED;
}

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    sn_bloom *filter = sn_bloom_of(set);
    if (request->verb == SEEN_VERB_FORGET) {
        return sn_fail(
            SEEN_ERR_UNSUPPORTED,
            "%s cannot forget items, since it is a Bloom filter, whose bits belong to "
            "many items; create a new filter with --mirrored, and add your items to that",
            sn_bloom_name(filter));
    }
    if (count == 1 && peek(filter, request->verb, items, answers)) {
        return SEEN_OK;
    }
    return sn_stored_answer(set, sn_bloom_lookup_and_watch, filter->store->batch_limit, request,
                            items, count, answers);
}

seen_status sn_bloom_describe(sn_set *set, seen_detail detail, seen_info *info,
                              seen_layer_fn each_layer, void *context) {
    return sn_bloom_measure(sn_bloom_of(set), detail, info, each_layer, context);
}

uint64_t sn_bloom_max_items(sn_set *set, const seen_info *info) {
    return sn_bloom_room(sn_bloom_of(set), info).max_items;
}

void sn_bloom_close(sn_set *set) {
    sn_stored *stored = set->stored;
    sn_bloom_free(sn_bloom_of(set));
    sn_stored_close(stored);
}

const sn_set_ops sn_bloom_ops = {.answer = answer,
                                 .describe = sn_bloom_describe,
                                 .close = sn_bloom_close,
                                 .max_items = sn_bloom_max_items,
                                 .clear = sn_bloom_clear,
                                 .doctor = sn_bloom_doctor,
                                 .copy_size = sn_bloom_copy_size,
                                 .copy = sn_bloom_copy,
                                 .merge_into = sn_bloom_merge_into,
                                 .merge_from_bloom = sn_bloom_merge_from_bloom,
                                 .merge_from_fingerprints = sn_bloom_merge_from_fingerprints};

/* ---- Opening ---- */

/* Gives a new root its first layer. Any writer does this, since the root's creator may have died.
 * If the store can never hold the layer, the root is deleted again. */
static seen_status make_first_layer(sn_bloom *filter, const seen_options *options, sn_view *view) {
    sn_store *store = filter->store;
    if (options->flags & SEEN_READ_ONLY) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "%s is still being created; if its creator died, any writer finishes it",
                       sn_bloom_name(filter));
    }
    uint64_t now;
    SN_TRY(sn_stored_now(filter->set.stored, &now));
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_chain_grow(filter, view, now));
    sn_marks marks;
    if ((failure.status == SEEN_ERR_FULL || failure.status == SEEN_ERR_UNSUPPORTED) &&
        store->ops->read_marks(store, &marks) == SEEN_OK && marks.at[SN_MADE] == 0) {
        (void)store->ops->destroy(store);
    }
    if (failure.status == SEEN_OK && view->count == 0) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "a server of %s went back while it was being created",
                       sn_bloom_name(filter));
    }
    return sn_failure_restore(&failure);
}

/* The count at which a fixed filter's first layer is full. An item that is a false positive is not
 * counted, so at a high error rate the layer has had its capacity before its count says so. */
static uint64_t count_when_full(const sn_root *root, const sn_view *view) {
    /* While a clear is under way, the chain may lack its first layer. */
    sn_layer first = view->layers[0].level == 0 ? view->layers[0] : sn_first_layer(root, 0);
    uint64_t count = sn_count_at_capacity(&first.geometry, first.capacity);
    bool is_close_enough = first.capacity - count <= first.capacity / 512;
    /* A filter that may not grow takes as many new items as its capacity, as RedisBloom's does. */
    bool may_not_grow = root->max_size == sn_layer_size(&first.geometry);
    return is_close_enough || may_not_grow ? first.capacity : count;
}

seen_status sn_bloom_open(sn_stored *stored, const sn_set_ops *ops, const seen_options *options,
                          sn_set **set) {
    sn_bloom *filter = sn_bloom_new(stored, ops);
    if (filter == NULL) {
        sn_stored_close(stored);
        return sn_out_of_memory();
    }
    *set = &filter->set;
    sn_view view;
    sn_view_get(filter, &view);
    SN_TRY(sn_view_refresh(filter, &view, false));
    filter->watch.cleared_mark = view.marks.at[SN_CLEARED];
    bool had_layers = view.count > 0;
    if (!had_layers) {
        SN_TRY(make_first_layer(filter, options, &view));
    }
    if (!filter->root->grows) {
        filter->full_count = count_when_full(filter->root, &view);
    }
    /* Whoever asks to create a filter must not hear that one with lost shards is ready. */
    if (had_layers && (options->flags & SEEN_CREATE)) {
        return sn_bloom_check_shards(filter);
    }
    return SEEN_OK;
}
