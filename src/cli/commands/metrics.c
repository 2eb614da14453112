/* metrics: a filter's figures, or those of all in a place, as Prometheus's text. */
#include "metrics.h"

#include <sys/stat.h>

#include "args/options.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"

static bool holds_many(const cli_filter *target) {
    struct stat file;
    if (cli_filter_place_is(target, SEEN_PLACE_REDIS)) {
        return !cli_filter_place_is(target, SEEN_PLACE_NAMED | SEEN_PLACE_FOREIGN);
    }
    return stat(target->address, &file) == 0 && S_ISDIR(file.st_mode);
}

static exit_status run_metrics(const settings *given) {
    cli_filter target = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY);
    seen_status status = cli_filter_connect(&target);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    do {
        status = seen_ping(target.place);
    } while (outage_should_retry(&target.outage, given, status));
    metrics figures = {.place = target.place, .log = say};
    if (metrics_note_store(&figures, status)) {
        suspend_defer();
        (holds_many(&target) ? metrics_add_all : metrics_add_own)(&figures);
        suspend_allow();
    }
    metrics_write(&figures, stdout);
    bool failed = figures.failed;
    metrics_free(&figures);
    cli_filter_close(&target);
    return failed ? EXIT_FAILED : EXIT_DONE;
}

const command metrics_command = {
    .name = "metrics",
    .operands = "ADDRESS|URL|FOLDER",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_CONNECT,
    .run = run_metrics,
    .summary = "print a filter's figures for Prometheus",
    .description = "Prints Prometheus's text for a filter, or for all on a server or in a folder.\n"
                   "It reads only headers. The status is 4 if anything could not be read.\n",
    .examples = "  seen metrics 'redis://host#crawl'\n"
                "  seen metrics redis://host > seen.prom\n",
};
