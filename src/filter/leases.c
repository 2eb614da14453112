/* Claims and releases. */
#include <string.h>

#include "filter/filter.h"
#include "util/error.h"

static seen_status ask_store(seen_filter *filter, sn_lease_request request, const sn_hash *hashes,
                             size_t count, seen_answer *answers) {
    request.hashes = hashes;
    request.count = count;
    request.answers = answers;
    return filter->store->ops->lease(filter->store, &request);
}

/* Adds look for leases to end only in a filter that has had one. */
static seen_status mark_leased(seen_filter *filter, const sn_lease_request *request) {
    sn_view view;
    sn_view_load(filter, &view);
    if (view.marks.at[SN_LEASED] != 0) {
        return SEEN_OK;
    }
    /* A store that has no leases says so before the mark would slow its adds for good. */
    SN_TRY(ask_store(filter, *request, NULL, 0, NULL));
    SN_TRY(filter->store->ops->raise_mark(filter->store, SN_LEASED, 1));
    return sn_view_refresh(filter, &view, false);
}

/* Another worker may have confirmed an item between our check and our lease. An item that cannot
 * be checked again is not handed out; its lease runs out, or a later claim finds it ours. */
static seen_status check_again(seen_filter *filter, sn_subset *claims, seen_answer granted) {
    sn_subset leased;
    seen_status status =
        sn_subset_select(claims->hashes, claims->answers, claims->count, granted, &leased);
    if (status != SEEN_OK) {
        sn_replace_answers(claims->answers, claims->count, granted, SEEN_UNKNOWN);
        return status;
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure,
                    sn_resolve(filter, leased.hashes, leased.count, false, leased.answers));
    size_t confirmed = 0;
    for (size_t i = 0; i < leased.count; i++) {
        if (leased.answers[i] == SEEN_OLD) {
            leased.hashes[confirmed++] = leased.hashes[i];
        } else {
            leased.answers[i] = leased.answers[i] == SEEN_NEW ? granted : SEEN_UNKNOWN;
        }
    }
    if (confirmed > 0) {
        (void)ask_store(filter, (sn_lease_request){.action = SN_LEASE_END}, leased.hashes,
                        confirmed, NULL);
    }
    sn_subset_finish(&leased, claims->answers);
    return sn_failure_restore(&failure);
}

static seen_status lease_absent(seen_filter *filter, const sn_lease_request *request,
                                sn_subset *absent) {
    SN_TRY(mark_leased(filter, request));
    sn_failure failure = {0};
    sn_failure_keep(&failure,
                    ask_store(filter, *request, absent->hashes, absent->count, absent->answers));
    sn_failure_keep(&failure, check_again(filter, absent, SEEN_NEW));
    sn_failure_keep(&failure, check_again(filter, absent, SEEN_YOURS));
    return sn_failure_restore(&failure);
}

static seen_status claim_hashes(seen_filter *filter, const sn_hash *hashes, size_t count,
                                seen_answer *answers, const void *request) {
    sn_subset absent = {0};
    seen_status status = sn_resolve(filter, hashes, count, false, answers);
    if (status == SEEN_OK) {
        status = sn_subset_select(hashes, answers, count, SEEN_NEW, &absent);
    }
    if (status != SEEN_OK) {
        sn_replace_answers(answers, count, SEEN_NEW, SEEN_SKIPPED);
    } else if (absent.count > 0) {
        status = lease_absent(filter, request, &absent);
    }
    sn_subset_finish(&absent, answers);
    return status;
}

static seen_status release_hashes(seen_filter *filter, const sn_hash *hashes, size_t count,
                                  seen_answer *answers, const void *request) {
    return ask_store(filter, *(const sn_lease_request *)request, hashes, count, answers);
}

static seen_status run(seen_filter *filter, const seen_item *items, size_t count, const char *owner,
                       sn_lease_request request, seen_answer *answers) {
    bool claim = request.action == SN_LEASE_TAKE;
    if (request.duration_ms > SN_MAX_DURATION_MS || (claim && request.duration_ms == 0)) {
        if (answers != NULL) {
            memset(answers, SEEN_SKIPPED, count);
        }
        return sn_fail(SEEN_ERR_ARGUMENT, claim ? "a lease must last from 1 ms to 100 years"
                                                : "a cooldown must last at most 100 years");
    }
    request.holder = filter != NULL ? filter->holder : 0;
    request.owner = (owner != NULL ? sn_checksum(owner, strlen(owner)) : request.holder) | 1;
    sn_batch_call call = {.answer = claim ? claim_hashes : release_hashes,
                          .context = &request,
                          .writes = true,
                          .skips_fallback = !claim};
    return sn_run_batch(filter, items, count, answers, &call);
}

seen_status seen_claim(seen_filter *filter, const seen_item *items, size_t count, const char *owner,
                       uint64_t lease_ms, seen_answer *answers) {
    sn_lease_request request = {.action = SN_LEASE_TAKE, .duration_ms = lease_ms};
    return run(filter, items, count, owner, request, answers);
}

seen_status seen_release(seen_filter *filter, const seen_item *items, size_t count,
                         const char *owner, uint64_t cooldown_ms, seen_answer *answers) {
    sn_lease_request request = {.action = SN_LEASE_RELEASE, .duration_ms = cooldown_ms};
    return run(filter, items, count, owner, request, answers);
}
