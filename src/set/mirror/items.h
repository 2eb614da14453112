/* Checks, adds and forgets items in a mirrored filter. */
#ifndef SEEN_SET_MIRROR_ITEMS_H
#define SEEN_SET_MIRROR_ITEMS_H

#include "set/set.h"

/* The `answer` entry of the set's table. */
seen_status sn_mirror_answer(sn_set *set, const sn_request *request, const seen_item *items,
                             size_t count, seen_answer *answers);

#endif
