#include "set/native/leases.h"

#include <string.h>

#include "set/native/chain.h"
#include "set/native/resolve.h"
#include "set/native/rollback.h"
#include "set/subset.h"
#include "util/error.h"

static seen_status ask_store(sn_native *filter, sn_lease_request request, const sn_hash *hashes,
                             size_t count, seen_answer *answers) {
    request.hashes = hashes;
    request.count = count;
    request.answers = answers;
    return filter->store->ops->lease(filter->store, &request);
}

/* The mark tells a drop that there are lease keys to find, and the first release's adds to end
 * them. */
static seen_status mark_leased(sn_native *filter, const sn_lease_request *request) {
    sn_view view;
    sn_view_load(filter, &view);
    if (view.marks.at[SN_LEASED] != 0) {
        return SEEN_OK;
    }
    /* A store that has no leases says so before the mark is set for good. */
    SN_TRY(ask_store(filter, *request, NULL, 0, NULL));
    SN_TRY(filter->store->ops->raise_mark(filter->store, SN_LEASED, 1));
    return sn_view_refresh(filter, &view, false);
}

/* Another worker may have confirmed an item between our check and our lease. An item that cannot
 * be checked again is not handed out; its lease runs out, or a later claim finds it ours. */
static seen_status check_again(sn_native *filter, sn_subset *claims, seen_answer granted) {
    sn_subset leased;
    seen_status status = sn_subset_gather(claims->elements, sizeof(sn_hash), claims->answers,
                                          claims->count, granted, &leased);
    if (status != SEEN_OK) {
        sn_replace_answers(claims->answers, claims->count, granted, SEEN_UNKNOWN);
        return status;
    }
    sn_hash *hashes = leased.elements;
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_resolve(filter, hashes, leased.count, false, leased.answers));
    size_t confirmed = 0;
    for (size_t i = 0; i < leased.count; i++) {
        if (leased.answers[i] == SEEN_OLD) {
            hashes[confirmed++] = hashes[i];
        } else {
            leased.answers[i] = leased.answers[i] == SEEN_NEW ? granted : SEEN_UNKNOWN;
        }
    }
    if (confirmed > 0) {
        (void)ask_store(filter, (sn_lease_request){.verb = SEEN_VERB_ADD}, hashes, confirmed, NULL);
    }
    sn_subset_finish(&leased, claims->answers);
    return sn_failure_restore(&failure);
}

static seen_status lease_absent(sn_native *filter, const sn_lease_request *request,
                                sn_subset *absent) {
    SN_TRY(mark_leased(filter, request));
    sn_failure failure = {0};
    sn_failure_keep(&failure,
                    ask_store(filter, *request, absent->elements, absent->count, absent->answers));
    sn_failure_keep(&failure, check_again(filter, absent, SEEN_NEW));
    sn_failure_keep(&failure, check_again(filter, absent, SEEN_YOURS));
    return sn_failure_restore(&failure);
}

static seen_status claim_hashes(sn_native *filter, const sn_hash *hashes, size_t count,
                                seen_answer *answers, const sn_lease_request *request) {
    sn_subset absent = {0};
    sn_failure outage = {0};
    seen_status status = sn_resolve_and_watch(filter, hashes, count, false, answers);
    if (status == SEEN_ERR_UNAVAILABLE && filter->location->place->fail_fast) {
        sn_failure_keep(&outage, status);
        status = SEEN_OK;
    }
    if (status == SEEN_OK) {
        status = sn_subset_gather(hashes, sizeof *hashes, answers, count, SEEN_NEW, &absent);
    }
    if (status != SEEN_OK) {
        sn_replace_answers(answers, count, SEEN_NEW, SEEN_SKIPPED);
    } else if (absent.count > 0) {
        status = lease_absent(filter, request, &absent);
    }
    sn_subset_finish(&absent, answers);
    return status == SEEN_OK ? sn_failure_restore(&outage) : status;
}

seen_status sn_lease_hashes(sn_native *filter, const sn_request *request, const sn_hash *hashes,
                            size_t count, seen_answer *answers) {
    const char *owner = request->owner;
    sn_lease_request terms = {
        .verb = request->verb,
        .owner = (owner != NULL ? sn_checksum(owner, strlen(owner)) : filter->holder) | 1,
        .holder = filter->holder,
        .duration_ms = request->duration_ms};
    return request->verb == SEEN_VERB_CLAIM ? claim_hashes(filter, hashes, count, answers, &terms)
                                            : ask_store(filter, terms, hashes, count, answers);
}
