/* RedisBloom's NONSCALING filters refuse new items once they are full. The library has no such
 * flag, so here a NONSCALING filter is one whose max size leaves no room for a second layer. */
#ifndef SEEN_SERVE_FILTERS_NONSCALING_H
#define SEEN_SERVE_FILTERS_NONSCALING_H

#include <stdbool.h>

#include "seen.h"

/* Changes the options of a filter that is yet to be created, so that the filter never grows. */
void make_nonscaling(seen_options *options);

bool is_nonscaling(const seen_info *info);

/* After an add has failed with SEEN_ERR_FULL, returns whether the cause is a NONSCALING filter at
 * its capacity. The other cause is a store that has no memory or disk left. */
bool is_nonscaling_and_full(seen_filter *handle);

/* An add stops at the first item that a full filter refuses, and leaves later items SEEN_SKIPPED.
 * This function checks the skipped items and answers the repeats, so that if it succeeds, only new
 * items are still SEEN_SKIPPED. */
seen_status answer_skipped_repeats(seen_filter *handle, const seen_item *items, size_t count,
                                   seen_answer *answers);

#endif
