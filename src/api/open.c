/* The public calls that open a filter, together with the fallback that its place was given.
 *
 * A place has one fallback for all its filters. But if the fallback's address is a RedisBloom
 * server with no key, each filter falls back on the key of its own name. Each fallback stays open
 * as long as the place does, so that its loss is never taken for its absence. */
#include <search.h>

#include "api/handles.h"
#include "api/structs.h"
#include "set/fallback/record.h"
#include "set/redisbloom/redisbloom.h"
#include "util/error.h"

/* ---- The fallbacks of a place ---- */

static bool has_fallback_for_each_name(const seen_place *place) {
    const seen_place *older = place->fallback_place;
    return older != NULL && older->shared.address.layout == SN_LAYOUT_REDISBLOOM &&
           !older->shared.address.named;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const seen_filter *)a)->location.name, ((const seen_filter *)b)->location.name);
}

/* Gives the open fallback of this name, which the caller closes, or NULL if it is not open yet. */
static seen_status find_open_fallback(seen_place *place, seen_item name, seen_filter **fallback) {
    seen_filter wanted;
    seen_status status =
        sn_locate(&place->fallback_place->shared, name.data, name.size, &wanted.location);
    pthread_mutex_lock(&place->fallback_mutex);
    seen_filter **found =
        status == SEEN_OK ? tfind(&wanted, &place->open_fallbacks, compare_names) : NULL;
    *fallback = found != NULL ? *found : NULL;
    if (*fallback != NULL) {
        (*fallback)->users++;
    }
    pthread_mutex_unlock(&place->fallback_mutex);
    sn_location_free(&wanted.location);
    return status;
}

/* Hands the newly opened `fresh` to the place, instead of `lost`, which may be NULL. If another
 * thread has put a fallback there first, `fresh` is closed. Either way, `*fallback` becomes the
 * handle that the place now has, and the caller closes it. Racing threads each open a handle, so
 * that no thread has to wait for another's time-out. */
static seen_status share_fallback(seen_place *place, seen_filter *fresh, seen_filter *lost,
                                  seen_filter **fallback) {
    seen_filter *unneeded = fresh;
    pthread_mutex_lock(&place->fallback_mutex);
    seen_filter **shared = tsearch(fresh, &place->open_fallbacks, compare_names);
    if (shared != NULL) {
        if (*shared == fresh) {
            unneeded = NULL;
        } else if (*shared == lost) {
            unneeded = lost;
            *shared = fresh;
        }
        *fallback = *shared;
        (*fallback)->users++;
    }
    pthread_mutex_unlock(&place->fallback_mutex);
    seen_close(unneeded);
    return shared != NULL ? SEEN_OK : sn_out_of_memory();
}

static seen_status open_read_only(const seen_place *place, seen_item name, seen_filter **fallback) {
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = place->shared.timeout_ms};
    return sn_open_filter(place->fallback_place, name, &options, NULL, fallback);
}

static seen_status open_new_fallback(seen_place *place, seen_item name, seen_filter **fallback) {
    seen_filter *fresh = NULL;
    seen_status status = open_read_only(place, name, &fresh);
    if (name.data != NULL && (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_FORMAT)) {
        return SEEN_OK; /* RedisBloom has no filter of this name, so there is no fallback */
    }
    SN_TRY(sn_as_fallback_error(status));
    return share_fallback(place, fresh, NULL, fallback);
}

/* Checks that an open fallback still answers. If it is lost, but a backup has been restored in its
 * place, `*fallback` becomes a handle on that. On failure it becomes NULL.
 *
 * A restored file keeps its id. In Redis only a filter with another id counts as restored: a new
 * handle on the same filter, or on a foreign key, could not tell that part of it is lost. */
static seen_status reopen_if_restored(seen_place *place, seen_item name, seen_filter **fallback) {
    seen_filter *old = *fallback;
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_set_probe(old->own));
    if (failure.status == SEEN_OK) {
        return SEEN_OK;
    }
    *fallback = NULL;
    seen_filter *fresh = NULL;
    seen_status status;
    if (failure.status == SEEN_ERR_LOST && open_read_only(place, name, &fresh) == SEEN_OK &&
        (fresh->place->shared.client == NULL || sn_set_id(fresh->own) != sn_set_id(old->own))) {
        status = share_fallback(place, fresh, old, fallback);
    } else {
        seen_close(fresh);
        status = sn_failure_restore(&failure);
    }
    seen_close(old);
    return status;
}

/* Gives the fallback of the filter `name`, which the caller closes, or NULL if it has none. With
 * `verify`, a fallback that is open already is checked first. */
