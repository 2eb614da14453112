#include "api/handles.h"

#include <search.h>
#include <stdlib.h>

#include "api/structs.h"
#include "set/fallback/fallback.h"
#include "set/open.h"
#include "util/system.h"

seen_status sn_place_ready(const seen_place *place) {
    if (place == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the place is NULL");
    }
    /* A child shares its parent's sockets and file locks, so it could neither talk nor exclude. */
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

/* Returns the place, if this was the last user of the filter. */
static seen_place *leave_filter(seen_filter *filter) {
    if (filter == NULL || --filter->users > 0) {
        return NULL;
    }
    seen_place *place = filter->place;
    if (place->process == sn_process_id()) { /* in a child, the locks may be held for good */
        sn_account_close(&place->accounts, &filter->account);
    }
    free((void *)filter->account.name.data);
    sn_queue_free(&filter->queue);
    if (filter->set != NULL) {
        filter->set->ops->close(filter->set);
    }
    sn_location_free(&filter->location);
    free(filter);
    return place;
}

static void close_fallback(void *filter) {
    seen_close(filter);
}

void seen_disconnect(seen_place *place) {
    while (place != NULL && --place->users == 0) {
        seen_place *of_fallbacks = place->fallback_place;
        tdestroy(place->fallbacks, close_fallback);
        sn_place_free(&place->shared);
        free(place);
        place = of_fallbacks;
    }
}

void seen_close(seen_filter *filter) {
    seen_filter *older = filter != NULL ? filter->older : NULL;
    seen_disconnect(leave_filter(filter));
    seen_disconnect(leave_filter(older)); // NOLINT(clang-analyzer-unix.Malloc): it is counted
}

/* Even on failure, disconnect what it leaves. */
static seen_status new_place(const char *address, const seen_options *options, seen_place **place) {
    seen_place *fresh = *place = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->process = sn_process_id();
    fresh->users = 1;
    fresh->promotes = options->flags & SEEN_PROMOTE;
    pthread_mutex_init(&fresh->fallback_mutex, NULL);
    pthread_mutex_init(&fresh->accounts.mutex, NULL);
    return sn_place_init(&fresh->shared, address, options);
}

/* It gets no password of the place's, which may be for another server. */
static seen_status connect_fallback(seen_place *place, const seen_options *of_place) {
    seen_options options = {.size = sizeof options,
                            .flags = of_place->flags & SEEN_FAIL_FAST,
                            .timeout_ms = of_place->timeout_ms};
    seen_status status = new_place(of_place->fallback, &options, &place->fallback_place);
    return status == SEEN_OK ? SEEN_OK : sn_fail(status, "the fallback: %s", seen_last_error());
}

seen_status seen_connect(const char *address, const seen_options *options, seen_place **place) {
    if (place == NULL) {
        return sn_no_room_for_handle();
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
                           const seen_filter *older, seen_filter **filter) {
    seen_filter *fresh = malloc(sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    *fresh =
        (seen_filter){.place = place, .read_only = options->flags & SEEN_READ_ONLY, .users = 1};
    place->users++;
    seen_status status = sn_locate(&place->shared, name.data, name.size, &fresh->location);
    if (status == SEEN_OK) {
        status = sn_set_open(&fresh->location, options, &fresh->alone);
        fresh->set = fresh->alone;
    }
    if (status == SEEN_OK) {
        status = sn_fall_back(sn_filter_alone(fresh), sn_filter_alone(older),
                              place->promotes && !fresh->read_only, &fresh->set);
    }
    if (status != SEEN_OK) {
        leave_filter(fresh)->users--;
        return status;
    }
    *filter = fresh;
    return SEEN_OK;
}
