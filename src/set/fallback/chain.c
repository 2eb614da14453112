#include "set/fallback/chain.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "address/parse.h"
#include "set/native/state.h"
#include "set/open.h"
#include "util/error.h"

/* A stored fallback that the chain has opened by itself. */
typedef struct sn_followed {
    sn_place *place; /* NULL where it shares the place of the filter that names it */
    sn_location location;
    sn_set *set;
} sn_followed;

static void close_followed(sn_followed *self) {
    if (self == NULL) {
        return;
    }
    if (self->set != NULL) {
        self->set->ops->close(self->set);
    }
    sn_location_free(&self->location);
    if (self->place != NULL) {
        sn_place_free(self->place);
    }
    free(self->place);
    free(self);
}

/* Takes over `address`, if it needs a place of its own. */
static seen_status locate(sn_followed *self, sn_place *beside, sn_address *address) {
    struct stat file;
    if (address->kind == SN_ADDRESS_FILE && lstat(address->display, &file) == 0 &&
        S_ISLNK(file.st_mode)) {
        return sn_fail(SEEN_ERR_DENIED,
                       "it is a symbolic link, which could lead out of the folder");
    }
    if (address->kind == SN_ADDRESS_REDIS && address->layout == SN_LAYOUT_NATIVE &&
        address->database == beside->address.database) {
        return sn_locate(beside, address->name, strlen(address->name), &self->location);
    }
    if ((self->place = calloc(1, sizeof *self->place)) == NULL) {
        return sn_out_of_memory();
    }
    self->place->address = *address;
    *address = (sn_address){0};
    seen_options options = {.size = sizeof options,
                            .flags = beside->fail_fast ? SEEN_FAIL_FAST : 0,
                            .timeout_ms = beside->timeout_ms};
    SN_TRY(sn_place_start(self->place, &options));
    return sn_locate(self->place, NULL, 0, &self->location);
}

static seen_status open_followed(sn_followed *self, const sn_location *holder,
                                 const sn_fallback *stored) {
    sn_address address;
    seen_status status = sn_fallback_locate(stored, holder, &address);
    status = status == SEEN_OK ? locate(self, holder->place, &address) : status;
    sn_address_free(&address);
    seen_options options = {
        .size = sizeof options, .flags = SEEN_READ_ONLY, .timeout_ms = holder->place->timeout_ms};
    status = status == SEEN_OK ? sn_set_open(&self->location, &options, &self->set) : status;
    if (status == SEEN_OK && sn_set_id(self->set) != stored->id) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost its fallback: %s is another filter now; if it is a restored "
                       "copy, name it to `seen create --fallback`",
                       holder->display, self->location.display);
    }
    if (status == SEEN_ERR_NOT_FOUND) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost its fallback: %s; restore that, or do without its items by "
                       "`seen fallback --remove`",
                       holder->display, seen_last_error());
    }
    return status == SEEN_OK
               ? SEEN_OK
               : sn_fail(status, "the fallback of %s: %s", holder->display, seen_last_error());
}

/* Returns the member that the record names, or the count of members. */
static size_t find_member(const sn_fallback_chain *chain, const sn_fallback *stored,
                          sn_open_set holder) {
    size_t at = 0;
    while (at < chain->count && !sn_fallback_names(stored, holder, chain->members[at].filter)) {
        at++;
    }
    return at;
}

static seen_status append(sn_fallback_chain *chain, const sn_location *holder,
                          const sn_fallback *stored) {
    if (!stored->beside) {
        return sn_fail(SEEN_ERR_MISMATCH,
                       "%s has a fallback on another server or in another folder: give --fallback "
                       "'%s', or do without its items by `seen fallback --remove`",
                       holder->display, stored->address);
    }
    if (chain->count == SN_MAX_CHAIN) {
        return sn_fail(SEEN_ERR_UNSUPPORTED, "%s leads to more than %d fallbacks",
                       chain->members[0].filter.location->display, SN_MAX_CHAIN - 1);
    }
    sn_followed *followed = calloc(1, sizeof *followed);
    seen_status status =
        followed != NULL ? open_followed(followed, holder, stored) : sn_out_of_memory();
    if (status != SEEN_OK) {
        close_followed(followed);
        return status;
    }
    chain->members[chain->count++] =
        (sn_chain_member){.filter = {followed->set, &followed->location}, .followed = followed};
    return SEEN_OK;
}

/* Appends the fallbacks of the members from `first` on, and theirs. Sets `*leads_back` if one of
 * them falls back on the filter itself, as two filters do on each other during a move. */
static seen_status follow(sn_fallback_chain *chain, size_t first, bool *leads_back) {
    for (size_t at = first; at < chain->count; at++) {
        sn_chain_member *member = &chain->members[at];
        sn_fallback stored;
        SN_TRY(sn_fallback_read(member->filter.set, &stored, &member->mark));
        size_t named = find_member(chain, &stored, member->filter);
        *leads_back |= named == 0;
        if (sn_has_fallback(&stored) && named == chain->count) {
            SN_TRY(append(chain, member->filter.location, &stored));
        }
    }
    return SEEN_OK;
}

static seen_status build(sn_fallback_chain *chain, sn_open_set own, sn_open_set given) {
    chain->members[chain->count++].filter = own;
    SN_TRY(sn_fallback_read(own.set, &chain->stored, &chain->members[0].mark));
    bool leads_back = false;
    if (given.set != NULL) {
        chain->members[chain->count++].filter = given;
        SN_TRY(follow(chain, 1, &leads_back));
    }
    size_t count = chain->count;
    size_t named = find_member(chain, &chain->stored, own);
    /* Nothing would be lost if the given fallback took the place of the stored one. */
    bool is_covered = !sn_has_fallback(&chain->stored) || named < count;
    /* The given fallback is the stored one, and has not been replaced by a restored copy since. */
    bool is_stored = given.set != NULL && named < count &&
                     chain->members[named].filter.set == given.set &&
                     chain->stored.id == sn_set_id(given.set);
    chain->may_store = given.set != NULL && is_covered && !is_stored;
    chain->conflicts = given.set != NULL && !is_covered && !leads_back;
    if (is_covered) {
        return SEEN_OK;
    }
    SN_TRY(append(chain, own.location, &chain->stored));
    return follow(chain, count, &leads_back);
}

seen_status sn_fallback_chain_build(sn_open_set own, sn_open_set given, sn_fallback_chain **chain) {
    sn_fallback_chain *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) {
        return sn_out_of_memory();
    }
    fresh->users = 1;
    seen_status status = build(fresh, own, given);
    if (status != SEEN_OK) {
        sn_fallback_chain_release(fresh);
        return status;
    }
    *chain = fresh;
    return SEEN_OK;
}

/* A member may share the place of one before it, so the last is closed first. */
void sn_fallback_chain_release(sn_fallback_chain *chain) {
    if (chain != NULL && --chain->users == 0) {
        while (chain->count > 0) {
            close_followed(chain->members[--chain->count].followed);
        }
        free(chain);
    }
}

bool sn_fallback_chain_is_current(const sn_fallback_chain *chain) {
    for (const sn_chain_member *each = chain->members; each < chain->members + chain->count;
         each++) {
        sn_native *filter = each->filter.set->ops->layers(each->filter.set);
        if (filter != NULL && filter->home->fallback_mark != each->mark) {
            return false;
        }
    }
    return true;
}
