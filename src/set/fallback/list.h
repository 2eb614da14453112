/* The list of a filter and all the fallbacks that count for it: the fallback that the caller gave,
 * the fallback that is stored with the filter, and their stored fallbacks in turn. A list does not
 * change once it is built, so threads may share it. When a record changes, a new list is built. */
#ifndef SEEN_SET_FALLBACK_LIST_H
#define SEEN_SET_FALLBACK_LIST_H

#include "set/fallback/record.h"

enum {
    SN_MAX_LISTED_FILTERS = 16
};

typedef struct sn_listed_filter {
    sn_set *set;
    uint64_t mark; /* the filter's sn_fallback_mark, when its record was read */
    /* What the list has opened for this filter, or NULL if the filter is the caller's. */
    struct sn_opened_fallback *opened;
} sn_listed_filter;

/* How the fallback that the caller gave relates to the one that is stored with the filter. */
typedef enum sn_given_fallback {
    /* There is nothing to store. None was given; or it is the stored one; or its own fallback is
     * this filter, as while workers move from one filter to another. */
    SN_GIVEN_FITS,
    /* It may be stored: the filter has no stored fallback, or the given one leads to that. */
    SN_GIVEN_TO_STORE,
    /* The two are unrelated, so a write is refused. */
    SN_GIVEN_CONFLICTS
} sn_given_fallback;

typedef struct sn_fallback_list {
    atomic_uint users;
    sn_fallback record; /* of the filter itself */
    sn_given_fallback given;
    size_t count;
    sn_listed_filter filters[SN_MAX_LISTED_FILTERS]; /* the filter itself comes first */
} sn_fallback_list;

/* Reads the records, and opens the fallbacks that they name. `given` may be NULL. Both sets must
 * outlive the list. It fails if a record names a filter that is not listed, nor beside its
 * holder. */
seen_status sn_fallback_list_build(sn_set *own, sn_set *given, sn_fallback_list **list);

/* Gives up one use of the list, and frees it after the last. `list` may be NULL. */
void sn_fallback_list_release(sn_fallback_list *list);

/* False once any listed filter has learned that its record has changed. It does no I/O. */
bool sn_fallback_list_is_current(const sn_fallback_list *list);

/* Gives the chance that any of the list's fallbacks has a false positive. */
seen_status sn_fallback_list_error_rate(const sn_fallback_list *list, double *rate);

#endif
