/* The public calls on items: from the caller's items to hashes, and the answers back. */
#include <stdlib.h>

#include "core/bytes.h"
#include "core/infohash.h"
#include "filter/filter.h"
#include "util/error.h"
#include "util/system.h"

enum {
    ON_STACK = 64
};

typedef struct workspace {
    sn_hash *hashes;
    uint32_t *origins;
} workspace;

static seen_status run_piece(seen_filter *filter, const seen_item *items, size_t count,
                             seen_answer *answers, workspace space, sn_batch_fn *answer,
                             const void *context) {
    size_t valid =
        sn_hash_items(filter->root.type, items, count, space.hashes, space.origins, answers);
    if (valid == count) {
        return answer(filter, space.hashes, count, answers, context);
    }
    /* Answer at the front, then spread the answers out from the back. */
    memset(answers, SEEN_SKIPPED, valid);
    seen_status status =
        valid > 0 ? answer(filter, space.hashes, valid, answers, context) : SEEN_OK;
    for (size_t i = count; i-- > 0;) {
        bool is_valid = valid > 0 && space.origins[valid - 1] == i;
        answers[i] = is_valid ? answers[--valid] : SEEN_INVALID;
    }
    return status;
}

seen_status sn_run_batch(seen_filter *filter, bool write, const seen_item *items, size_t count,
                         seen_answer *answers, sn_batch_fn *answer, const void *context) {
    if (count > 0 && (items == NULL || answers == NULL)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the items or the answers are NULL");
    }
    if (count == 0) {
        return sn_filter_ready(filter, write);
    }
    memset(answers, SEEN_SKIPPED, count);
    SN_TRY(sn_filter_ready(filter, write));

    size_t piece = sn_min(count, filter->store->batch_limit);
    sn_hash few_hashes[ON_STACK];
    uint32_t few_origins[ON_STACK];
    workspace space = {few_hashes, few_origins};
    sn_hash *allocated = NULL;
    if (piece > ON_STACK) {
        allocated = sn_allocate(piece, sizeof(sn_hash) + sizeof(uint32_t));
        if (allocated == NULL) {
            return sn_out_of_memory();
        }
        space = (workspace){allocated, (uint32_t *)(allocated + piece)};
    }
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < count && status == SEEN_OK; done += piece) {
        status = run_piece(filter, items + done, sn_min(piece, count - done), answers + done, space,
                           answer, context);
    }
    free(allocated);
    if (status == SEEN_OK && memchr(answers, SEEN_UNKNOWN, count) != NULL) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "a reply from %s was lost, so it is unknown whether some items were new",
                       filter->address.display);
    }
    return status;
}

static seen_status check_hashes(seen_filter *filter, const sn_hash *hashes, size_t count,
                                seen_answer *answers, const void *context) {
    (void)context;
    return sn_resolve(filter, hashes, count, false, answers);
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
    return sn_run_batch(filter, true, items, count, answers, add_hashes, NULL);
}

seen_status seen_check(seen_filter *filter, const seen_item *items, size_t count,
                       seen_answer *answers) {
    return sn_run_batch(filter, false, items, count, answers, check_hashes, NULL);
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
