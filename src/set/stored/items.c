/* Checks, adds, claims and releases, for any kind of stored filter.
 *
 * A lease lets one worker try an item without recording it yet. The leases are kept apart from the
 * filter's items, so two rules make the two agree:
 *
 *   - A claim checks the item, takes the lease, and then checks the item again.
 *   - An add records the item first, and then ends its lease.
 *
 * So whoever gets a lease after another worker's add has ended it finds the item seen. */
#include "set/stored/items.h"

#include <string.h>

#include "core/bytes.h"
#include "core/hash.h"
#include "set/subset.h"
#include "util/error.h"

/* What stays the same during one call. */
typedef struct call {
    sn_set *set;
    sn_store *store;
    sn_lookup_fn *lookup;
    const sn_request *request;
} call;

/* ---- Leases ---- */

/* Asks the store to take or to release the leases on these hashes, as the call's verb says. */
static seen_status change_leases(const call *self, const sn_hash *hashes, size_t count,
                                 seen_answer *answers) {
    const char *name = self->request->owner;
    uint64_t holder = self->set->stored->lease_holder;
    uint64_t owner = name != NULL ? sn_checksum(name, strlen(name)) : holder;
    sn_lease_request request = {.verb = self->request->verb,
                                .owner = owner | 1, /* an owner of 0 would mean a cooldown */
                                .holder = holder,
                                .duration_ms = self->request->duration_ms,
                                .hashes = hashes,
                                .count = count};
    request.answers = answers;
    return self->store->ops->lease(self->store, &request);
}

/* Ends the leases on items that are seen now. A failure does no harm: the leases then run out by
 * themselves, and no claim is granted for a seen item in any case. */
static void end_leases(const call *self, const sn_hash *hashes, size_t count) {
    sn_lease_request request = {.verb = SEEN_VERB_ADD, .hashes = hashes, .count = count};
    (void)self->store->ops->lease(self->store, &request);
}

/* Before a filter's first lease, sets the mark which tells a drop to look for lease keys. */
static seen_status raise_leased_mark(const call *self) {
    sn_store *store = self->store;
    if (store->leased_mark != 0) {
        return SEEN_OK;
    }
    /* The mark is never lowered. So a request with no items comes first, which a store that cannot
     * keep leases refuses. */
    SN_TRY(change_leases(self, NULL, 0, NULL));
    SN_TRY(store->ops->raise_mark(store, SN_LEASED, 1));
    sn_marks marks;
    return store->ops->read_marks(store, &marks);
}

/* Checks again the claimed items whose answer is `granted`, since another worker may have added one
 * just before its lease was taken. Such an item becomes SEEN_OLD. An item that cannot be checked
 * becomes SEEN_UNKNOWN: its lease runs out, or a later claim finds it to be this owner's. */
static seen_status check_again(const call *self, sn_subset *claimed, seen_answer granted) {
    sn_subset leased;
    seen_status status = sn_subset_gather(claimed->elements, sizeof(sn_hash), claimed->answers,
                                          claimed->count, granted, &leased);
    if (leased.count == 0) {
        sn_replace_answers(claimed->answers, claimed->count, granted, SEEN_UNKNOWN);
        sn_subset_free(&leased);
        return status;
    }
    sn_hash *hashes = leased.elements;
    sn_failure failure = {0};
    sn_failure_keep(&failure, self->lookup(self->set, false, hashes, leased.count, leased.answers));
    size_t seen_now = 0; /* their hashes move to the front */
    for (size_t i = 0; i < leased.count; i++) {
        if (leased.answers[i] == SEEN_OLD) {
            hashes[seen_now++] = hashes[i];
        } else {
            leased.answers[i] = leased.answers[i] == SEEN_NEW ? granted : SEEN_UNKNOWN;
        }
    }
    if (seen_now > 0) {
        end_leases(self, hashes, seen_now);
    }
    sn_subset_finish(&leased, claimed->answers);
    return sn_failure_restore(&failure);
}

