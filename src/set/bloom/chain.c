/* Keeps the chain of layers, which many workers change at once with no coordinator.
 *
 * The chain is described by marks: numbers in the store that only rise. A step of growth, from
 * layer n to layer n + 1, is four writes:
 *
 *   1. Make layer n + 1, with all its shards.
 *   2. Raise the mark SN_MADE, which counts the layers, to n + 2. The layer is now in the chain.
 *   3. Seal layer n, by setting a byte in each of its shards.
 *   4. Raise the mark SN_SEALED to n + 1.
 *
 * Each write is safe to repeat. So whoever finds one undone does it, and a worker that dies halfway
 * blocks no one.
 *
 * A worker adds to layer n + 1 only after step 4. That keeps one winner for each item. Suppose that
 * a worker with an outdated view adds an item to layer n. If its write came before the seal, every
 * writer of layer n + 1 finds the item in layer n. If it came after the seal, its reply shows the
 * seal, and the worker adds the item to layer n + 1 too, where the winner is decided.
 *
 * Retiring layers is three writes of the same kind: raise SN_RETIRED, delete the layers, and raise
 * SN_SWEPT.
 *
 * All these writes follow from marks that were just read, and would damage a server that has been
 * rolled back since. So they are made under an epoch guard, and start again if it refuses them. */
#include "set/bloom/chain.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/epoch.h"
#include "core/bytes.h"
#include "core/schedule.h"
#include "util/error.h"

/* Work on the chain is repeated only if a layer is retired meanwhile, or a server changes. */
enum {
    ATTEMPTS = 16
};

static sn_attempts begin_attempts(const sn_bloom *filter) {
    return sn_attempts_begin(filter->set.location->place->client, ATTEMPTS);
}

seen_status sn_chain_keeps_changing(const sn_bloom *filter) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps changing its layers", sn_bloom_name(filter));
}

/* ---- A filter that knows no layers yet ---- */

sn_bloom *sn_bloom_new(sn_stored *stored, const sn_set_ops *ops) {
    sn_bloom *filter = calloc(1, sizeof *filter);
    if (filter != NULL) {
        filter->set = (sn_set){ops, stored->location, stored};
        filter->root = &stored->root;
        filter->store = stored->store;
        pthread_mutex_init(&filter->view_mutex, NULL);
        pthread_mutex_init(&filter->watch.mutex, NULL);
    }
    return filter;
}

void sn_bloom_free(sn_bloom *filter) {
    free(filter);
}

/* ---- Reading the chain ---- */

/* A view is large, and mostly unused, so only its layers are copied. */
static void copy_view(sn_view *to, const sn_view *from) {
    to->marks = from->marks;
    to->count = from->count;
    memcpy(to->layers, from->layers, from->count * sizeof *from->layers);
}

void sn_view_get(sn_bloom *filter, sn_view *view) {
    pthread_mutex_lock(&filter->view_mutex);
    copy_view(view, &filter->view);
    pthread_mutex_unlock(&filter->view_mutex);
}

/* One thread may replace another's view with an older view, which is safe; see sn_view. */
static void keep_view(sn_bloom *filter, const sn_view *view) {
    pthread_mutex_lock(&filter->view_mutex);
    copy_view(&filter->view, view);
    pthread_mutex_unlock(&filter->view_mutex);
}

/* Puts freshly read marks in the view, with the records of the layers that they list. The status is
 * SEEN_ERR_NOT_FOUND if a record is missing. */
static seen_status read_listed_layers(sn_bloom *filter, const sn_marks *marks, sn_view *view) {
    if (!filter->root->mirrored && marks->at[SN_SEALED] >= sn_max(marks->at[SN_MADE], 1)) {
        return sn_store_damaged(filter->store, "its marks do not decode");
    }
    uint64_t first = marks->at[SN_RETIRED];
    size_t count = (size_t)(marks->at[SN_MADE] - first);
    /* After a rollback, workers may have made a layer of the same number in another size. So the
     * view's records hold only within their epoch. */
    bool has_them = marks->epoch == view->marks.epoch && count == view->count &&
                    (count == 0 || view->layers[0].number == first);
    view->count = 0;
    if (!has_them) {
        SN_TRY(filter->store->ops->read_layers(filter->store, first, count, view->layers));
    }
    view->marks = *marks;
    view->count = count;
    return SEEN_OK;
}

/* Reads the marks, and then the layers' records. A record may be missing because its layer was
 * retired between the two reads, or the server changed. It is lost only if neither has happened. */
