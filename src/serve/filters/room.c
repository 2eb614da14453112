#include "filters/room.h"

#include <string.h>

#include "filters/task.h"

enum {
    /* Counting reads every shard, so it is done once for this fraction of the room. That is also
     * how far other writers' items can take this server past the capacity. */
    COUNTS_PER_ROOM = 64,
    /* With less room than this, items are checked first, so that a round passes many repeats. */
    LOOKAHEAD = 4096
};

static seen_status count_room(seen_filter *handle, uint64_t *room) {
    seen_info info = {.size = sizeof info};
    seen_status status = seen_inspect(handle, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
    *room = info.items < info.capacity ? info.capacity - info.items : 0;
    return status;
}

/* Cuts `count` to leading items of which at most `room` are new. */
static seen_status fit(seen_filter *handle, const seen_item *items, size_t *count, uint64_t room) {
    if (*count <= room || room >= LOOKAHEAD) {
        *count = *count <= room ? *count : (size_t)room;
        return SEEN_OK;
    }
    seen_answer answers[LOOKAHEAD];
    size_t checked = *count < LOOKAHEAD ? *count : LOOKAHEAD;
    seen_status status = seen_check(handle, items, checked, answers);
    for (*count = 0; *count < checked && room > 0; ++*count) {
        room -= answers[*count] == SEEN_NEW;
    }
    return status;
}

static seen_status refuse_new(seen_filter *handle, const seen_item *items, size_t count,
                              seen_answer *answers) {
    seen_status status = seen_check(handle, items, count, answers);
    for (size_t i = 0; i < count; i++) {
        answers[i] = answers[i] == SEEN_NEW ? ANSWER_FULL : answers[i];
    }
    return status;
}

static seen_status add_and_charge(seen_filter *handle, const seen_item *items, size_t count,
                                  seen_answer *answers, uint64_t *allowance) {
    seen_status status = seen_add(handle, items, count, answers);
    for (size_t i = 0; i < count && *allowance != 0; i++) {
        *allowance -= answers[i] == SEEN_NEW || answers[i] == SEEN_UNKNOWN;
    }
    return status;
}

seen_status add_within_capacity(seen_filter *handle, const seen_item *items, size_t count,
                                seen_answer *answers, uint64_t *allowance) {
    seen_info known = {.size = sizeof known};
    (void)seen_inspect(handle, SEEN_DETAIL_CACHED, &known, NULL, NULL);
    if ((known.flags & SEEN_INFO_GROWS) != 0 ||
        (count <= *allowance && (known.flags & SEEN_INFO_OVER_CAPACITY) == 0)) {
        return add_and_charge(handle, items, count, answers, allowance);
    }
    memset(answers, SEEN_SKIPPED, count);
    seen_status status = SEEN_OK;
    for (size_t done = 0, piece = 0; done < count && status == SEEN_OK; done += piece) {
        uint64_t room = 0;
        status = count_room(handle, &room);
        *allowance = room / COUNTS_PER_ROOM;
        piece = count - done;
        if (status == SEEN_OK && room == 0) {
            return refuse_new(handle, items + done, piece, answers + done);
        }
        status = status == SEEN_OK ? fit(handle, items + done, &piece, room) : status;
        if (status == SEEN_OK) {
            status = add_and_charge(handle, items + done, piece, answers + done, allowance);
        }
    }
    return status;
}