static seen_status lease_unseen(const call *self, sn_subset *unseen) {
    SN_TRY(raise_leased_mark(self));
    sn_failure failure = {0};
    sn_failure_keep(&failure,
                    change_leases(self, unseen->elements, unseen->count, unseen->answers));
    sn_failure_keep(&failure, check_again(self, unseen, SEEN_NEW));
    sn_failure_keep(&failure, check_again(self, unseen, SEEN_YOURS));
    return sn_failure_restore(&failure);
}

static seen_status claim(const call *self, const sn_hash *hashes, size_t count,
                         seen_answer *answers) {
    seen_status status = self->lookup(self->set, false, hashes, count, answers);
    /* With SEEN_FAIL_FAST, a master that is down does not hold up the items of the other masters.
     * Its outage is reported after those items have their leases. */
    sn_failure outage = {0};
    if (status == SEEN_ERR_UNAVAILABLE && self->set->location->place->fail_fast) {
        sn_failure_keep(&outage, status);
        status = SEEN_OK;
    }
    sn_subset unseen = {0};
    if (status == SEEN_OK) {
        status = sn_subset_gather(hashes, sizeof *hashes, answers, count, SEEN_NEW, &unseen);
    }
    if (status != SEEN_OK) {
        /* To a claim, SEEN_NEW would mean that the lease was granted. */
        sn_replace_answers(answers, count, SEEN_NEW, SEEN_SKIPPED);
    } else if (unseen.count > 0) {
        status = lease_unseen(self, &unseen);
    }
    sn_subset_finish(&unseen, answers);
    return status == SEEN_OK ? sn_failure_restore(&outage) : status;
}

/* ---- From items to hashes ---- */

static seen_status answer_hashes(const call *self, const sn_hash *hashes, size_t count,
                                 seen_answer *answers) {
    switch (self->request->verb) {
    case SEEN_VERB_CLAIM:
        return claim(self, hashes, count, answers);
    case SEEN_VERB_RELEASE:
        return change_leases(self, hashes, count, answers);
    case SEEN_VERB_ADD:
        SN_TRY(self->lookup(self->set, true, hashes, count, answers));
        if (memchr(answers, SEEN_UNKNOWN, count) == NULL) {
            end_leases(self, hashes, count);
        }
        return SEEN_OK;
    default:
        return self->lookup(self->set, false, hashes, count, answers);
    }
}

/* Hashes the items, and answers for those that are valid. `hashes` and `spare_answers` are working
 * memory, with room for `count` elements each. */
static seen_status answer_items(const call *self, const seen_item *items, size_t count,
                                seen_answer *answers, sn_hash *hashes, seen_answer *spare_answers) {
    size_t valid = sn_hash_items(self->set->stored->root.type, items, count, hashes, answers);
    if (valid == count) {
        return answer_hashes(self, hashes, count, answers);
    }
    if (valid == 0) {
        return SEEN_OK;
    }
    /* An invalid item has no hash, so the hashes' answers must be spread out again. */
    memset(spare_answers, SEEN_SKIPPED, valid);
    seen_status status = answer_hashes(self, hashes, valid, spare_answers);
    for (size_t i = 0, next = 0; i < count; i++) {
        if (answers[i] != SEEN_INVALID) {
            answers[i] = spare_answers[next++];
        }
    }
    return status;
}

seen_status sn_stored_answer(sn_set *set, sn_lookup_fn *lookup, size_t batch_limit,
                             const sn_request *request, const seen_item *items, size_t count,
                             seen_answer *answers) {
    if (count == 0) {
        return SEEN_OK;
    }
    sn_stored *stored = set->stored;
    call self = {set, stored->store, lookup, request};
    size_t piece = sn_min(count, batch_limit);
    sn_hash *hashes =
        sn_scratch_take(&stored->hash_space, piece, sizeof(sn_hash) + sizeof(seen_answer));
    if (hashes == NULL) {
        return sn_out_of_memory();
    }
    seen_answer *spare_answers = (seen_answer *)(hashes + piece);
    seen_status status = SEEN_OK;
    for (size_t done = 0; done < count && status == SEEN_OK; done += piece) {
        status = answer_items(&self, items + done, sn_min(piece, count - done), answers + done,
                              hashes, spare_answers);
    }
    sn_scratch_give(&stored->hash_space, hashes);
    return status;
}
