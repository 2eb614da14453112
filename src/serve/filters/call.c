#include "filters/call.h"

#include <string.h>

seen_status note_status(batch *self, seen_status status) {
    if (status == SEEN_OK) {
        return status;
    }
    return outcome_fail(&self->call->outcome, status, "%s %s",
                        status == SEEN_ERR_FORMAT ? "WRONGTYPE" : "ERR", seen_last_error());
}

bool place_is(const call *self, uint32_t flag) {
    return (self->config->place_info.flags & flag) != 0;
}

seen_info cached_info(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    if (handle != NULL) {
        (void)seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    }
    return info;
}

void replace_answers(batch *self, seen_answer from, seen_answer to) {
    for (size_t i = 0; i < self->count; i++) {
        self->answers[i] = self->answers[i] == from ? to : self->answers[i];
    }
}

size_t count_answers(const batch *self, seen_answer answer) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        count += self->answers[i] == answer;
    }
    return count;
}

bool any_answer(const batch *self, seen_answer answer) {
    return self->count > 0 && memchr(self->answers, answer, self->count) != NULL;
}
