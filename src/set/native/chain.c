/* Appending is four steps: make the layer, raise `made`, seal the layer before, raise `sealed`.
 * Each step can be repeated, so whoever finds one undone does it, and a dead worker blocks no one.
 * A writer uses a layer only after `sealed` has reached it. So whatever a stale worker added to the
 * layer before is either visible to that writer, or met the seal and contends here too. */
#include "set/native/chain.h"

#include <inttypes.h>

#include "client/epoch.h"
#include "core/bytes.h"
#include "core/schedule.h"
#include "util/error.h"

/* Work on the chain is repeated only when a layer retires meanwhile, or a server changes. */
enum {
    ATTEMPTS = 16
};

static sn_attempts begin_attempts(const sn_native *filter) {
    return sn_attempts_begin(filter->location->place->client, ATTEMPTS);
}

seen_status sn_native_now(sn_native *filter, uint64_t *now) {
    *now = 0;
    if (filter->root.window_ms == 0) {
        return SEEN_OK;
    }
    if (filter->test_clock != NULL) {
        *now = filter->test_clock();
        return SEEN_OK;
    }
    return filter->store->ops->now(filter->store, now);
}

seen_status sn_check_skew(sn_native *filter, const sn_layer *layer, uint64_t now) {
    uint64_t start = sn_generation_start(&filter->root, layer->generation);
    uint64_t tolerance = sn_skew_tolerance(&filter->root);
    if (start > now + tolerance) {
        SN_TRY(sn_native_now(filter, &now)); /* we may have stalled since we last looked */
    }
    if (start > now + tolerance) {
        return sn_fail(SEEN_ERR_IO,
                       "clock skew: a layer was written at a time %" PRIu64
                       " ms ahead of the clock for %s, whose window tolerates %" PRIu64 " ms",
                       start - now, filter->location->display, tolerance);
    }
    return SEEN_OK;
}

static void copy_view(sn_view *to, const sn_view *from) {
    to->marks = from->marks;
    to->count = from->count;
    memcpy(to->layers, from->layers, from->count * sizeof *from->layers);
}

void sn_view_load(sn_native *filter, sn_view *view) {
    pthread_mutex_lock(&filter->view_mutex);
    copy_view(view, &filter->view);
    pthread_mutex_unlock(&filter->view_mutex);
}

/* Threads may publish out of order. A stale view is safe, and is found out at its next use. */
static void publish_view(sn_native *filter, const sn_view *view) {
    pthread_mutex_lock(&filter->view_mutex);
    copy_view(&filter->view, view);
    pthread_mutex_unlock(&filter->view_mutex);
}

static seen_status read_chain(sn_native *filter, sn_view *view) {
    sn_store *store = filter->store;
    sn_marks tried = {.at[SN_RETIRED] = UINT64_MAX};
    sn_failure missing = {0};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        sn_marks marks;
        SN_TRY(store->ops->read_marks(store, &marks));
        uint64_t first = marks.at[SN_RETIRED];
        if (first == tried.at[SN_RETIRED] && marks.epoch == tried.epoch) {
            break;
        }
        if (marks.at[SN_MADE] < view->marks.at[SN_MADE]) {
            if (marks.at[SN_MADE] == 0) {
                return sn_fail(SEEN_ERR_LOST,
                               "%s has lost data: it went back to before its first layer",
                               filter->location->display);
            }
            filter->rollbacks++;
            view->count = 0;
        }
        size_t count = (size_t)(marks.at[SN_MADE] - first);
        bool known = count == view->count && (count == 0 || view->layers[0].number == first);
        view->count = 0;
        seen_status status =
            known ? SEEN_OK : store->ops->read_layers(store, first, count, view->layers);
        if (status != SEEN_ERR_NOT_FOUND) {
            view->marks = marks;
            view->count = status == SEEN_OK ? count : 0;
            return status;
        }
        missing.status = SEEN_OK;
        sn_failure_keep(&missing, SEEN_ERR_LOST);
        tried = marks;
    }
    return sn_failure_restore(&missing);
}

