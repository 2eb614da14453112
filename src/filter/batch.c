/* The public calls on items: from the caller's items to hashes, and the answers back. */
#include <stdlib.h>

#include "core/bytes.h"
#include "core/infohash.h"
#include "filter/filter.h"
#include "util/error.h"
#include "util/system.h"

typedef struct workspace {
    sn_hash *hashes;
    uint32_t *origins;
} workspace;

static seen_status run_piece(seen_filter *filter, const seen_item *items, size_t count,
                             seen_answer *answers, workspace space, const sn_batch_call *call) {
    size_t valid =
        sn_hash_items(filter->root.type, items, count, space.hashes, space.origins, answers);
    if (valid == count) {
        return call->answer(filter, space.hashes, count, answers, call->context);
    }
    /* Answer at the front, then spread the answers out from the back. */
    memset(answers, SEEN_SKIPPED, valid);
    seen_status status =
        valid > 0 ? call->answer(filter, space.hashes, valid, answers, call->context) : SEEN_OK;
    for (size_t i = count; i-- > 0;) {
        bool is_valid = valid > 0 && space.origins[valid - 1] == i;
        answers[i] = is_valid ? answers[--valid] : SEEN_INVALID;
    }
    return status;
}

static seen_status run_items(seen_filter *filter, const seen_item *items, size_t count,
                             seen_answer *answers, const sn_batch_call *call) {
    if (filter->java != NULL) {
        return sn_java_visit(filter->java, items, count, call->writes, answers);
    }
    size_t piece = sn_min(count, filter->store->batch_limit);
    sn_hash *hashes = sn_scratch_take(&filter->scratch, piece, sizeof(sn_hash) + sizeof(uint32_t));
    if (hashes == NULL) {
        return sn_out_of_memory();
    }
    workspace space = {hashes, (uint32_t *)(hashes + piece)};
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < count && status == SEEN_OK; done += piece) {
        status = run_piece(filter, items + done, sn_min(piece, count - done), answers + done, space,
                           call);
    }
    sn_scratch_give(&filter->scratch, hashes);
    return status;
}

static seen_status check_hashes(seen_filter *filter, const sn_hash *hashes, size_t count,
                                seen_answer *answers, const void *context) {
    (void)context;
    return sn_resolve(filter, hashes, count, false, answers);
}

static const sn_batch_call check_call = {.answer = check_hashes, .works_on_java = true};

/* An old filter that is full says yes to much, which must not hide a bad item. */
static seen_answer answer_known(const seen_filter *filter, const seen_item *item) {
    sn_hash hash;
    uint32_t origin;
    seen_answer answer;
    return sn_hash_items(filter->root.type, item, 1, &hash, &origin, &answer) ? SEEN_OLD
                                                                              : SEEN_INVALID;
}

static seen_status run_after_fallback(seen_filter *filter, const seen_item *items, size_t count,
                                      seen_answer *answers, const sn_batch_call *call) {
    seen_item *rest = sn_allocate(count, sizeof *rest + sizeof *answers);
    if (rest == NULL) {
        return sn_out_of_memory();
    }
    seen_answer *known = memset(rest + count, SEEN_SKIPPED, count);
    seen_status status = run_items(filter->fallback, items, count, known, &check_call);
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        rest[left] = items[i];
        left += known[i] != SEEN_OLD;
    }
    if (status == SEEN_OK) {
        status = run_items(filter, rest, left, answers, call);
    }
    for (size_t i = count; i-- > 0;) {
        answers[i] = known[i] == SEEN_OLD ? answer_known(filter, &items[i]) : answers[--left];
    }
    free(rest);
    return status;
}

seen_status sn_run_batch(seen_filter *filter, const seen_item *items, size_t count,
                         seen_answer *answers, const sn_batch_call *call) {
    if (count > 0 && (items == NULL || answers == NULL)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the items or the answers are NULL");
    }
    if (count > 0) {
        memset(answers, SEEN_SKIPPED, count);
    }
    SN_TRY((call->works_on_java ? sn_filter_ready_or_java : sn_filter_ready)(filter, call->writes));
    if (count == 0) {
        return SEEN_OK;
    }
    bool falls_back = filter->fallback != NULL && !call->skips_fallback;
    seen_status status =
        (falls_back ? run_after_fallback : run_items)(filter, items, count, answers, call);
    if (status == SEEN_OK && memchr(answers, SEEN_UNKNOWN, count) != NULL) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "a reply from %s was lost, so it is unknown whether some items were new",
                       filter->address.display);
    }
    return status;
}

/* The add comes first, so that whoever takes the lease next finds the item seen. */
static seen_status add_hashes(seen_filter *filter, const sn_hash *hashes, size_t count,
                              seen_answer *answers, const void *context) {
    (void)context;
    SN_TRY(sn_resolve(filter, hashes, count, true, answers));
    if (memchr(answers, SEEN_UNKNOWN, count) == NULL) {
        /* If this fails, the leases run out by themselves, and no one can claim them meanwhile. */
        sn_lease_request end = {.action = SN_LEASE_END, .hashes = hashes, .count = count};
        (void)filter->store->ops->lease(filter->store, &end);
    }
    return SEEN_OK;
}

seen_status seen_add(seen_filter *filter, const seen_item *items, size_t count,
                     seen_answer *answers) {
    static const sn_batch_call call = {.answer = add_hashes, .writes = true, .works_on_java = true};
    return sn_run_batch(filter, items, count, answers, &call);
}

seen_status seen_check(seen_filter *filter, const seen_item *items, size_t count,
                       seen_answer *answers) {
    return sn_run_batch(filter, items, count, answers, &check_call);
}

seen_status seen_add_one(seen_filter *filter, const void *data, size_t size, seen_answer *answer) {
    return seen_add(filter, &(seen_item){data, size}, 1, answer);
}

seen_status seen_check_one(seen_filter *filter, const void *data, size_t size,
                           seen_answer *answer) {
    return seen_check(filter, &(seen_item){data, size}, 1, answer);
}

seen_status seen_parse_infohash(const char *text, size_t size, uint8_t infohash[20]) {
    if (text == NULL || infohash == NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the text or the infohash is NULL");
    }
    const char *reason = sn_infohash_parse(text, size, infohash);
    return reason == NULL ? SEEN_OK : sn_fail(SEEN_ERR_ARGUMENT, "%s", reason);
}
