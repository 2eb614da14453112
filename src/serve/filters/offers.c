/* This file checks that Redis still has a handle's offers, and logs their loss; see offers.h. */
#include "filters/offers.h"

#include <inttypes.h>
#include <string.h>

#include "filters/operation.h"

/* In Redis, a filter's name is its key. */
static printable_key key_of(seen_filter *handle) {
    seen_info info = {.size = sizeof info};
    (void)seen_inspect(handle, SEEN_DETAIL_CACHED, &info, NULL, NULL);
    return key_to_print((seen_item){info.name, info.name != NULL ? strlen(info.name) : 0});
}

seen_status offers_check(seen_filter *handle) {
    return seen_offer(handle, NULL, NULL, 0, NULL, NULL);
}

void offers_log(offer_watch *self, const serve_config *config, seen_filter *handle) {
    seen_counters now = {.size = sizeof now};
    if (!self->is_on || seen_get_counters(handle, &now) != SEEN_OK) {
        return;
    }
    if (now.queue_rollbacks > self->rollbacks || now.offers_repeated > self->repeated ||
        now.offers_lost > self->lost) {
        config->log("the queue of %s was rolled back or repaired; of this server's offers, %" PRIu64
                    " were made again and %" PRIu64 " are lost",
                    key_of(handle).text, now.offers_repeated - self->repeated,
                    now.offers_lost - self->lost);
    }
    self->rollbacks = now.queue_rollbacks;
    self->repeated = now.offers_repeated;
    self->lost = now.offers_lost;
}

seen_status offers_check_last_time(offer_watch *self, const serve_config *config,
                                   seen_filter *handle) {
    seen_status status = self->is_on ? offers_check(handle) : SEEN_OK;
    if (status != SEEN_OK && status != SEEN_ERR_UNSUPPORTED) { /* a foreign key has no queue */
        config->log("cannot make sure that the queue of %s still has this server's offers: %s",
                    key_of(handle).text, seen_last_error());
    }
    offers_log(self, config, handle);
    return status;
}
