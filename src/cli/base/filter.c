/* Opens a filter for a command, waits for its store during an outage, and tells the user what
 * happens to the filter: that it was created, has a fallback, has grown or was rolled back. */
#include "base/filter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"

/* ---- Waiting for a store ---- */

enum {
    RETRY_PAUSE_MS = 100 /* it can be short, because the library backs off within each call */
};

void outage_end(outage *wait) {
    if (wait->ongoing) {
        say("the %s is back after %.1f s", wait->awaits_repair ? "queue" : "store",
            (double)(clock_ms() - wait->began_ms) / 1000);
        wait->ongoing = wait->awaits_repair = false;
    }
}

/* Only the library's message tells a lost queue from a lost filter. */
static bool needs_repair(const outage *wait, seen_status status) {
    static const char start[] = "part of the queue of";
    return wait->covers_lost_queue && status == SEEN_ERR_LOST &&
           strncmp(seen_last_error(), start, strlen(start)) == 0;
}

bool outage_can_wait(outage *wait, const settings *given, seen_status status) {
    if (status == SEEN_OK) {
        wait->reached = true;
        outage_end(wait);
    }
    bool is_lost = needs_repair(wait, status);
    if ((status != SEEN_ERR_UNAVAILABLE && !is_lost) || signals_received() != 0) {
        return false;
    }
    uint64_t limit_ms = (wait->reached || given->retry_at_start) ? given->retry_for_ms : 0;
    if (!wait->ongoing || (is_lost && !wait->awaits_repair)) {
        wait->ongoing = true;
        wait->awaits_repair = is_lost;
        wait->began_ms = clock_ms();
        if (limit_ms > 0) {
            say("%s; waiting up to %s for %s", seen_last_error(), format_duration(limit_ms).text,
                is_lost ? "that repair" : "it");
        }
    }
    return clock_ms() - wait->began_ms < limit_ms;
}

bool outage_should_retry(outage *wait, const settings *given, seen_status status) {
    if (!outage_can_wait(wait, given, status)) {
        return false;
    }
    clock_pause(RETRY_PAUSE_MS);
    return signals_received() == 0;
}

/* ---- Opening and closing ---- */

cli_filter cli_filter_at(const settings *given, const char *address, uint32_t flags) {
    cli_filter self = {.settings = given, .address = address, .options = given->filter};
    self.options.flags |= flags;
    self.info.size = sizeof self.info;
    self.info.type = given->filter.type;
    return self;
}

cli_filter cli_filter_for_worker(const settings *given, const char *address) {
    cli_filter self = cli_filter_at(given, address, given->create ? SEEN_CREATE : 0);
    self.for_worker = true;
    return self;
}

seen_status cli_filter_connect(cli_filter *self) {
    if (self->place != NULL) {
        return SEEN_OK;
    }
    self->place_info.size = sizeof self->place_info;
    seen_options options = self->options;
    if (self->settings->on_error != SEEN_SKIPPED || self->postpones) {
        /* The command goes on working during an outage, so a dead server must not delay
         * each call. */
        options.flags |= SEEN_FAIL_FAST;
    }
    seen_status status = seen_connect(self->address, &options, &self->place);
    if (status == SEEN_OK) {
        status = seen_describe(self->place, SEEN_DETAIL_CACHED, &self->place_info);
    }
    if (self->for_worker && !cli_filter_place_is(self, SEEN_PLACE_REDIS)) {
        self->options.flags |= SEEN_CREATE;
    }
    self->outage.covers_lost_queue =
        self->uses_queue && cli_filter_place_is(self, SEEN_PLACE_REDIS);
    return status;
}

seen_status cli_filter_try_open(cli_filter *self) {
    seen_status status = cli_filter_connect(self);
    if (status == SEEN_OK && self->fallback == NULL) {
        status = seen_open_fallback(self->place, NULL, 0, &self->fallback);
    }
    if (status == SEEN_OK) {
        status = seen_open_in(self->place, NULL, 0, &self->options, &self->filter);
    }
    if (status == SEEN_OK && self->forgets) {
        status = seen_forget(self->filter, NULL, 0, NULL);
    }
    if (status == SEEN_OK && self->asks_items) {
        /* A call with no items still opens the fallback that is stored with the filter. */
        status = seen_check(self->filter, NULL, 0, NULL);
    }
    if (status == SEEN_OK) {
        return seen_inspect(self->filter, SEEN_DETAIL_CACHED, &self->info, NULL, NULL);
    }
    seen_close(self->filter);
    self->filter = NULL;
    return status;
}

