/* NONSCALING filters: those whose max size leaves no room for a second layer. */
#ifndef SEEN_SERVE_FILTERS_ROOM_H
#define SEEN_SERVE_FILTERS_ROOM_H

#include <stdbool.h>

#include "seen.h"

/* Changes the options of a filter that is yet to be created, so that it never grows. */
void make_nonscaling(seen_options *options);

bool is_nonscaling(const seen_info *info);

/* As seen_add, but where a NONSCALING filter is full, a new item gets ANSWER_FULL and the call
 * succeeds. */
seen_status add_or_refuse(seen_filter *handle, const seen_item *items, size_t count,
                          seen_answer *answers);

#endif
