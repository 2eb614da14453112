/* This file gives the library's filters the behaviour of RedisBloom's NONSCALING option. */
#include "filters/nonscaling.h"

#include <sys/param.h>

void make_nonscaling(seen_options *options) {
    options->flags &= ~(uint32_t)SEEN_GROW;
    options->window_ms = options->expansion = 0;
    seen_info planned = {.size = sizeof planned};
    /* A capacity of 0 would imply growth, so the default capacity is spelled out. */
    const seen_options defaults = {.size = sizeof defaults};
    if (options->capacity == 0 && seen_plan(&defaults, &planned) == SEEN_OK) {
        options->capacity = planned.capacity;
    }
    /* Options that cannot be planned stay as they are, and creating the filter then says why. */
    if (seen_plan(options, &planned) == SEEN_OK) {
        options->max_size = planned.bytes;
    }
}

bool is_nonscaling(const seen_info *info) {
    bool is_foreign = info->id == 0;
    return (info->flags & SEEN_INFO_GROWS) == 0 && info->layers == 1 &&
           (info->max_size == info->bytes || is_foreign);
}

bool is_nonscaling_and_full(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    if (seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL) != SEEN_OK ||
        !is_nonscaling(&info) || info.id == 0) { /* a foreign key has no id, and is never full */
        return false;
    }
    return seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK &&
           info.items >= info.capacity;
}

seen_status answer_skipped_repeats(seen_filter *handle, const seen_item *items, size_t count,
                                   seen_answer *answers) {
    enum {
        CHUNK = 4096
    };
    seen_status status = SEEN_OK;
    for (size_t first = 0; first < count && status == SEEN_OK; first += CHUNK) {
        seen_answer checked[CHUNK];
        size_t size = MIN(count - first, CHUNK);
        status = seen_check(handle, items + first, size, checked);
        for (size_t i = 0; i < size; i++) {
            if (answers[first + i] == SEEN_SKIPPED && checked[i] != SEEN_NEW) {
                answers[first + i] = checked[i];
            }
        }
    }
    return status;
}
