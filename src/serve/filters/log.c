/* This file words the lines in the log that follow from a call; see log.h. */
#include "filters/log.h"

#include <inttypes.h>
#include <string.h>

/* The layers of a filter with a window come and go, so such a filter is logged only when it is
 * larger than it was at its last line in the log. A mirrored filter takes memory as it fills, so
 * its growth has no steps to log. */
static void log_growth(filter_log *self, const call *finished) {
    const serve_config *config = finished->config;
    const seen_info *grown = &finished->events.grown;
    seen_item key = finished->arguments->key;
    bool is_news = grown->window_ms != 0 ? grown->bytes > self->bytes : grown->bytes > 0;
    if (!is_news || config->quiet) {
        return;
    }
    bool grows = (grown->flags & SEEN_INFO_GROWS) != 0;
    if (grows && !finished->filter.is_mirrored) {
        config->log("%s has grown to %" PRIu32 " layers, %" PRIu64 " bytes", key_to_print(key).text,
                    grown->layers, grown->bytes);
    } else if (!grows && self->bytes == 0 && (grown->flags & SEEN_INFO_OVER_CAPACITY) == 0) {
        config->log("%s has passed its capacity of %" PRIu64
                    " items, and now grows to keep its error rate",
                    key_to_print(key).text, grown->capacity);
    }
    self->bytes = grown->bytes;
}

static void log_events(filter_log *self, const call *finished) {
    const serve_config *config = finished->config;
    const call_events *events = &finished->events;
    seen_item key = finished->arguments->key;
    if (events->created && !config->quiet) {
        config->log("created the filter %s", key_to_print(key).text);
    }
    log_growth(self, finished);
    if (events->overfull.current_error_rate > 0) {
        config->log("%s was filled over its capacity, so its error rate is %.2g, not %g; only a "
                    "new filter can have the lower rate",
                    key_to_print(key).text, events->overfull.current_error_rate,
                    events->overfull.error_rate);
    }
    if (events->rolled_back) {
        config->log("%s was rolled back; %s", key_to_print(key).text,
                    finished->filter.is_mirrored
                        ? "this server has put back what it knew, but others may have won those "
                          "items meanwhile"
                        : "the items that it forgot are new again");
    }
}

static bool uses_queue(const arguments *asked) {
    return asked->action->uses_queue || asked->verb == SEEN_VERB_OFFER ||
           asked->verb == SEEN_VERB_EXTEND || asked->verb == SEEN_VERB_FAIL ||
           asked->verb == SEEN_VERB_DONE;
}

/* Logs the failure of a call on a known filter. A failure that goes on is logged only once. */
static void log_failure(filter_log *self, const call *finished) {
    const outcome *result = &finished->outcome;
    seen_status status = result->status;
    seen_status *last = uses_queue(finished->arguments) ? &self->queue_status : &self->status;
    bool is_clients_mistake =
        status == SEEN_ERR_NOT_FOUND || status == SEEN_ERR_EXISTS || status == SEEN_ERR_ARGUMENT ||
        (status == SEEN_ERR_UNSUPPORTED && finished->arguments->verb == SEEN_VERB_FORGET);
    if (is_clients_mistake || !finished->is_known || status == *last) {
        return;
    }
    /* A full filter still answers for its repeats, so a success does not show that it has room. */
    if (status == SEEN_OK && *last == SEEN_ERR_FULL) {
        return;
    }
    if (status != SEEN_OK) {
        const char *after_code = strchr(result->error, ' ') + 1;
        finished->config->log("%s: %s", key_to_print(finished->arguments->key).text, after_code);
    }
    *last = status;
}

void log_call(filter_log *self, const call *finished) {
    log_events(self, finished);
    /* A check of offers may succeed with no I/O, so it does not show that a failure is over. */
    if (finished->arguments->action != &check_offers_action) {
        log_failure(self, finished);
    }
}
