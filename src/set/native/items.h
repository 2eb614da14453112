/* From the caller's items to hashes, and the answers back. */
#ifndef SEEN_SET_NATIVE_ITEMS_H
#define SEEN_SET_NATIVE_ITEMS_H

#include "set/set.h"

seen_status sn_native_answer(sn_set *set, const sn_request *request, const seen_item *items,
                             size_t count, seen_answer *answers);

#endif