static seen_status raise_mark(sn_native *filter, sn_view *view, sn_mark mark, uint64_t value) {
    if (view->marks.at[mark] < value) {
        SN_TRY(filter->store->ops->raise_mark(filter->store, mark, value));
        view->marks.at[mark] = value;
    }
    return SEEN_OK;
}

bool sn_layer_retired(sn_native *filter, const sn_layer *layer) {
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks marks;
    bool retired = filter->store->ops->read_marks(filter->store, &marks) == SEEN_OK &&
                   layer->number < marks.at[SN_RETIRED];
    (void)sn_failure_restore(&loss);
    return retired;
}

static seen_status finish_sealing(sn_native *filter, sn_view *view) {
    for (size_t i = 0; i + 1 < view->count; i++) {
        const sn_layer *layer = &view->layers[i];
        if (layer->number >= view->marks.at[SN_SEALED]) {
            SN_TRY(filter->store->ops->seal_layer(filter->store, layer));
            SN_TRY(raise_mark(filter, view, SN_SEALED, layer->number + 1));
        }
    }
    return SEEN_OK;
}

seen_status sn_view_refresh(sn_native *filter, sn_view *view, bool settle) {
    for (sn_attempts attempts = begin_attempts(filter);;) {
        SN_TRY(read_chain(filter, view));
        sn_epoch_guard_begin(view->marks.epoch);
        seen_status status = settle ? finish_sealing(filter, view) : SEEN_OK;
        if (!sn_epoch_guard_end() || !sn_attempt_again(&attempts)) {
            publish_view(filter, view);
            return status;
        }
    }
}

static bool is_live(const sn_native *filter, const sn_layer *layer, uint64_t now) {
    return now < sn_generation_expiry(&filter->root, layer->generation);
}

size_t sn_live_layers(const sn_native *filter, const sn_view *view, uint64_t now, sn_layer *live) {
    size_t count = 0;
    for (size_t i = 0; i < view->count; i++) {
        if (is_live(filter, &view->layers[i], now)) {
            live[count++] = view->layers[i];
        }
    }
    return count;
}

seen_status sn_view_live(sn_native *filter, sn_view *view) {
    uint64_t now;
    sn_view_load(filter, view);
    SN_TRY(sn_view_refresh(filter, view, false));
    SN_TRY(sn_native_now(filter, &now));
    view->count = sn_live_layers(filter, view, now, view->layers);
    return SEEN_OK;
}

uint64_t sn_live_size(const sn_native *filter, const sn_view *view, uint64_t now) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->count; i++) {
        bytes +=
            is_live(filter, &view->layers[i], now) ? sn_layer_size(&view->layers[i].geometry) : 0;
    }
    return bytes;
}