static seen_status read_chain(sn_bloom *filter, sn_view *view) {
    sn_marks previous = {.at[SN_RETIRED] = UINT64_MAX};
    sn_failure loss = {0};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        sn_marks marks;
        SN_TRY(filter->store->ops->read_marks(filter->store, &marks));
        if (marks.at[SN_RETIRED] == previous.at[SN_RETIRED] && marks.epoch == previous.epoch) {
            break;
        }
        if (marks.at[SN_MADE] < view->marks.at[SN_MADE]) { /* only a rollback lowers a mark */
            if (marks.at[SN_MADE] == 0) {
                return sn_fail(SEEN_ERR_LOST,
                               "%s has lost data: it went back to before its first layer",
                               sn_bloom_name(filter));
            }
            filter->watch.rollbacks++;
            view->count = 0;
        }
        seen_status status = read_listed_layers(filter, &marks, view);
        if (status != SEEN_ERR_NOT_FOUND) {
            return status;
        }
        loss.status = SEEN_OK; /* so that the newest message is kept */
        sn_failure_keep(&loss, SEEN_ERR_LOST);
        previous = marks;
    }
    return sn_failure_restore(&loss);
}

/* Raises a mark in the store and in the view, unless the view has it that high already. */
static seen_status raise_mark(sn_bloom *filter, sn_view *view, sn_mark mark, uint64_t value) {
    if (view->marks.at[mark] < value) {
        SN_TRY(filter->store->ops->raise_mark(filter->store, mark, value));
        view->marks.at[mark] = value;
    }
    return SEEN_OK;
}

/* Steps 3 and 4 of growth, for each layer before the last that still needs them. */
static seen_status seal_older_layers(sn_bloom *filter, sn_view *view) {
    for (size_t i = 0; i + 1 < view->count; i++) {
        const sn_layer *layer = &view->layers[i];
        if (layer->number >= view->marks.at[SN_SEALED]) {
            SN_TRY(filter->store->ops->seal_layer(filter->store, layer));
            SN_TRY(raise_mark(filter, view, SN_SEALED, layer->number + 1));
        }
    }
    return SEEN_OK;
}

seen_status sn_view_refresh(sn_bloom *filter, sn_view *view, bool for_writing) {
    sn_attempts attempts = begin_attempts(filter);
    seen_status status;
    bool held_back;
    do {
        SN_TRY(read_chain(filter, view));
        sn_epoch_guard_begin(view->marks.epoch);
        status = for_writing ? seal_older_layers(filter, view) : SEEN_OK;
        held_back = sn_epoch_guard_end();
    } while (held_back && sn_attempt_again(&attempts));
    keep_view(filter, view);
    return status;
}

bool sn_layer_was_retired(sn_bloom *filter, const sn_layer *layer) {
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks marks;
    bool retired = filter->store->ops->read_marks(filter->store, &marks) == SEEN_OK &&
                   layer->number < marks.at[SN_RETIRED];
    (void)sn_failure_restore(&loss);
    return retired;
}

/* ---- What the layers hold ---- */

seen_status sn_survey_layer(sn_bloom *filter, const sn_layer *layer, bool count_bits,
                            sn_shard_state **states) {
    *states = calloc(layer->geometry.shards, sizeof **states);
    if (*states == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = filter->store->ops->survey(filter->store, layer, count_bits, *states);
    if (status != SEEN_OK) {
        free(*states);
        *states = NULL;
    }
    return status;
}

/* A lost shard counts as empty, as it will be after a repair. */
static seen_status count_closed_layer(sn_bloom *filter, sn_layer *layer) {
    sn_shard_state *states;
    seen_status status = sn_survey_layer(filter, layer, false, &states);
    if (status != SEEN_OK) {
        return status == SEEN_ERR_LOST && sn_layer_was_retired(filter, layer) ? SEEN_OK : status;
    }
    uint64_t count = 0;
    for (uint32_t shard = 0; shard < layer->geometry.shards; shard++) {
        count += states[shard].count;
    }
    free(states);
    layer->error_rate = sn_layer_error_rate(layer, count);
    layer->capacity = sn_min(count, SEEN_MAX_CAPACITY);
    return SEEN_OK;
}

seen_status sn_view_count_closed(sn_bloom *filter, sn_view *view, size_t closed) {
    bool has_later_fingerprints = false;
    for (size_t i = view->count; i-- > 0;) {
        sn_layer *layer = &view->layers[i];
        /* A merge may still be filling the last fingerprint layer, so that counts as full. */
        bool may_be_filling = layer->fingerprint_width != 0 && !has_later_fingerprints;
        has_later_fingerprints |= may_be_filling;
        if (i < closed && !may_be_filling &&
            sn_has_fingerprint_layer(view->layers, view->count, layer->generation)) {
            SN_TRY(count_closed_layer(filter, layer));
        }
    }
    return SEEN_OK;
}

/* ---- Live layers and generations ---- */

static bool is_live(const sn_bloom *filter, const sn_layer *layer, uint64_t now) {
    return now < sn_generation_expiry(filter->root, layer->generation);
}

size_t sn_live_layers(const sn_bloom *filter, const sn_view *view, uint64_t now, sn_layer *live) {
    size_t count = 0;
    for (size_t i = 0; i < view->count; i++) {
        if (is_live(filter, &view->layers[i], now)) {
            live[count++] = view->layers[i];
        }
    }
    return count;
}

seen_status sn_view_get_live(sn_bloom *filter, sn_view *view) {
    uint64_t now;
    sn_view_get(filter, view);
    SN_TRY(sn_view_refresh(filter, view, false));
    SN_TRY(sn_stored_now(filter->set.stored, &now));
    view->count = sn_live_layers(filter, view, now, view->layers);
    return SEEN_OK;
}

uint64_t sn_live_size(const sn_bloom *filter, const sn_view *view, uint64_t now) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->count; i++) {
        if (is_live(filter, &view->layers[i], now)) {
            bytes += sn_layer_size(&view->layers[i].geometry);
        }
    }
    return bytes;
}

