/* copy and merge: whole filters, from one store to another. */
#include <string.h>

#include "args/options.h"
#include "base/clock.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "pipeline/progress.h"

typedef struct transfer {
    const settings *settings;
    const char *if_stopped; /* what an early end leaves behind */
    progress progress;
    outage outage;
} transfer;

static int note_progress(void *context, uint64_t done, uint64_t total) {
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

/* The first signal cancels through note_progress, so that the library can tidy up. */
static bool begin(transfer *self) {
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

static exit_status finish(transfer *self, seen_status status, const char *deed, const char *to) {
    signals_leave_call();
    if (status != SEEN_OK && signals_received() != 0) {
        say_stopped(self);
        signals_die(signals_received());
    }
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (self->progress.sums_up) {
        say("%s %s in %.1f s", deed, redacted(to).text,
            (double)(clock_ms() - self->progress.began_ms) / 1000);
    }
    return EXIT_DONE;
}

/* The destination must answer once before it is waited for, since its address may be mistyped. */
static seen_status reach_destination(const settings *given, const char *to) {
    cli_filter target = cli_filter_at(given, to, 0);
    seen_status status = cli_filter_connect(&target);
    if (status == SEEN_OK && cli_filter_place_is(&target, SEEN_PLACE_REDIS)) {
        do {
            status = seen_describe(target.place, SEEN_DETAIL_COUNTS, &target.place_info);
        } while (outage_should_retry(&target.outage, given, status));
    }
    cli_filter_close(&target);
    return status;
}

static exit_status copy_from(const cli_filter *origin) {
    const settings *given = origin->settings;
    const char *to = given->operands[1];
    transfer self = {.settings = given, .if_stopped = "no copy was made", .outage.reached = true};
    seen_status status = reach_destination(given, to);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (!begin(&self)) {
        return EXIT_FAILED;
    }
    do {
        status = seen_load(origin->filter, note_progress, &self);
        if (status == SEEN_OK) {
            status = seen_copy(origin->filter, to, &given->filter, given->overwrite, note_progress,
                               &self);
        }
    } while (should_retry(&self, status));
    exit_status result = finish(&self, status, "copied to", to);
    if (status == SEEN_ERR_EXISTS && !given->overwrite) {
        say("to replace a filter, add --overwrite");
    }
    return result;
}

static exit_status merge_stores(const cli_filter *origin, cli_filter *target) {
    const settings *given = origin->settings;
    transfer self = {.settings = given,
                     .if_stopped = "some items may be merged, and merging again is safe",
                     .outage.reached = true};
    if (!begin(&self)) {
        return EXIT_FAILED;
    }
    message fallback_before = cli_filter_stored_fallback(target);
    seen_status status = SEEN_OK;
    do {
        status = seen_load(origin->filter, note_progress, &self);
        status = status == SEEN_OK ? seen_load(target->filter, note_progress, &self) : status;
        if (status == SEEN_OK) {
            status = seen_merge(origin->filter, target->filter, given->force, note_progress, &self);
        }
    } while (should_retry(&self, status));
    exit_status result = finish(&self, status, "merged into", target->address);
    if (status == SEEN_ERR_FULL && !given->force) {
        say("--force merges past a layer's capacity, at a higher error rate");
    }
    message fallback = status == SEEN_OK ? cli_filter_stored_fallback(target) : fallback_before;
    if (strcmp(fallback.text, fallback_before.text) != 0 && !given->quiet) {
        say("%s now has %s%s", redacted(target->address).text,
            fallback.text[0] != '\0' ? "the fallback " : "no fallback, as it holds all its items",
            fallback.text);
    }
    cli_filter_refresh(target);
    return result;
}

static exit_status merge_from(const cli_filter *origin) {
    cli_filter target = cli_filter_at(origin->settings, origin->settings->into, 0);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = merge_stores(origin, &target);
    }
    cli_filter_close(&target);
    return result;
}

static exit_status with_origin(const settings *given,
                               exit_status (*use)(const cli_filter *origin)) {
    cli_filter origin = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY);
    origin.options.max_size = 0; /* those are for the destination */
    origin.options.flags &= ~(uint32_t)SEEN_MIRRORED;
    exit_status result = cli_filter_require(&origin);
    if (result == EXIT_DONE) {
        result = use(&origin);
    }
    cli_filter_close(&origin);
    return result;
}

static exit_status run_copy(const settings *given) {
    if (strcmp(given->operands[0], "-") == 0 || strcmp(given->operands[1], "-") == 0) {
        say("a filter cannot pass through a pipe: name a file, or write ./- for one of that name");
        return EXIT_USAGE;
    }
    return with_origin(given, copy_from);
}

static exit_status run_merge(const settings *given) {
    if (given->into == NULL) {
        say("merge needs --into: the form is 'seen merge FROM --into TO'");
        return EXIT_USAGE;
    }
    return with_origin(given, merge_from);
}

const command copy_command = {
    .name = "copy",
    .operands = "FROM TO",
    .min_operands = 2,
    .max_operands = 2,
    .waits_by_default = true,
    .option_groups = OPTIONS_COPY | OPTIONS_CONNECT | OPTIONS_QUIET,
    .run = run_copy,
    .summary = "back up, restore or move a filter, between any two stores",
    .description =
        "Copies a filter and its queue, while workers carry on. The copy holds all that\n"
        "was recorded before it began, and opens only once it is whole and verified.\n",
    .examples = "  seen copy 'redis://host#crawl' backup.seen\n"
                "  seen copy backup.seen 'redis://host#crawl' --overwrite\n"
                "  seen copy crawl.seen roomier.seen --max-size 8GiB\n",
};

const command merge_command = {
    .name = "merge",
    .operands = "FROM --into TO",
    .min_operands = 1,
    .max_operands = 1,
    .waits_by_default = true,
    .option_groups = OPTIONS_MERGE | OPTIONS_CONNECT | OPTIONS_QUIET,
    .run = run_merge,
    .summary = "add all of one filter to another",
    .description = "Adds all of FROM to TO, while workers carry on. The two must have the same\n"
                   "parameters. A merge that would overfill a layer is refused, unless forced.\n",
    .examples = "  seen merge laptop.seen --into 'redis://host#crawl'\n"
                "  seen merge monday.seen --into week.seen --force\n",
};
