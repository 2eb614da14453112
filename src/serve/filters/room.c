#include "filters/room.h"

#include "filters/task.h"

void make_nonscaling(seen_options *options) {
    options->flags &= ~(uint32_t)SEEN_GROW;
    options->window_ms = options->expansion = 0;
    seen_info planned = {.size = sizeof planned};
    if (options->capacity == 0 &&
        seen_plan(&(seen_options){.size = sizeof *options}, &planned) == SEEN_OK) {
        options->capacity = planned.capacity;
    }
    /* Options that cannot be planned stay as they are, and creating the filter says why. */
    if (seen_plan(options, &planned) == SEEN_OK) {
        options->max_size = planned.bytes;
    }
}

bool is_nonscaling(const seen_info *info) {
    return (info->flags & SEEN_INFO_GROWS) == 0 && info->layers == 1 &&
           (info->max_size == info->bytes || info->id == 0); /* a foreign key has no id */
}

/* The store may have refused the add for want of memory instead. */
static bool is_at_capacity(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    return seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL) == SEEN_OK &&
           is_nonscaling(&info) && info.id != 0 &&
           seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL) == SEEN_OK &&
           info.items >= info.capacity;
}

/* The library stops at the refusal, and may have left repeats unanswered after it. */
static seen_status refuse_new(seen_filter *handle, const seen_item *items, size_t count,
                              seen_answer *answers) {
    enum {
        PIECE = 4096
    };
    seen_status status = SEEN_OK;
    for (size_t first = 0; first < count && status == SEEN_OK; first += PIECE) {
        seen_answer checked[PIECE];
        size_t size = count - first < PIECE ? count - first : PIECE;
        status = seen_check(handle, items + first, size, checked);
        for (size_t i = 0; i < size; i++) {
            if (answers[first + i] == SEEN_SKIPPED) {
                answers[first + i] = checked[i] == SEEN_NEW ? ANSWER_FULL : checked[i];
            }
        }
    }
    return status;
}

seen_status add_or_refuse(seen_filter *handle, const seen_item *items, size_t count,
                          seen_answer *answers) {
    seen_status status = seen_add(handle, items, count, answers);
    return status == SEEN_ERR_FULL && is_at_capacity(handle)
               ? refuse_new(handle, items, count, answers)
               : status;
}
