/* The filter layer: all that is the same for every store. */
#ifndef SEEN_FILTER_FILTER_H
#define SEEN_FILTER_FILTER_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "legacy/java.h"
#include "store/store.h"
#include "util/scratch.h"

/* The layers from the retired mark to the made mark, as they were at some moment. */
typedef struct sn_view {
    sn_marks marks;
    size_t count;
    sn_layer layers[SN_MAX_LAYERS];
} sn_view;

static inline const sn_layer *sn_last_layer(const sn_view *view) {
    return &view->layers[view->count - 1];
}

struct seen_filter {
    sn_address address;
    sn_store *store;
    sn_java *java; /* in place of the store and all that follows from it */
    seen_filter *fallback;
    sn_root root;
    pid_t process;
    bool read_only;
    bool created;
    uint64_t holder;     /* random; this handle's name in leases */
    uint64_t full_count; /* a fixed filter's count when it is at its capacity */
    atomic_bool over_capacity;
    sn_scratch scratch;

    pthread_mutex_t view_mutex; /* held only to copy the view, never across I/O */
    sn_view view;

    uint64_t (*test_clock)(void); /* replaces the store's clock for windows */
};

/* ---- options.c ---- */

/* Copies the caller's struct, of any version, checks it and fills in the handle's defaults. */
seen_status sn_read_options(const seen_options *given, seen_options *options);
/* The root that these options create, but for its id. */
seen_status sn_root_from_options(const seen_options *options, sn_root *root);
seen_status sn_check_max_size(const sn_root *root);
/* SEEN_ERR_MISMATCH, naming the parameter, unless each one set in `options` is the filter's. */
seen_status sn_match_options(const seen_filter *filter, const seen_options *options);

/* ---- handle.c ---- */

/* A handle with a store that is not yet bound to a filter. */
seen_status sn_filter_new(const char *address, const seen_options *options, seen_filter **filter);
/* Every public call on a handle starts here. */
seen_status sn_filter_ready(const seen_filter *filter, bool write);
/* The same for the few calls that the Java layout has too. */
seen_status sn_filter_ready_or_java(const seen_filter *filter, bool write);

/* ---- chain.c ---- */

seen_status sn_filter_now(seen_filter *filter, uint64_t *now);
/* Fails if the layer's generation is further ahead of the filter's clock than skew explains. */
seen_status sn_check_skew(seen_filter *filter, const sn_layer *layer, uint64_t now);
void sn_view_load(seen_filter *filter, sn_view *view);
/* Reads the chain again. With `settle`, also finishes sealing that another worker began, as a
 * writer must before it reads any block. */
seen_status sn_view_refresh(seen_filter *filter, sn_view *view, bool settle);
/* The unexpired layers. `live` may be view->layers. */
size_t sn_live_layers(const seen_filter *filter, const sn_view *view, uint64_t now, sn_layer *live);
uint64_t sn_live_size(const seen_filter *filter, const sn_view *view, uint64_t now);
/* Tells a layer that went because it expired from one that is lost. */
bool sn_layer_retired(seen_filter *filter, const sn_layer *layer);

/* Puts `layer` after the view's last, unless another worker's got there first, and refreshes. */
seen_status sn_chain_append(seen_filter *filter, sn_view *view, const sn_layer *layer);
/* Appends the next layer of the present generation. */
seen_status sn_chain_extend(seen_filter *filter, sn_view *view, uint64_t now);
/* Deletes expired layers, and starts a new generation if one is due. */
seen_status sn_chain_keep_time(seen_filter *filter, sn_view *view, uint64_t now);

/* ---- resolve.c ---- */

/* Checks or adds hashes across layers, window turns and growth. `answers` start as SEEN_SKIPPED. */
seen_status sn_resolve(seen_filter *filter, const sn_hash *hashes, size_t count, bool add,
                       seen_answer *answers);

/* ---- subset.c ---- */

/* The items of a batch that have one answer so far, packed for another request. */
typedef struct sn_subset {
    sn_hash *hashes;
    uint32_t *origins;
    seen_answer *answers; /* SEEN_SKIPPED at first */
    size_t count;
} sn_subset;

seen_status sn_subset_select(const sn_hash *hashes, const seen_answer *answers, size_t count,
                             seen_answer wanted, sn_subset *subset);
/* Copies the subset's answers back, if `answers` is not NULL, and frees it. */
void sn_subset_finish(sn_subset *subset, seen_answer *answers);
void sn_replace_answers(seen_answer *answers, size_t count, seen_answer from, seen_answer to);

/* ---- batch.c ---- */

/* Answers for the hashes of at most store->batch_limit valid items. */
typedef seen_status sn_batch_fn(seen_filter *filter, const sn_hash *hashes, size_t count,
                                seen_answer *answers, const void *context);

typedef struct sn_batch_call {
    sn_batch_fn *answer;
    const void *context;
    bool writes;
    bool skips_fallback;
    bool works_on_java; /* as an add if it writes, else as a check */
} sn_batch_call;

/* Checks the arguments, asks the fallback, hashes the items and has them answered, a piece at a
 * time. */
seen_status sn_run_batch(seen_filter *filter, const seen_item *items, size_t count,
                         seen_answer *answers, const sn_batch_call *call);

/* ---- inspect.c ---- */

/* One state for each shard, which the caller frees. */
seen_status sn_survey_layer(seen_filter *filter, const sn_layer *layer, bool count_bits,
                            sn_shard_state **states);
/* Reads the chain again, and keeps only the live layers in the view. */
seen_status sn_view_live(seen_filter *filter, sn_view *view);

#endif
