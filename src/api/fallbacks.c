#include "api/fallbacks.h"

#include <search.h>
#include <stdio.h>

#include "set/fallback/fallback.h"
#include "set/redisbloom/redisbloom.h"
#include "util/error.h"

static bool goes_by_name(const seen_place *place) {
    const seen_place *home = place->fallback_place;
    return home != NULL && home->shared.address.layout == SN_LAYOUT_REDISBLOOM &&
           !home->shared.address.named;
}

static seen_status blame_fallback(seen_status status) {
    return status == SEEN_OK ? SEEN_OK : sn_fail(status, "the fallback: %s", seen_last_error());
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const seen_filter *)a)->location.name, ((const seen_filter *)b)->location.name);
}

/* `*older` is NULL if it is not open yet. */
static seen_status find_open(seen_place *place, seen_item name, seen_filter **older) {
    seen_filter wanted;
    seen_status status =
        sn_locate(&place->fallback_place->shared, name.data, name.size, &wanted.location);
    pthread_mutex_lock(&place->fallback_mutex);
    seen_filter **found =
        status == SEEN_OK ? tfind(&wanted, &place->fallbacks, compare_names) : NULL;
    *older = found != NULL ? *found : NULL;
    if (*older != NULL) {
        (*older)->users++;
    }
    pthread_mutex_unlock(&place->fallback_mutex);
    sn_location_free(&wanted.location);
    return status;
}

/* Gives `fresh` to the place instead of `stale`, which may be NULL, unless another thread was
 * first. Threads that race each open one, so that none waits for another's time-out. */
static seen_status keep(seen_place *place, seen_filter *fresh, seen_filter *stale,
                        seen_filter **older) {
    seen_filter *left_over = fresh;
    pthread_mutex_lock(&place->fallback_mutex);
    seen_filter **kept = tsearch(fresh, &place->fallbacks, compare_names);
    if (kept != NULL) {
        if (*kept == fresh || *kept == stale) {
            left_over = *kept == stale ? stale : NULL;
            *kept = fresh;
        }
        *older = *kept;
        (*older)->users++;
    }
    pthread_mutex_unlock(&place->fallback_mutex);
    seen_close(left_over);
    return kept != NULL ? SEEN_OK : sn_out_of_memory();
}

static seen_status open_older(const seen_place *place, seen_item name, seen_filter **older) {
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = place->shared.timeout_ms};
    return sn_open_filter(place->fallback_place, name, &options, NULL, older);
}

static seen_status open_first(seen_place *place, seen_item name, seen_filter **older) {
    seen_filter *fresh = NULL;
    seen_status status = open_older(place, name, &fresh);
    if (name.data != NULL && (status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_FORMAT)) {
        return SEEN_OK; /* no older filter has this name */
    }
    return status == SEEN_OK ? keep(place, fresh, NULL, older) : blame_fallback(status);
}

/* A file put back from a backup has the same id. In Redis it takes another, since a new handle on
 * the same filter, or on a foreign key, could not tell that part of it is lost. */
static seen_status renew(seen_place *place, seen_item name, seen_filter **older) {
    seen_filter *held = *older;
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_set_probe(held->alone));
    if (failure.status == SEEN_OK) {
        return SEEN_OK;
    }
    seen_filter *fresh = NULL;
    bool replaced =
        failure.status == SEEN_ERR_LOST && open_older(place, name, &fresh) == SEEN_OK &&
        (fresh->place->shared.client == NULL || sn_set_id(fresh->alone) != sn_set_id(held->alone));
    *older = NULL;
    seen_status status = replaced ? keep(place, fresh, held, older) : sn_failure_restore(&failure);
    seen_close(replaced ? NULL : fresh);
    seen_close(held);
    return status;
}

static seen_status hold(seen_place *place, seen_item name, bool check, seen_filter **older) {
    *older = NULL;
    if (place->fallback_place == NULL) {
        return SEEN_OK;
    }
    name = goes_by_name(place) ? name : (seen_item){0};
    SN_TRY(blame_fallback(find_open(place, name, older)));
    if (*older == NULL) {
        return open_first(place, name, older);
    }
    return check ? renew(place, name, older) : SEEN_OK;
}

seen_status sn_hold_fallback(seen_place *place, seen_item name, seen_filter **older) {
    return hold(place, name, false, older);
}

seen_status seen_open_fallback(seen_place *place, const char *name, size_t size,
                               seen_filter **fallback) {
    if (fallback == NULL) {
        return sn_no_room_for_handle();
    }
    *fallback = NULL;
    SN_TRY(sn_place_ready(place));
    return name == NULL && goes_by_name(place)
               ? blame_fallback(sn_redisbloom_reach(&place->fallback_place->shared))
               : hold(place, (seen_item){name, size}, true, fallback);
}

seen_status seen_get_fallback(seen_filter *filter, char *address, size_t size, double *error_rate) {
    if (address == NULL || size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "there is no room for the address");
    }
    address[0] = '\0';
    sn_fallback stored;
    SN_TRY(sn_filter_ready(filter, false));
    SN_TRY(sn_fallback_read_now(filter->alone, &stored));
    SN_TRY(sn_fallback_transfer(&filter->location, &filter->location, &stored));
    (void)snprintf(address, size, "%s", stored.address);
    return error_rate != NULL ? sn_fallback_error_rate(filter->set, error_rate) : SEEN_OK;
}

seen_status seen_remove_fallback(seen_filter *filter) {
    SN_TRY(sn_filter_ready(filter, true));
    sn_fallback stored;
    seen_status status = sn_fallback_read_now(filter->alone, &stored);
    /* A record that is lost can be removed too. If the filter itself is lost, writing says so. */
    bool has_one = status == SEEN_ERR_LOST || (status == SEEN_OK && sn_has_fallback(&stored));
    return has_one ? sn_fallback_write(filter->alone->ops->layers(filter->alone), &(sn_fallback){0})
                   : status;
}