uint64_t sn_present_generation(const sn_bloom *filter, const sn_view *view, uint64_t now) {
    uint64_t generation = sn_generation_at(filter->root, now);
    /* A worker whose clock is a little behind must not append a layer of a past generation. */
    for (size_t i = 0; i < view->count; i++) {
        generation = sn_max(generation, view->layers[i].generation);
    }
    return generation;
}

seen_status sn_check_skew(sn_bloom *filter, const sn_layer *layer, uint64_t now) {
    uint64_t start = sn_generation_start(filter->root, layer->generation);
    uint64_t tolerance = sn_skew_tolerance(filter->root);
    if (start > now + tolerance) {
        /* The thread may only have stalled since it read the clock. */
        SN_TRY(sn_stored_now(filter->set.stored, &now));
    }
    if (start > now + tolerance) {
        return sn_fail(SEEN_ERR_IO,
                       "clock skew: a layer was written at a time %" PRIu64
                       " ms ahead of the clock for %s, whose window tolerates %" PRIu64 " ms",
                       start - now, sn_bloom_name(filter), tolerance);
    }
    return SEEN_OK;
}

/* ---- Appending a layer ---- */

/* Fails if the store has no room for the layer. If the layer's record is there, another worker is
 * making the layer, and the room that seems to be lacking is the room that it has taken. */
static seen_status check_room(sn_bloom *filter, const sn_layer *layer) {
    sn_store *store = filter->store;
    sn_failure refusal = {0};
    sn_failure_keep(&refusal, store->ops->check_room(store, sn_layer_size(&layer->geometry)));
    sn_layer begun;
    if (refusal.status == SEEN_ERR_FULL &&
        store->ops->read_layers(store, layer->number, 1, &begun) == SEEN_OK) {
        return SEEN_OK;
    }
    return sn_failure_restore(&refusal);
}

/* Steps 1 and 2 of growth. */
static seen_status make_layer(sn_bloom *filter, sn_layer *layer) {
    if ((!filter->root->grows && layer->level > 0) || layer->fingerprint_width != 0) {
        /* Releases up to 1.1 would overfill a fixed filter's later layers, and would take a
         * fingerprint layer for damage. This stops them. */
        SN_TRY(filter->store->ops->upgrade(filter->store));
    }
    SN_TRY(filter->store->ops->make_layer(filter->store, layer));
    return filter->store->ops->raise_mark(filter->store, SN_MADE, layer->number + 1);
}

seen_status sn_chain_append(sn_bloom *filter, sn_view *view, const sn_layer *layer) {
    sn_layer next = *layer;
    next.number = view->marks.at[SN_MADE];
    if (next.number - view->marks.at[SN_SWEPT] >= SN_MAX_LAYERS) {
        return sn_fail(SEEN_ERR_FULL, "%s cannot grow: it has %d layers", sn_bloom_name(filter),
                       SN_MAX_LAYERS);
    }
    sn_attempts attempts = begin_attempts(filter);
    seen_status status;
    bool held_back;
    do {
        /* Another worker may have made this layer since the view was read. Making it again would
         * replace any shard that it has lost with an empty shard, and so hide the loss. */
        SN_TRY(sn_view_refresh(filter, view, true));
        if (view->marks.at[SN_MADE] != next.number) {
            return SEEN_OK;
        }
        SN_TRY(check_room(filter, &next));
        sn_epoch_guard_begin(view->marks.epoch);
        status = make_layer(filter, &next);
        held_back = sn_epoch_guard_end();
    } while (held_back && sn_attempt_again(&attempts));
    if (status != SEEN_OK && !(status == SEEN_ERR_LOST && sn_layer_was_retired(filter, &next))) {
        return status;
    }

    sn_epoch made_in = view->marks.epoch;
    SN_TRY(sn_view_refresh(filter, view, true)); /* this takes steps 3 and 4 */
    if (view->marks.at[SN_MADE] <= next.number && view->marks.epoch == made_in) {
        /* The same server does not show the mark that was just raised. */
        return sn_store_lags(filter->store);
    }
    if (next.number < view->marks.at[SN_RETIRED]) {
        /* This worker stalled for a whole window, and has just made a deleted layer again. */
        return filter->store->ops->remove_layer(filter->store, &next);
    }
    return SEEN_OK;
}

