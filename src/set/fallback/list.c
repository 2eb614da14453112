/* Builds the list of a filter's fallbacks, by following each record to the filter that it names. A
 * filter is listed once, so records that lead round in a circle do no harm. */
#include "set/fallback/list.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "address/address.h"
#include "set/open.h"
#include "util/error.h"

/* ---- Opening the filter that a record names ---- */

typedef struct sn_opened_fallback {
    sn_place *place; /* NULL if the fallback shares the place of its holder */
    sn_location location;
    sn_set *set;
} sn_opened_fallback;

static void close_fallback(sn_opened_fallback *self) {
    if (self == NULL) {
        return;
    }
    sn_set_close(self->set);
    sn_location_free(&self->location);
    if (self->place != NULL) {
        sn_place_free(self->place);
    }
    free(self->place);
    free(self);
}

/* Sets the fallback's location. Where it can, it shares the holder's place and so its connections.
 * Otherwise it makes a place, which takes over `address`. */
static seen_status locate(sn_opened_fallback *self, sn_place *holder_place, sn_address *address) {
    struct stat file;
    if (address->kind == SN_ADDRESS_FILE && lstat(address->display, &file) == 0 &&
        S_ISLNK(file.st_mode)) {
        return sn_fail(SEEN_ERR_DENIED,
                       "it is a symbolic link, which could lead out of the folder");
    }
    if (address->kind == SN_ADDRESS_REDIS && address->layout == SN_LAYOUT_NATIVE &&
        address->database == holder_place->address.database) {
        return sn_locate(holder_place, address->name, strlen(address->name), &self->location);
    }
    self->place = calloc(1, sizeof *self->place);
    if (self->place == NULL) {
        return sn_out_of_memory();
    }
    self->place->address = *address;
    *address = (sn_address){0};
    seen_options options = {.size = sizeof options,
                            .flags = holder_place->fail_fast ? SEEN_FAIL_FAST : 0,
                            .timeout_ms = holder_place->timeout_ms};
    SN_TRY(sn_place_start(self->place, &options));
    return sn_locate(self->place, NULL, 0, &self->location);
}

/* Opens the fallback read-only. If it is gone or is another filter now, the holder has lost it. */
static seen_status open_fallback(sn_opened_fallback *self, const sn_location *holder,
                                 const sn_fallback *record) {
    sn_address address;
    seen_status status = sn_fallback_locate(record, holder, &address);
    if (status == SEEN_OK) {
        status = locate(self, holder->place, &address);
    }
    sn_address_free(&address);
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = holder->place->timeout_ms};
    if (status == SEEN_OK) {
        status = sn_set_open(&self->location, &options, &self->set);
    }
    if (status == SEEN_ERR_NOT_FOUND) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost its fallback: %s; restore that, or do without its items by "
                       "`seen fallback --remove`",
                       holder->display, seen_last_error());
    }
    if (status != SEEN_OK) {
        return sn_fail(status, "the fallback of %s: %s", holder->display, seen_last_error());
    }
    if (sn_set_id(self->set) != record->id) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost its fallback: %s is another filter now; if it is a restored "
                       "copy, name it to `seen create --fallback`",
                       holder->display, self->location.display);
    }
    return SEEN_OK;
}

/* ---- Building the list ---- */

/* Returns the listed filter that the record of `holder` names, or NULL. */
static const sn_listed_filter *find_listed(const sn_fallback_list *list, const sn_fallback *record,
                                           const sn_set *holder) {
    for (size_t i = 0; i < list->count; i++) {
        if (sn_fallback_names(record, holder, list->filters[i].set)) {
            return &list->filters[i];
        }
    }
    return NULL;
}