/* Once a layer has a record, its room is being taken by whoever wrote that. */
static seen_status check_room(sn_native *filter, const sn_layer *layer) {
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

seen_status sn_chain_append(sn_native *filter, sn_view *view, const sn_layer *layer) {
    sn_store *store = filter->store;
    sn_layer next = *layer;
    next.number = view->marks.at[SN_MADE];
    if (next.number - view->marks.at[SN_SWEPT] >= SN_MAX_LAYERS) {
        return sn_fail(SEEN_ERR_FULL, "%s cannot grow: it has %d layers", filter->location->display,
                       SN_MAX_LAYERS);
    }
    seen_status status = SEEN_OK;
    sn_attempts attempts = begin_attempts(filter);
    do {
        /* Making a layer that is in use could stamp a lost shard as sound, so look once more. */
        SN_TRY(sn_view_refresh(filter, view, true));
        if (view->marks.at[SN_MADE] != next.number) {
            return SEEN_OK;
        }
        SN_TRY(check_room(filter, &next));
        sn_epoch_guard_begin(view->marks.epoch);
        /* Older releases would overfill a fixed filter's later layers, so they must be stopped. */
        bool needs_upgrade = !filter->root.grows && next.level > 0;
        status = needs_upgrade ? filter->home->ops->upgrade(filter->home) : SEEN_OK;
        status = status == SEEN_OK ? store->ops->make_layer(store, &next) : status;
        status =
            status == SEEN_OK ? store->ops->raise_mark(store, SN_MADE, next.number + 1) : status;
    } while (sn_epoch_guard_end() && sn_attempt_again(&attempts));
    SN_TRY(status == SEEN_ERR_LOST && sn_layer_retired(filter, &next) ? SEEN_OK : status);
    sn_epoch epoch = view->marks.epoch;
    SN_TRY(sn_view_refresh(filter, view, true));
    if (view->marks.at[SN_MADE] <= next.number && view->marks.epoch == epoch) {
        return sn_store_lags(store);
    }
    /* A worker that stalled for a whole window has just brought back a deleted layer. */
    return next.number < view->marks.at[SN_RETIRED] ? store->ops->remove_layer(store, &next)
                                                    : SEEN_OK;
}

uint64_t sn_present_generation(const sn_native *filter, const sn_view *view, uint64_t now) {
    uint64_t generation = sn_generation_at(&filter->root, now);
    for (size_t i = 0; i < view->count; i++) {
        /* A clock that is a little behind must not take the chain back. */
        generation = sn_max(generation, view->layers[i].generation);
    }
    return generation;
}

seen_status sn_chain_extend(sn_native *filter, sn_view *view, uint64_t now) {
    sn_layer next;
    if (!sn_next_layer(&filter->root, view->layers, view->count,
                       sn_present_generation(filter, view, now), sn_live_size(filter, view, now),
                       &next)) {
        return sn_fail(SEEN_ERR_FULL,
                       "%s is full: it has reached its max size of %" PRIu64
                       " bytes; `seen copy --max-size` makes a copy with a larger one",
                       filter->location->display, filter->root.max_size);
    }
    return sn_chain_append(filter, view, &next);
}

static seen_status sweep(sn_native *filter, sn_view *view) {
    sn_store *store = filter->store;
    for (uint64_t number = view->marks.at[SN_SWEPT]; number < view->marks.at[SN_RETIRED];
         number++) {
        sn_layer layer;
        seen_status status = store->ops->read_layers(store, number, 1, &layer);
        if (status == SEEN_OK) {
            status = store->ops->remove_layer(store, &layer);
        }
        if (status != SEEN_OK && status != SEEN_ERR_NOT_FOUND) {
            return status;
        }
    }
    return raise_mark(filter, view, SN_SWEPT, view->marks.at[SN_RETIRED]);
}

seen_status sn_chain_retire(sn_native *filter, sn_view *view, uint64_t number) {
    sn_attempts attempts = begin_attempts(filter);
    while (number <= view->marks.at[SN_SEALED]) {
        sn_epoch_guard_begin(view->marks.epoch);
        seen_status status = raise_mark(filter, view, SN_RETIRED, number);
        status = status == SEEN_OK ? sweep(filter, view) : status;
        bool again = sn_epoch_guard_end() && sn_attempt_again(&attempts);
        SN_TRY(again ? SEEN_OK : status);
        SN_TRY(sn_view_refresh(filter, view, true));
        if (!again) {
            break;
        }
    }
    return SEEN_OK;
}

/* The last layer stays even when it has expired: its seal is how stale workers hear of the next. */
static seen_status retire_expired(sn_native *filter, sn_view *view, uint64_t now) {
    size_t expired = 0;
    while (expired + 1 < view->count && !is_live(filter, &view->layers[expired], now)) {
        expired++;
    }
    if (expired == 0 && view->marks.at[SN_SWEPT] == view->marks.at[SN_RETIRED]) {
        return SEEN_OK;
    }
    return sn_chain_retire(filter, view, view->layers[expired].number);
}

seen_status sn_chain_keep_time(sn_native *filter, sn_view *view, uint64_t now) {
    SN_TRY(retire_expired(filter, view, now));
    uint64_t generation = sn_generation_at(&filter->root, now);
    for (int attempt = 0; sn_last_layer(view)->generation < generation; attempt++) {
        if (attempt == SN_MAX_LAYERS) {
            return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps gaining layers of past generations",
                           filter->location->display);
        }
        SN_TRY(sn_chain_extend(filter, view, now));
        SN_TRY(retire_expired(filter, view, now));
    }
    return SEEN_OK;
}
