/* The public calls on items: add, check, forget, claim and release. */
#include "api/handles.h"
#include "core/format.h"
#include "core/infohash.h"
#include "place/probes.h"
#include "queue/claims.h"
#include "util/error.h"

/* Checks the arguments, has the handle's set answer, and counts the call. A call that leaves an
 * item SEEN_UNKNOWN always fails, so that no caller can overlook that answer. */
static seen_status ask(seen_filter *filter, sn_request request, const seen_item *items,
                       size_t count, seen_answer *answers) {
    if (count > 0 && (items == NULL || answers == NULL)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the items or the answers are NULL");
    }
    if (count > 0) {
        memset(answers, SEEN_SKIPPED, count);
    }
    bool claim = request.verb == SEEN_VERB_CLAIM;
    if (request.duration_ms > SN_MAX_DURATION_MS || (claim && request.duration_ms == 0)) {
        return sn_fail(SEEN_ERR_ARGUMENT, claim ? "a lease must last from 1 ms to 100 years"
                                                : "a cooldown must last at most 100 years");
    }
    SN_TRY(sn_filter_ready(filter, request.verb != SEEN_VERB_CHECK));
    sn_timing timing = sn_call_begin(count);
    seen_status status = filter->set->ops->answer(filter->set, &request, items, count, answers);
    if (claim) {
        status = sn_queue_vet_claim(&filter->queue, &request, items, count, answers, status);
    }
    status = sn_allow_for_stale_replica(&filter->place->shared, status);
    if (status == SEEN_OK && count > 0 && memchr(answers, SEEN_UNKNOWN, count) != NULL) {
        status = sn_fail(SEEN_ERR_UNAVAILABLE,
                         "a reply from %s was lost, so it is unknown whether some items were new",
                         filter->location.display);
    }
    return sn_call_end(&filter->counters, timing, status, request.verb, answers, count);
}

seen_status seen_add(seen_filter *filter, const seen_item *items, size_t count,
                     seen_answer *answers) {
    return ask(filter, (sn_request){.verb = SEEN_VERB_ADD}, items, count, answers);
}

seen_status seen_check(seen_filter *filter, const seen_item *items, size_t count,
                       seen_answer *answers) {
    return ask(filter, (sn_request){.verb = SEEN_VERB_CHECK}, items, count, answers);
}

seen_status seen_forget(seen_filter *filter, const seen_item *items, size_t count,
                        seen_answer *answers) {
    return ask(filter, (sn_request){.verb = SEEN_VERB_FORGET}, items, count, answers);
}

seen_status seen_add_one(seen_filter *filter, const void *data, size_t size, seen_answer *answer) {
    return seen_add(filter, &(seen_item){data, size}, 1, answer);
}

seen_status seen_check_one(seen_filter *filter, const void *data, size_t size,
                           seen_answer *answer) {
    return seen_check(filter, &(seen_item){data, size}, 1, answer);
}

seen_status seen_claim(seen_filter *filter, const seen_item *items, size_t count, const char *owner,
                       uint64_t lease_ms, seen_answer *answers) {
    return ask(filter, (sn_request){SEEN_VERB_CLAIM, owner, lease_ms}, items, count, answers);
}

seen_status seen_release(seen_filter *filter, const seen_item *items, size_t count,
                         const char *owner, uint64_t cooldown_ms, seen_answer *answers) {
    return ask(filter, (sn_request){SEEN_VERB_RELEASE, owner, cooldown_ms}, items, count, answers);
}

seen_status seen_parse_infohash(const char *text, size_t size, uint8_t infohash[20]) {
    if (text == NULL || infohash == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the text or the infohash is NULL");
    }
    const char *reason = sn_infohash_parse(text, size, infohash);
    return reason == NULL ? SEEN_OK : sn_fail(SEEN_ERR_ARGUMENT, "%s", reason);
}