/* Opens the filter that the record of `holder` names, and appends it to the list. */
static seen_status append(sn_fallback_list *list, const sn_location *holder,
                          const sn_fallback *record) {
    if (!record->beside) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s has a fallback on another server or in another folder: give --fallback "
                       "'%s', or do without its items by `seen fallback --remove`",
                       holder->display, record->address);
    }
    if (list->count == SN_MAX_LISTED_FILTERS) {
        return sn_fail(SEEN_ERR_UNSUPPORTED, "%s leads to more than %d fallbacks",
                       list->filters[0].set->location->display, SN_MAX_LISTED_FILTERS - 1);
    }
    sn_opened_fallback *opened = calloc(1, sizeof *opened);
    if (opened == NULL) {
        return sn_out_of_memory();
    }
    seen_status status = open_fallback(opened, holder, record);
    if (status != SEEN_OK) {
        close_fallback(opened);
        return status;
    }
    list->filters[list->count++] = (sn_listed_filter){.set = opened->set, .opened = opened};
    return SEEN_OK;
}

/* Appends the fallbacks of the listed filters from index `first` on, and their fallbacks in turn.
 * It sets `*leads_back` if any of them falls back on the list's own filter. */
static seen_status follow_records(sn_fallback_list *list, size_t first, bool *leads_back) {
    for (size_t i = first; i < list->count; i++) {
        sn_listed_filter *holder = &list->filters[i];
        sn_fallback record;
        SN_TRY(sn_fallback_read(holder->set, &record, &holder->mark));
        const sn_listed_filter *named = find_listed(list, &record, holder->set);
        if (named != NULL) {
            *leads_back |= named == &list->filters[0];
        } else if (sn_has_fallback(&record)) {
            SN_TRY(append(list, holder->set->location, &record));
        }
    }
    return SEEN_OK;
}

/* Lists the given fallback and what it leads to first. The stored fallback is often among those,
 * and then need not be opened, which would be impossible if it is not beside the filter. */
static seen_status build(sn_fallback_list *list, sn_set *own, sn_set *given) {
    list->filters[list->count++].set = own;
    SN_TRY(sn_fallback_read(own, &list->record, &list->filters[0].mark));
    bool leads_back = false;
    if (given != NULL) {
        list->filters[list->count++].set = given;
        SN_TRY(follow_records(list, 1, &leads_back));
    }
    const sn_listed_filter *stored_fallback = find_listed(list, &list->record, own);
    if (sn_has_fallback(&list->record) && stored_fallback == NULL) {
        list->given = given != NULL && !leads_back ? SN_GIVEN_CONFLICTS : SN_GIVEN_FITS;
        SN_TRY(append(list, own->location, &list->record));
        return follow_records(list, list->count - 1, &leads_back);
    }
    /* A restored copy at the stored address has a new id, so it must be stored again. */
    bool is_stored = given != NULL && stored_fallback != NULL && stored_fallback->set == given &&
                     list->record.id == sn_set_id(given);
    list->given = given != NULL && !is_stored ? SN_GIVEN_TO_STORE : SN_GIVEN_FITS;
    return SEEN_OK;
}

seen_status sn_fallback_list_build(sn_set *own, sn_set *given, sn_fallback_list **list) {
    sn_fallback_list *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->users = 1;
    seen_status status = build(fresh, own, given);
    if (status != SEEN_OK) {
        sn_fallback_list_release(fresh);
        return status;
    }
    *list = fresh;
    return SEEN_OK;
}

/* A fallback may share the place of a filter before it, so the last is closed first. */
void sn_fallback_list_release(sn_fallback_list *list) {
    if (list != NULL && --list->users == 0) {
        while (list->count > 0) {
            close_fallback(list->filters[--list->count].opened);
        }
        free(list);
    }
}

bool sn_fallback_list_is_current(const sn_fallback_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        if (sn_fallback_mark(list->filters[i].set) != list->filters[i].mark) {
            return false;
        }
    }
    return true;
}

seen_status sn_fallback_list_error_rate(const sn_fallback_list *list, double *rate) {
    *rate = 0;
    for (size_t i = 1; i < list->count; i++) {
        sn_set *older = list->filters[i].set;
        seen_info figures;
        SN_TRY(older->ops->describe(older, SEEN_DETAIL_FILL, &figures, NULL, NULL));
        *rate += figures.current_error_rate * (1 - *rate);
    }
    return SEEN_OK;
}
