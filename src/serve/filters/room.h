/* Adds that stop at a fixed filter's capacity, as RedisBloom's do. The library's go on past it. */
#ifndef SEEN_SERVE_FILTERS_ROOM_H
#define SEEN_SERVE_FILTERS_ROOM_H

#include "seen.h"

/* As seen_add, but a new item for which there is no room gets ANSWER_FULL. `allowance` is how many
 * items may be added before the filter is counted again: keep it with the handle, from 0. */
seen_status add_within_capacity(seen_filter *handle, const seen_item *items, size_t count,
                                seen_answer *answers, uint64_t *allowance);

#endif
