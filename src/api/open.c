/* The public calls that open a filter, in front of its fallback. */
#include "api/fallbacks.h"
#include "api/structs.h"
#include "set/redisbloom/redisbloom.h"
#include "util/error.h"

/* Whether a RedisBloom filter has this name on the place's server, and `older` is not that one. */
static seen_status would_hide(seen_place *place, seen_item name, const seen_filter *older,
                              bool *hides) {
    sn_place *shared = &place->shared;
    if (name.data == NULL || shared->client == NULL || shared->address.layout != SN_LAYOUT_NATIVE) {
        return SEEN_OK;
    }
    sn_location key;
    seen_status status = sn_locate(shared, name.data, name.size, &key);
    if (status == SEEN_OK &&
        (older == NULL || older->place->shared.address.layout != SN_LAYOUT_REDISBLOOM ||
         strcmp(older->location.name, key.name) != 0)) {
        status = sn_redisbloom_is_at(&key, hides);
    }
    sn_location_free(&key);
    return status;
}

/* Those who ask by name may be RedisBloom's own clients, whose history must not read as empty. */
static seen_status open_newer(seen_place *place, seen_item name, seen_options options,
                              const seen_filter *older, seen_filter **filter) {
    bool hides = false;
    SN_TRY(would_hide(place, name, older, &hides));
    options.flags &= hides ? ~(uint32_t)SEEN_CREATE : UINT32_MAX;
    seen_status status = sn_open_filter(place, name, &options, older, filter);
    if (hides && status == SEEN_ERR_NOT_FOUND) {
        return sn_fail(SEEN_ERR_FORMAT,
                       "a RedisBloom filter has the name '%.*s': keep its items with --fallback "
                       "and this server's URL plus ?layout=redisbloom, or start afresh with 'seen "
                       "create'",
                       (int)name.size, (const char *)name.data);
    }
    return status;
}

static bool was_created(const seen_filter *filter) {
    seen_info info = {0};
    (void)filter->set->ops->describe(filter->set, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    return (info.flags & SEEN_INFO_CREATED) != 0;
}

seen_status seen_open_in(seen_place *place, const char *name, size_t size,
                         const seen_options *options, seen_filter **filter) {
    if (filter == NULL) {
        return sn_no_room_for_handle();
    }
    *filter = NULL;
    seen_options checked;
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(sn_place_ready(place));
    /* The fallback comes first, so that a mistyped one creates nothing. */
    seen_filter *older;
    SN_TRY(sn_hold_fallback(place, (seen_item){name, size}, &older));
    seen_filter *fresh = NULL;
    seen_status status = open_newer(place, (seen_item){name, size}, checked, older, &fresh);
    /* Other workers may find a new filter before this one has written to it. */
    if (status == SEEN_OK && older != NULL && was_created(fresh)) {
        status = sn_set_prepare_write(fresh->set);
    }
    status =
        status == SEEN_OK ? sn_queue_init(&fresh->queue, fresh->set, &fresh->location) : status;
    if (status == SEEN_OK) {
        status =
            sn_account_open(&place->accounts, &fresh->account, fresh->set, (seen_item){name, size});
    }
    if (status != SEEN_OK) {
        seen_close(fresh);
        seen_close(older);
        return status;
    }
    fresh->older = older;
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