seen_status cli_filter_open(cli_filter *self) {
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(cli_filter_try_open(self));
    } while (outage_should_retry(&self->outage, self->settings, status));
    return status;
}

void cli_filter_warn_of_replicas(cli_filter *self) {
    /* This also learns the number of masters, which pipeline/guess.c needs. */
    (void)seen_describe(self->place, SEEN_DETAIL_COUNTS, &self->place_info);
    uint64_t wanted = self->options.wait_replicas;
    if (wanted > 0 && wanted < self->place_info.replicas) {
        say("warning: a master has %" PRIu32
            " replicas, and a failover can lose adds that only %" PRIu64
            " confirmed; --wait-replicas all prevents that",
            self->place_info.replicas, wanted);
    }
}

/* Users of anew give a text file where the filter belongs, because that tool keeps its state in the
 * list of lines itself. If the address names a text file, this says what to type instead. */
static void say_how_to_use_a_list(const cli_filter *self) {
    char start[64];
    int fd = open(self->address, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = fd >= 0 ? pread(fd, start, sizeof start, 0) : -1;
    if (got >= 0 && memchr(start, '\0', (size_t)got) == NULL) {
        message list = redacted(self->address);
        say("the filter comes first: 'seen add list.seen %s' records a list's lines, and then "
            "'seen dedup list.seen >> %s' appends what is new",
            list.text, list.text);
    }
    if (fd >= 0) {
        close(fd);
    }
}

exit_status cli_filter_report_open(cli_filter *self, seen_status status) {
    if (status != SEEN_OK) {
        exit_status result = say_failure(status);
        bool fallback_failed = self->options.fallback != NULL && self->fallback == NULL;
        if (status == SEEN_ERR_NOT_FOUND && self->for_worker && !fallback_failed &&
            (self->options.flags & SEEN_CREATE) == 0) {
            say("if it is meant to be new, run 'seen create' first, or add --create");
        } else if (status == SEEN_ERR_FORMAT && self->for_worker && !fallback_failed &&
                   !cli_filter_place_is(self, SEEN_PLACE_REDIS)) {
            say_how_to_use_a_list(self);
        }
        return result;
    }
    bool is_stored = !cli_filter_place_is(self, SEEN_PLACE_MEMORY);
    if ((self->info.flags & SEEN_INFO_CREATED) != 0 && is_stored && !self->settings->quiet) {
        say("created %s: %s", redacted(self->address).text, describe_filter(&self->info).text);
    }
    cli_filter_warn_of_replicas(self);
    return EXIT_DONE;
}

exit_status cli_filter_require(cli_filter *self) {
    return cli_filter_report_open(self, cli_filter_open(self));
}

void cli_filter_close(cli_filter *self) {
    suspend_defer(); /* a mirrored filter may write a checkpoint as it closes */
    seen_close(self->filter);
    suspend_allow();
    seen_close(self->fallback);
    seen_disconnect(self->place);
    self->filter = self->fallback = NULL;
    self->place = NULL;
}

/* ---- Telling the user about the fallback ---- */

message cli_filter_stored_fallback(const cli_filter *self) {
    message address;
    (void)UNSUSPENDED(seen_get_fallback(self->filter, address.text, sizeof address.text, NULL));
    return printable(address.text);
}

/* Warns, even with --quiet, if the fallback is wrong more often than the filter may be. */
static seen_status announce_stored_fallback(const cli_filter *self) {
    char address[PATH_MAX];
    double rate = 0;
    seen_status status =
        UNSUSPENDED(seen_get_fallback(self->filter, address, sizeof address, &rate));
    if (status == SEEN_OK && rate > self->info.error_rate) {
        say("warning: falling back on %s, whose error rate of at least %s adds to the filter's",
            printable(address).text, format_rate(rate).text);
    } else if (status == SEEN_OK && !self->settings->quiet) {
        say("falling back on %s, which is stored with the filter", printable(address).text);
    }
    return status;
}

seen_status cli_filter_announce_fallback(const cli_filter *self) {
    if (self->options.fallback == NULL) {
        return (self->info.flags & SEEN_INFO_FALLBACK) != 0 ? announce_stored_fallback(self)
                                                            : SEEN_OK;
    }
    if (self->settings->quiet) {
        return SEEN_OK;
    }
    message where = redacted(self->options.fallback);
    if (self->fallback == NULL) {
        say("falling back, for each key, on the filter of that name at %s", where.text);
        return SEEN_OK;
    }
    seen_info info = {.size = sizeof info};
    seen_status status =
        UNSUSPENDED(seen_inspect(self->fallback, SEEN_DETAIL_FILL, &info, NULL, NULL));
    if (status == SEEN_OK && isnan(info.current_error_rate)) {
        say("falling back on %s, which holds %s", where.text,
            format_counted(info.items, "item").text);
    } else if (status == SEEN_OK) {
        say("falling back on %s, whose present error rate is %s", where.text,
            present_rate(&info).text);
    }
    return status;
}

void cli_filter_say_fallback_share(const cli_filter *self, uint64_t known, const char *label) {
    uint64_t promoted = self->info.promoted;
    if ((self->info.flags & SEEN_INFO_FALLBACK) != 0 && known > 0) {
        say("%s of the %s %s (%.3g%%) came only from the fallback", format_count(promoted).text,
            format_count(known).text, label, 100 * (double)promoted / (double)known);
    }
}

/* ---- Telling the user about growth and rollbacks ---- */

/* Returns whether the filter has a new layer that is worth a message. A filter with a window adds
 * and drops layers all the time, so it counts as grown only if it is larger than ever in
 * this run. */
static bool has_grown(cli_filter *self, uint32_t layers_before) {
    bool is_largest = self->info.bytes > self->most_bytes;
    if (is_largest) {
        self->most_bytes = self->info.bytes;
    }
    return self->info.layers > layers_before && (is_largest || self->info.window_ms == 0);
}

/* A growing filter reports each new layer. A fixed filter was not expected to grow at all, so it
 * reports only its first step past the capacity. A mirrored filter takes memory as it fills, so its
 * growth has no steps to report. */
static void say_grown(const cli_filter *self, uint32_t layers_before) {
    const seen_info *info = &self->info;
    bool grows = (info->flags & SEEN_INFO_GROWS) != 0;
    if (grows && !cli_filter_is_mirrored(self)) {
        say("%s has grown to %s, %s", redacted(self->address).text,
            format_counted(info->layers, "layer").text, format_size(info->bytes).text);
    } else if (!grows && layers_before == 1 && (info->flags & SEEN_INFO_OVER_CAPACITY) == 0) {
        say("%s has passed its capacity of %s, and now grows to keep its error rate",
            redacted(self->address).text, format_counted(info->capacity, "item").text);
    }
}

static void warn_of_capacity(const cli_filter *self) {
    seen_info info = self->info;
    if (rate_is_lower_bound(&info)) {
        say("warning: %s is over its capacity of %s, so new items pass for seen more often than "
            "its error rate of %g; 'seen info' gives a lower bound on the present rate",
            redacted(self->address).text, format_counted(info.capacity, "item").text,
            info.error_rate);
        return;
    }
    bool measured =
        UNSUSPENDED(seen_inspect(self->filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL)) == SEEN_OK;
    say("warning: an earlier release or a forced merge has filled %s over its capacity, so its "
        "error rate is %s, not %g; only a new filter can have the lower rate",
        redacted(self->address).text, measured ? present_rate(&info).text : "higher",
        self->info.error_rate);
}

static void warn_of_rollback(const cli_filter *self) {
    bool restored = cli_filter_is_mirrored(self) && (self->options.flags & SEEN_READ_ONLY) == 0;
    say("warning: %s was rolled back, as to an older snapshot or a replica that lagged; %s",
        redacted(self->address).text,
        restored ? "this worker has put back what it knew, but others may have won those items "
                   "meanwhile"
                 : "the items that it forgot are new again");
}

/* The library offers again what the handle remembers, and only counts what it did. Its counts do
 * not tell a rollback from a repair. */
static void warn_of_queue_rollback(cli_filter *self) {
    seen_counters now = {.size = sizeof now};
    if (seen_get_counters(self->filter, &now) != SEEN_OK) {
        return;
    }
    uint64_t repeated = now.offers_repeated - self->offers_repeated;
    uint64_t lost = now.offers_lost - self->offers_lost;
    if (now.queue_rollbacks > self->queue_rollbacks &&
        !cli_filter_place_is(self, SEEN_PLACE_REDIS)) {
        say("warning: the queue of %s has lost its last changes, as in a power cut, so offer the "
            "recent lines again",
            redacted(self->address).text);
    } else if (now.queue_rollbacks > self->queue_rollbacks || repeated > 0 || lost > 0) {
        say("warning: the queue of %s was rolled back or repaired; this worker has made %s again, "
            "and has lost %s%s",
            redacted(self->address).text, format_counted(repeated, "offer").text,
            lost > 0 ? format_count(lost).text : "none",
            lost > 0 ? " that it no longer knew, so offer its input again" : "");
    }
    self->queue_rollbacks = now.queue_rollbacks;
    self->offers_repeated = now.offers_repeated;
    self->offers_lost = now.offers_lost;
}

void cli_filter_refresh(cli_filter *self) {
    uint64_t rollbacks = self->info.rollbacks;
    uint32_t layers = self->info.layers;
    if (self->filter == NULL ||
        seen_inspect(self->filter, SEEN_DETAIL_CACHED, &self->info, NULL, NULL) != SEEN_OK) {
        return;
    }
    if (has_grown(self, layers) && !self->settings->quiet) {
        say_grown(self, layers);
    }
    if (self->info.rollbacks > rollbacks) {
        warn_of_rollback(self);
    }
    warn_of_queue_rollback(self);
    if ((self->info.flags & SEEN_INFO_OVER_CAPACITY) != 0 && !self->warned_of_capacity) {
        warn_of_capacity(self);
        self->warned_of_capacity = true;
    }
}

/* A filter in the Java layout cannot grow, so its user can do nothing about a full filter. For that
 * layout the warning is enough, and the exit status stays 0. */
bool cli_filter_has_suspect_answers(const cli_filter *self) {
    return self->info.rollbacks > 0 || self->queue_rollbacks > 0 || self->offers_lost > 0 ||
           self->has_unchecked_offers ||
           (self->warned_of_capacity && !rate_is_lower_bound(&self->info));
}

/* ---- Telling a queue's own jobs from other offerers ---- */

message filter_id_text(uint64_t id) {
    return message_of("%016" PRIx64, id);
}

bool cli_filter_started_this_job(const cli_filter *self) {
    const char *ids = getenv(QUEUES_VARIABLE);
    return ids != NULL && strstr(ids, filter_id_text(self->info.id).text) != NULL;
}

/* ---- Describing a filter ---- */

const char *type_name(uint32_t type) {
    return type == SEEN_TYPE_INFOHASH ? "infohash" : "text";
}

const char *order_name(uint32_t order) {
    return order == SEEN_HOTTEST ? "hottest" : "oldest";
}

const char *state_name(uint32_t state) {
    switch (state) {
    case SEEN_WAITING:
        return "waiting";
    case SEEN_DELAYED:
        return "delayed";
    case SEEN_RUNNING:
        return "running";
    case SEEN_GIVEN_UP:
        return "given-up";
    default:
        return "unrecorded";
    }
}

bool rate_is_lower_bound(const seen_info *info) {
    return strcmp(info->path, "java") == 0;
}

message present_rate(const seen_info *info) {
    return message_of("%s%s", rate_is_lower_bound(info) ? "at least " : "",
                      format_rate(info->current_error_rate).text);
}

message describe_filter(const seen_info *info) {
    message window = {{0}};
    if (info->window_ms != 0) {
        window = message_of(" per %s", format_duration(info->window_ms).text);
    }
    message capacity =
        needs_no_capacity(info)
            ? message_of("no fixed capacity")
            : message_of("capacity %s%s%s", format_count(info->capacity).text, window.text,
                         (info->flags & SEEN_INFO_GROWS) != 0 ? " and growing" : "");
    return message_of("%s, %s, error rate %s, %s", type_name(info->type), capacity.text,
                      format_rate(info->error_rate).text,
                      is_mirrored(info) ? "mirrored in each worker"
                                        : format_size(info->bytes).text);
}