static seen_status get_fallback(seen_place *place, seen_item name, bool verify,
                                seen_filter **fallback) {
    *fallback = NULL;
    if (place->fallback_place == NULL) {
        return SEEN_OK;
    }
    if (!has_fallback_for_each_name(place)) {
        name = (seen_item){0};
    }
    SN_TRY(sn_as_fallback_error(find_open_fallback(place, name, fallback)));
    if (*fallback == NULL) {
        return open_new_fallback(place, name, fallback);
    }
    return verify ? reopen_if_restored(place, name, fallback) : SEEN_OK;
}

seen_status seen_open_fallback(seen_place *place, const char *name, size_t size,
                               seen_filter **fallback) {
    if (fallback == NULL) {
        return sn_null_handle_pointer();
    }
    *fallback = NULL;
    SN_TRY(sn_place_ready(place));
    if (name == NULL && has_fallback_for_each_name(place)) {
        return sn_as_fallback_error(sn_redisbloom_check_server(&place->fallback_place->shared));
    }
    return get_fallback(place, (seen_item){name, size}, true, fallback);
}

/* ---- Filters ---- */

/* Finds out whether a new filter of this name would hide a RedisBloom filter: whether the place's
 * server has such a filter under the same name, which is not the fallback. */
static seen_status would_hide_redisbloom(seen_place *place, seen_item name,
                                         const seen_filter *fallback, bool *hides) {
    *hides = false;
    sn_place *shared = &place->shared;
    if (name.data == NULL || shared->client == NULL || shared->address.layout != SN_LAYOUT_NATIVE) {
        return SEEN_OK;
    }
    sn_location key;
    seen_status status = sn_locate(shared, name.data, name.size, &key);
    bool is_fallback = status == SEEN_OK && fallback != NULL &&
                       fallback->place->shared.address.layout == SN_LAYOUT_REDISBLOOM &&
                       strcmp(fallback->location.name, key.name) == 0;
    if (status == SEEN_OK && !is_fallback) {
        status = sn_redisbloom_is_at(&key, hides);
    }
    sn_location_free(&key);
    return status;
}

/* A caller that opens filters by name may be serving RedisBloom's own clients. Their history must
 * not seem empty, so no filter is created that would hide a RedisBloom filter. */
static seen_status open_by_name(seen_place *place, seen_item name, seen_options options,
                                const seen_filter *fallback, seen_filter **filter) {
    bool hides;
    SN_TRY(would_hide_redisbloom(place, name, fallback, &hides));
    if (hides) {
        options.flags &= ~(uint32_t)SEEN_CREATE;
    }
    seen_status status = sn_open_filter(place, name, &options, fallback, filter);
    if (hides && status == SEEN_ERR_NOT_FOUND) {
        return sn_fail(SEEN_ERR_FORMAT,
                       "a RedisBloom filter has the name '%.*s': keep its items with --fallback "
                       "and this server's URL plus ?layout=redisbloom, or start afresh with 'seen "
                       "create'",
                       (int)name.size, (const char *)name.data);
    }
    return status;
}

/* Gives a handle from sn_open_filter the parts that only a caller's handle has. */
static seen_status finish_opening(seen_filter *filter, seen_item name, bool has_fallback) {
    /* A new filter stores its fallback at once, since other workers may open it before this handle
     * writes to it. */
    if (has_fallback && filter->own->stored != NULL && filter->own->stored->created) {
        SN_TRY(sn_set_prepare_write(filter->set));
    }
    SN_TRY(sn_queue_init(&filter->queue, filter->set, filter->own->stored));
    filter->counters.queue = filter->queue.backend;
    return sn_counters_register(&filter->place->counters, &filter->counters, filter->set, name);
}

seen_status seen_open_in(seen_place *place, const char *name, size_t size,
                         const seen_options *options, seen_filter **filter) {
    if (filter == NULL) {
        return sn_null_handle_pointer();
    }
    *filter = NULL;
    seen_options checked;
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_place_ready(place));
    seen_item filter_name = {name, size};
    /* The fallback is opened first, so that nothing is created if its address is mistyped. */
    seen_filter *fallback;
    SN_TRY(get_fallback(place, filter_name, false, &fallback));
    seen_filter *fresh = NULL;
    seen_status status = open_by_name(place, filter_name, checked, fallback, &fresh);
    if (status == SEEN_OK) {
        status = finish_opening(fresh, filter_name, fallback != NULL);
    }
    if (status != SEEN_OK) {
        seen_close(fresh);
        seen_close(fallback);
        return status;
    }
    fresh->given_fallback = fallback;
    *filter = fresh;
    return SEEN_OK;
}

seen_status seen_open(const char *address, const seen_options *options, seen_filter **filter) {
    if (filter != NULL) {
        *filter = NULL;
    }
    seen_place *place;
    SN_TRY(seen_connect(address, options, &place));
    seen_status status = seen_open_in(place, NULL, 0, options, filter);
    seen_disconnect(place);
    return status;
}
