/* Makes, checks and frees the public handles. */
#include "api/handles.h"

#include <search.h>
#include <stdlib.h>

#include "api/structs.h"
#include "set/fallback/fallback.h"
#include "set/open.h"
#include "util/system.h"

/* ---- Checking ---- */

seen_status sn_place_ready(const seen_place *place) {
    if (place == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the place is NULL");
    }
    /* A child shares its parent's sockets and file locks. It would read the parent's replies, and
     * would not be locked out by the parent's lock. */
    if (place->process != sn_process_id()) {
        return sn_fail(SEEN_ERR_ARGUMENT, "%s was opened before a fork: open it again in the child",
                       place->shared.address.display);
    }
    return SEEN_OK;
}

seen_status sn_filter_ready(const seen_filter *filter, bool write) {
    if (filter == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the filter is NULL");
    }
    SN_TRY(sn_place_ready(filter->place));
    if (write && filter->read_only) {
        return sn_fail(SEEN_ERR_ARGUMENT, "%s is open read-only", filter->location.display);
    }
    return SEEN_OK;
}

seen_status sn_stored_filter_ready(const seen_filter *filter, bool write) {
    SN_TRY(sn_filter_ready(filter, write));
    return filter->own->stored != NULL ? SEEN_OK : sn_foreign_cannot(&filter->location);
}

seen_status sn_as_fallback_error(seen_status status) {
    return status == SEEN_OK ? SEEN_OK : sn_fail(status, "the fallback: %s", seen_last_error());
}

/* ---- Closing ---- */

/* Gives up one use of the filter. If that was the last, it frees the filter, and returns its place,
 * whose use the caller must give up. Otherwise it returns NULL. */
static seen_place *release_filter(seen_filter *filter) {
    if (filter == NULL || --filter->users > 0) {
        return NULL;
    }
    seen_place *place = filter->place;
    /* In the child of a fork, the mutex may be held for ever by a thread of the parent. */
    if (place->process == sn_process_id()) {
        sn_queue_finish(&filter->queue);
        sn_counters_unregister(&place->counters, &filter->counters);
    }
    free((void *)filter->counters.name.data);
    sn_set_close(filter->set);
    sn_queue_free(&filter->queue);
    sn_location_free(&filter->location);
    free(filter);
    return place;
}

static void close_fallback(void *filter) {
    seen_close(filter);
}

/* A place holds one use of its fallback's place, so freeing the first may free the second. */
void seen_disconnect(seen_place *place) {
    while (place != NULL && --place->users == 0) {
        seen_place *of_fallbacks = place->fallback_place;
        tdestroy(place->open_fallbacks, close_fallback);
        sn_place_free(&place->shared);
        free(place);
        place = of_fallbacks;
    }
}

void seen_close(seen_filter *filter) {
    seen_filter *fallback = filter != NULL ? filter->given_fallback : NULL;
    seen_disconnect(release_filter(filter));
    seen_disconnect(release_filter(fallback)); // NOLINT(clang-analyzer-unix.Malloc): it has a user
}

/* ---- Opening ---- */

/* The caller disconnects `*place` even after a failure. */
static seen_status new_place(const char *address, const seen_options *options, seen_place **place) {
    seen_place *fresh = *place = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->process = sn_process_id();
    fresh->users = 1;
    fresh->promotes = options->flags & SEEN_PROMOTE;
    pthread_mutex_init(&fresh->fallback_mutex, NULL);
    pthread_mutex_init(&fresh->counters.mutex, NULL);
    return sn_place_init(&fresh->shared, address, options);
}

/* The fallback does not get the place's password, since it may be on another server. */
static seen_status connect_fallback(seen_place *place, const seen_options *of_place) {
    seen_options options = {.size = sizeof options,
                            .flags = of_place->flags & SEEN_FAIL_FAST,
                            .timeout_ms = of_place->timeout_ms};
    return sn_as_fallback_error(new_place(of_place->fallback, &options, &place->fallback_place));
}

seen_status seen_connect(const char *address, const seen_options *options, seen_place **place) {
    if (place == NULL) {
        return sn_null_handle_pointer();
    }
    *place = NULL;
    seen_options checked;
    SN_TRY(sn_read_options(options, &checked));
    seen_status status = new_place(address, &checked, place);
    if (status == SEEN_OK && checked.fallback != NULL) {
        status = connect_fallback(*place, &checked);
    }
    if (status != SEEN_OK) {
        seen_disconnect(*place);
        *place = NULL;
    }
    return status;
}

seen_status sn_open_filter(seen_place *place, seen_item name, const seen_options *options,
                           const seen_filter *fallback, seen_filter **filter) {
    seen_filter *fresh = malloc(sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    *fresh =
        (seen_filter){.place = place, .read_only = options->flags & SEEN_READ_ONLY, .users = 1};
    place->users++;
    seen_status status = sn_locate(&place->shared, name.data, name.size, &fresh->location);
    if (status == SEEN_OK) {
        status = sn_set_open(&fresh->location, options, &fresh->own);
        fresh->set = fresh->own;
    }
    if (status == SEEN_OK) {
        status = sn_with_fallbacks(fresh->own, fallback != NULL ? fallback->own : NULL,
                                   place->promotes && !fresh->read_only, &fresh->set);
    }
    if (status != SEEN_OK) {
        release_filter(fresh)->users--; /* the caller still uses the place, so it stays */
        return status;
    }
    *filter = fresh;
    return SEEN_OK;
}
