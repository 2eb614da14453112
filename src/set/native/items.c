#include "set/native/items.h"

#include "core/bytes.h"
#include "set/native/leases.h"
#include "set/native/rollback.h"
#include "set/subset.h"
#include "util/error.h"

static seen_status answer_hashes(sn_native *filter, const sn_request *request,
                                 const sn_hash *hashes, size_t count, seen_answer *answers) {
    if (request->verb == SEEN_VERB_CLAIM || request->verb == SEEN_VERB_RELEASE) {
        return sn_lease_hashes(filter, request, hashes, count, answers);
    }
    SN_TRY(sn_resolve_and_watch(filter, hashes, count, request->verb == SEEN_VERB_ADD, answers));
    /* The add comes first, so that whoever takes the lease next finds the item seen. If this fails,
     * the leases run out by themselves, and no one can claim them meanwhile. */
    if (request->verb == SEEN_VERB_ADD && memchr(answers, SEEN_UNKNOWN, count) == NULL) {
        sn_lease_request end = {.verb = SEEN_VERB_ADD, .hashes = hashes, .count = count};
        (void)filter->store->ops->lease(filter->store, &end);
    }
    return SEEN_OK;
}

/* `room` has a hash and an answer for each item. */
static seen_status answer_piece(sn_native *filter, const sn_request *request,
                                const seen_item *items, size_t count, seen_answer *answers,
                                sn_hash *room) {
    sn_subset valid = {.count = sn_hash_items(filter->root.type, items, count, room, answers),
                       .wanted = SEEN_SKIPPED};
    if (valid.count == count) {
        return answer_hashes(filter, request, room, count, answers);
    }
    valid.answers = memset(room + count, SEEN_SKIPPED, valid.count);
    seen_status status = valid.count > 0
                             ? answer_hashes(filter, request, room, valid.count, valid.answers)
                             : SEEN_OK;
    sn_subset_scatter(&valid, answers);
    return status;
}

static bool answer_at_a_glance(sn_native *filter, const sn_request *request, const seen_item *item,
                               seen_answer *answer) {
    sn_store *store = filter->store;
    sn_hash hash;
    if (store->ops->peek != NULL &&
        (request->verb == SEEN_VERB_CHECK || request->verb == SEEN_VERB_ADD) &&
        sn_hash_items(filter->root.type, item, 1, &hash, answer) == 1) {
        *answer = store->ops->peek(store, hash, request->verb == SEEN_VERB_ADD);
    }
    return *answer != SEEN_SKIPPED;
}

seen_status sn_native_answer(sn_set *set, const sn_request *request, const seen_item *items,
                             size_t count, seen_answer *answers) {
    sn_native *filter = (sn_native *)set;
    if (count == 0) {
        return SEEN_OK;
    }
    if (count == 1 && answer_at_a_glance(filter, request, items, answers)) {
        return SEEN_OK;
    }
    size_t piece = sn_min(count, filter->store->batch_limit);
    sn_hash *room = sn_scratch_take(&filter->scratch, piece, sizeof(sn_hash) + sizeof(seen_answer));
    seen_status status = room != NULL ? SEEN_OK : sn_out_of_memory();
    for (size_t done = 0; done < count && status == SEEN_OK; done += piece) {
        status = answer_piece(filter, request, items + done, sn_min(piece, count - done),
                              answers + done, room);
    }
    sn_scratch_give(&filter->scratch, room);
    return status;
}