seen_status sn_chain_grow(sn_bloom *filter, sn_view *view, uint64_t now) {
    sn_view counted;
    copy_view(&counted, view);
    SN_TRY(sn_view_count_closed(filter, &counted, counted.count));
    sn_layer next;
    if (!sn_next_layer(filter->root, counted.layers, counted.count,
                       sn_present_generation(filter, view, now), sn_live_size(filter, view, now),
                       &next)) {
        return sn_fail(SEEN_ERR_FULL,
                       "%s is full: it has reached its max size of %" PRIu64
                       " bytes; `seen copy --max-size` makes a copy with a larger one",
                       sn_bloom_name(filter), filter->root->max_size);
    }
    return sn_chain_append(filter, view, &next);
}

/* ---- Retiring layers ---- */

/* Retires the layers below `number`, and deletes every retired layer that is still stored. */
static seen_status retire_and_delete(sn_bloom *filter, sn_view *view, uint64_t number) {
    sn_store *store = filter->store;
    SN_TRY(raise_mark(filter, view, SN_RETIRED, number));
    for (uint64_t each = view->marks.at[SN_SWEPT]; each < view->marks.at[SN_RETIRED]; each++) {
        sn_layer layer;
        seen_status status = store->ops->read_layers(store, each, 1, &layer);
        if (status == SEEN_OK) {
            status = store->ops->remove_layer(store, &layer);
        }
        if (status != SEEN_OK && status != SEEN_ERR_NOT_FOUND) {
            return status;
        }
    }
    return raise_mark(filter, view, SN_SWEPT, view->marks.at[SN_RETIRED]);
}

seen_status sn_chain_retire(sn_bloom *filter, sn_view *view, uint64_t number) {
    sn_attempts attempts = begin_attempts(filter);
    bool again = true;
    while (again && number <= view->marks.at[SN_SEALED]) {
        sn_epoch_guard_begin(view->marks.epoch);
        seen_status status = retire_and_delete(filter, view, number);
        again = sn_epoch_guard_end() && sn_attempt_again(&attempts);
        if (status != SEEN_OK && !again) {
            return status;
        }
        SN_TRY(sn_view_refresh(filter, view, true));
    }
    return SEEN_OK;
}

seen_status sn_chain_retire_all(sn_bloom *filter, sn_view *view) {
    uint64_t made = view->marks.at[SN_MADE];
    sn_attempts attempts = begin_attempts(filter);
    seen_status status;
    bool held_back;
    do {
        SN_TRY(sn_view_refresh(filter, view, false));
        made = sn_min(made, view->marks.at[SN_MADE]);
        sn_epoch_guard_begin(view->marks.epoch);
        status = raise_mark(filter, view, SN_SEALED, made);
        held_back = sn_epoch_guard_end();
    } while (held_back && sn_attempt_again(&attempts));
    return status == SEEN_OK ? sn_chain_retire(filter, view, made) : status;
}

/* A Bloom filter's last layer stays even if it has expired, because its seal is how a worker with
 * an outdated view will learn of the next layer. */
seen_status sn_chain_retire_expired(sn_bloom *filter, sn_view *view, uint64_t now) {
    size_t kept = filter->root->mirrored ? 0 : 1;
    size_t expired = 0;
    while (expired + kept < view->count && !is_live(filter, &view->layers[expired], now)) {
        expired++;
    }
    if (expired == 0 && view->marks.at[SN_SWEPT] == view->marks.at[SN_RETIRED]) {
        return SEEN_OK;
    }
    return expired < view->count ? sn_chain_retire(filter, view, view->layers[expired].number)
                                 : sn_chain_retire_all(filter, view);
}

seen_status sn_chain_advance_window(sn_bloom *filter, sn_view *view, uint64_t now) {
    SN_TRY(sn_chain_retire_expired(filter, view, now));
    uint64_t generation = sn_generation_at(filter->root, now);
    /* It may take several tries, if workers with slower clocks append their layers first. */
    for (int attempt = 0; sn_last_layer(view)->generation < generation; attempt++) {
        if (attempt == SN_MAX_LAYERS) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps gaining layers of past generations",
                           sn_bloom_name(filter));
        }
        SN_TRY(sn_chain_grow(filter, view, now));
        SN_TRY(sn_chain_retire_expired(filter, view, now));
    }
    return SEEN_OK;
}
