/* doctor and metrics: the commands for monitoring. The library does the checks of doctor, and
 * src/serve gathers the metrics, which `seen serve` also offers over HTTP. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "metrics.h"

/* ---- seen doctor ---- */

static const char *const severity_names[] = {"fine", "risk", "broken"};

typedef struct report {
    json *out; /* NULL without --json */
    seen_severity worst;
} report;

static void print_finding(void *context, seen_severity severity, const char *topic,
                          const char *text) {
    report *self = context;
    if (severity > self->worst) {
        self->worst = severity;
    }
    if (self->out == NULL) {
        printf("%-7s %-12s %s\n", severity_names[severity], topic, printable(text).text);
        return;
    }
    json_open(self->out, NULL, '{');
    json_string(self->out, "severity", severity_names[severity]);
    json_string(self->out, "topic", topic);
    json_string(self->out, "message", text);
    json_close(self->out, '}');
}

/* Prints the findings. `status` is that of opening the filter. A failure to open or to examine the
 * filter is printed as a finding too, so that --json always gives JSON. */
static void examine(const cli_filter *target, seen_status status, report *findings) {
    if (status == SEEN_OK) {
        status = UNSUSPENDED(
            seen_doctor(target->filter, target->settings->repair, print_finding, findings));
    }
    if (status != SEEN_OK) {
        print_finding(findings, SEEN_BROKEN, "filter", seen_last_error());
    }
}

static exit_status run_doctor(const settings *given) {
    cli_filter target =
        cli_filter_at(given, given->operands[0], given->repair ? 0 : SEEN_READ_ONLY);
    seen_status status = cli_filter_open(&target);
    if (status == SEEN_ERR_ARGUMENT) {
        return say_failure(status);
    }
    json out = {0};
    report findings = {.out = given->json ? &out : NULL};
    if (given->json) {
        json_open(&out, NULL, '{');
        json_string(&out, "address", redacted(target.address).text);
        json_open(&out, "findings", '[');
    }
    examine(&target, status, &findings);
    if (given->json) {
        json_close(&out, ']');
        json_string(&out, "status", severity_names[findings.worst]);
        json_close(&out, '}');
    }
    cli_filter_close(&target);
    seen_severity fails_at = given->strict ? SEEN_RISK : SEEN_BROKEN;
    return findings.worst >= fails_at ? EXIT_FAILED : EXIT_DONE;
}

static const option_group doctor_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"repair", "replace lost shards with empty shards, whose items then count as new again"},
        {"strict", "exit with status 4 for a risk too, not only for a broken filter"},
        {"json", "print the findings as one JSON object"}),
};

const command doctor_command = {
    .name = "doctor",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&doctor_options, &connection_options),
    .run = run_doctor,
    .summary = "check every shard, and the settings that could lose data",
    .description =
        "Checks every shard of a filter, and the settings of the server that could lose\n"
        "data, and says what to change. The exit status is 4 if the filter is broken.\n",
    .examples = "  seen doctor 'redis://host#crawl'\n"
                "  seen doctor --repair 'redis://host#crawl'\n",
};

/* ---- seen metrics ---- */

/* Returns whether the address names a whole server or folder, rather than one filter. */
static bool names_many_filters(const cli_filter *target) {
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
        if (names_many_filters(&target)) {
            metrics_add_all(&figures);
        } else {
            metrics_add_own(&figures);
        }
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
    .option_groups = GROUPS(&connection_options),
    .run = run_metrics,
    .summary = "print a filter's figures for Prometheus",
    .description = "Prints metrics in Prometheus's text format, for one filter or for all the\n"
                   "filters on a server or in a folder. It reads only their headers. The exit\n"
                   "status is 4 if anything could not be read.\n",
    .examples = "  seen metrics 'redis://host#crawl'\n"
                "  seen metrics redis://host > seen.prom\n",
};
