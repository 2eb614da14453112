/* The calls on items, as every stored filter makes them. This hashes the items and looks after
 * their leases, so that a kind of filter has only to check and to add hashes. */
#ifndef SEEN_SET_STORED_ITEMS_H
#define SEEN_SET_STORED_ITEMS_H

#include "set/stored/stored.h"

/* How one kind of filter checks or adds hashes. `answers` are all SEEN_SKIPPED at first. */
typedef seen_status sn_lookup_fn(sn_set *set, bool add, const sn_hash *hashes, size_t count,
                                 seen_answer *answers);

/* Does the work of the `answer` entry in the table of a stored filter. It passes at most
 * `batch_limit` hashes to each call of `lookup`. */
seen_status sn_stored_answer(sn_set *set, sn_lookup_fn *lookup, size_t batch_limit,
                             const sn_request *request, const seen_item *items, size_t count,
                             seen_answer *answers);

#endif
