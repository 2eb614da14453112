/* copy and merge: the commands that move a whole filter from one store to another. Each is one long
 * library call. Its progress callback draws the progress line, and cancels the call after
 * a signal. */
#include <string.h>

#include "base/clock.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "pipeline/progress.h"

/* ---- What copy and merge share ---- */

typedef struct transfer {
    const settings *settings;
    const char *if_stopped; /* tells the user what state a signal has left the destination in */
    progress progress;
    outage outage;
} transfer;

/* The library calls this after each shard. A result other than 0 cancels the call. */
static int on_progress(void *context, uint64_t done, uint64_t total) {
    transfer *self = context;
    if (total > 0 && progress_is_due(&self->progress)) {
        say_progress(message_of("seen: %u%%, %s of %s", (unsigned)(100 * done / total),
                                format_size(done).text, format_size(total).text)
                         .text);
    }
    suspend_if_asked(); /* no lock is held between shards */
    return signals_received();
}

static void say_stopped(void *context) {
    const transfer *self = context;
    say("stopped; %s", self->if_stopped);
}

/* Starts the transfer. The call has unlimited grace, because the first signal cancels it through
 * on_progress, which lets the library clean up. Only a second signal abandons it. */
static bool begin_transfer(transfer *self) {
    if (!signals_watch()) {
        return false;
    }
    signals_enter_call(say_stopped, self, UINT64_MAX);
    self->progress = progress_start(self->settings, false);
    return true;
}

static bool should_retry(transfer *self, seen_status status) {
    suspend_if_asked();
    return outage_should_retry(&self->outage, self->settings, status);
}

/* Reports the outcome, or ends the process if a signal cancelled the transfer. `verb` starts the
 * summary, as in "copied to". */
static exit_status finish_transfer(transfer *self, seen_status status, const char *verb,
                                   const char *to) {
    signals_leave_call();
    if (status != SEEN_OK && signals_received() != 0) {
        say_stopped(self);
        signals_die(signals_received());
    }
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (self->progress.sums_up) {
        say("%s %s in %.1f s", verb, redacted(to).text,
            (double)(clock_ms() - self->progress.began_ms) / 1000);
    }
    return EXIT_DONE;
}

/* Opens the filter FROM for reading, and passes it to `use`. */
static exit_status with_source(const settings *given, exit_status (*use)(const cli_filter *from)) {
    cli_filter from = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY);
    from.options.max_size = 0; /* --max-size and --mirrored describe the destination */
    from.options.flags &= ~(uint32_t)SEEN_MIRRORED;
    exit_status result = cli_filter_require(&from);
    if (result == EXIT_DONE) {
        result = use(&from);
    }
    cli_filter_close(&from);
    return result;
}

/* Items that a copy or a merge moves between the two kinds of filter end up as Bloom bits. */
static void say_if_unforgettable(const cli_filter *from, bool is_to_mirrored, const char *to) {
    if (from->settings->quiet || cli_filter_is_mirrored(from) == is_to_mirrored) {
        return;
    }
    if (is_to_mirrored) {
        say("%s keeps these items as Bloom bits, so they cannot be forgotten; new ones can",
            redacted(to).text);
    } else {
        say("%s is a Bloom filter, which cannot forget items; 'seen copy --mirrored' keeps a "
            "filter mirrored",
            redacted(to).text);
    }
}

/* ---- seen copy ---- */

/* Makes sure that a destination in Redis answers. The copy waits out any outage once it has begun,
 * so without this check it would wait two minutes for a mistyped address. */
static seen_status reach_destination(const settings *given, const char *to, bool *is_in_redis) {
    cli_filter target = cli_filter_at(given, to, 0);
    seen_status status = cli_filter_connect(&target);
    *is_in_redis = status == SEEN_OK && cli_filter_place_is(&target, SEEN_PLACE_REDIS);
    if (*is_in_redis) {
        do {
            status = seen_describe(target.place, SEEN_DETAIL_COUNTS, &target.place_info);
        } while (outage_should_retry(&target.outage, given, status));
    }
    cli_filter_close(&target);
    return status;
}

static exit_status copy_from(const cli_filter *from) {
    const settings *given = from->settings;
    const char *to = given->operands[1];
    transfer self = {.settings = given, .if_stopped = "no copy was made", .outage.reached = true};
    bool is_to_redis;
    seen_status status = reach_destination(given, to, &is_to_redis);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (!begin_transfer(&self)) {
        return EXIT_FAILED;
    }
    do {
        status = seen_load(from->filter, on_progress, &self);
        if (status == SEEN_OK) {
            status =
                seen_copy(from->filter, to, &given->filter, given->overwrite, on_progress, &self);
        }
    } while (should_retry(&self, status));
    exit_status result = finish_transfer(&self, status, "copied to", to);
    if (status == SEEN_ERR_EXISTS && !given->overwrite) {
        say("to replace a filter, add --overwrite");
    }
    if (status == SEEN_OK) {
        bool keeps_kind = cli_filter_is_mirrored(from) && !is_to_redis;
        say_if_unforgettable(from, keeps_kind || (given->filter.flags & SEEN_MIRRORED) != 0, to);
    }
    return result;
}

