#include "pipeline/asker.h"

#include "base/signals.h"
#include "pipeline/rejects.h"

enum {
    GRACE_MS = 1000,
    LINES_PER_MS_OF_GRACE = 500 /* a large batch is worth finishing: else all of it is in doubt */
};

exit_status asker_start(asker *self) {
    return store_require(&self->store);
}

bool asker_ask(asker *self, batch *lines) {
    if (self->store.info.type == SEEN_TYPE_INFOHASH) {
        spoil_raw_infohashes(lines);
    }
    signals_enter_call(self->abandon, self->context,
                       GRACE_MS + lines->count / LINES_PER_MS_OF_GRACE);
    seen_status status = self->job->ask(self->job->context, self->store.filter, lines->keys,
                                        lines->count, lines->answers);
    signals_leave_call();
    if (status != SEEN_OK) {
        say_failure(status);
    }
    return status == SEEN_OK;
}