static exit_status run_copy(const settings *given) {
    if (strcmp(given->operands[0], "-") == 0 || strcmp(given->operands[1], "-") == 0) {
        say("a filter cannot pass through a pipe: name a file, or write ./- for one of that name");
        return EXIT_USAGE;
    }
    return with_source(given, copy_from);
}

static const option_group copy_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"overwrite", "replace the filter at TO, if there is one"},
        {"max-size", "give the copy this bound on its growth, such as 8GiB"},
        {"mirrored",
         "make the copy a mirrored filter, as a copy of a mirrored filter to a file always is"},
        {"quiet", "show no progress and no summary"}),
};

const command copy_command = {
    .name = "copy",
    .operands = "FROM TO",
    .min_operands = 2,
    .max_operands = 2,
    .waits_by_default = true,
    .option_groups = GROUPS(&copy_options, &waiting_connection_options),
    .run = run_copy,
    .summary = "back up, restore or move a filter, between any two stores",
    .description =
        "Copies a filter and its queue, while workers carry on. The copy holds all that\n"
        "was recorded before it began, and can be opened only once it is complete and\n"
        "verified. A file keeps the fingerprints of a mirrored filter. In Redis, the copy\n"
        "is a Bloom filter, which cannot forget, unless you give --mirrored.\n",
    .examples = "  seen copy 'redis://host#crawl' backup.seen\n"
                "  seen copy backup.seen 'redis://host#crawl' --overwrite --mirrored\n"
                "  seen copy crawl.seen roomier.seen --max-size 8GiB\n",
};

/* ---- seen merge ---- */

/* A merge can give the destination the fallback of the source, or make its own
 * fallback needless. */
static void say_if_fallback_changed(const cli_filter *target, const char *before) {
    message now = cli_filter_stored_fallback(target);
    if (strcmp(now.text, before) == 0) {
        return;
    }
    if (now.text[0] != '\0') {
        say("%s now has the fallback %s", redacted(target->address).text, now.text);
    } else {
        say("%s now has no fallback, as it holds all its items", redacted(target->address).text);
    }
}

static exit_status merge_filters(const cli_filter *from, cli_filter *target) {
    const settings *given = from->settings;
    transfer self = {.settings = given,
                     .if_stopped = "some items may be merged, and merging again is safe",
                     .outage.reached = true};
    if (!begin_transfer(&self)) {
        return EXIT_FAILED;
    }
    message fallback_before = cli_filter_stored_fallback(target);
    seen_status status = SEEN_OK;
    do {
        status = seen_load(from->filter, on_progress, &self);
        if (status == SEEN_OK) {
            status = seen_load(target->filter, on_progress, &self);
        }
        if (status == SEEN_OK) {
            status = seen_merge(from->filter, target->filter, given->force, on_progress, &self);
        }
    } while (should_retry(&self, status));
    exit_status result = finish_transfer(&self, status, "merged into", target->address);
    if (status == SEEN_ERR_FULL && !given->force) {
        say("--force merges past a layer's capacity, at a higher error rate");
    }
    if (status == SEEN_OK && !given->quiet) {
        say_if_fallback_changed(target, fallback_before.text);
        say_if_unforgettable(from, cli_filter_is_mirrored(target), target->address);
    }
    cli_filter_refresh(target);
    return result;
}

static exit_status merge_from(const cli_filter *from) {
    cli_filter target = cli_filter_at(from->settings, from->settings->into, 0);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = merge_filters(from, &target);
    }
    cli_filter_close(&target);
    return result;
}

static exit_status run_merge(const settings *given) {
    if (given->into == NULL) {
        say("merge needs --into: the form is 'seen merge FROM --into TO'");
        return EXIT_USAGE;
    }
    return with_source(given, merge_from);
}

static const option_group merge_options = {
    .heading = "Options",
    .options = OPTIONS({"into", "the filter that gains the items (required)"},
                       {"force", "merge even if that overfills TO, which raises its error rate, or "
                                 "takes it past its bound on size"},
                       {"quiet", "show no progress, no notices and no summary"}),
};

const command merge_command = {
    .name = "merge",
    .operands = "FROM --into TO",
    .min_operands = 1,
    .max_operands = 1,
    .waits_by_default = true,
    .option_groups = GROUPS(&merge_options, &waiting_connection_options),
    .run = run_merge,
    .summary = "add all of one filter to another",
    .description =
        "Adds all the items of FROM to TO, while workers carry on. The two filters must\n"
        "have the same parameters. A merge that would overfill TO is refused.\n",
    .examples = "  seen merge laptop.seen --into 'redis://host#crawl'\n"
                "  seen merge monday.seen --into week.seen --force\n",
};
