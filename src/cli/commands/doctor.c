/* doctor: the library's findings, for people and as JSON. */
#include <stdio.h>

#include "args/options.h"
#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"

static const char *const severity_names[] = {"fine", "risk", "broken"};

typedef struct report {
    json *out; /* NULL for text */
    seen_severity worst;
} report;

static void print_finding(void *context, seen_severity severity, const char *topic,
                          const char *text) {
    report *self = context;
    self->worst = severity > self->worst ? severity : self->worst;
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

/* A filter that cannot be opened or examined is a finding too, so that --json always gives JSON. */
static void examine(const cli_filter *patient, seen_status status, report *findings) {
    if (status == SEEN_OK) {
        status = UNSUSPENDED(
            seen_doctor(patient->filter, patient->settings->repair, print_finding, findings));
    }
    if (status != SEEN_OK) {
        print_finding(findings, SEEN_BROKEN, "filter", seen_last_error());
    }
}

static exit_status run_doctor(const settings *given) {
    cli_filter patient =
        cli_filter_at(given, given->operands[0], given->repair ? 0 : SEEN_READ_ONLY);
    seen_status status = cli_filter_open(&patient);
    if (status == SEEN_ERR_ARGUMENT) {
        return say_failure(status);
    }
    json out = {0};
    report findings = {.out = given->json ? &out : NULL};
    if (given->json) {
        json_open(&out, NULL, '{');
        json_string(&out, "address", redacted(patient.address).text);
        json_open(&out, "findings", '[');
    }
    examine(&patient, status, &findings);
    if (given->json) {
        json_close(&out, ']');
        json_string(&out, "status", severity_names[findings.worst]);
        json_close(&out, '}');
    }
    cli_filter_close(&patient);
    return findings.worst >= (given->strict ? SEEN_RISK : SEEN_BROKEN) ? EXIT_FAILED : EXIT_DONE;
}

const command doctor_command = {
    .name = "doctor",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_CONNECT | OPTIONS_JSON | OPTIONS_DOCTOR,
    .run = run_doctor,
    .summary = "check every shard, and the settings that could lose data",
    .description = "Checks every shard, and the server settings that could lose data, and says\n"
                   "what to change. The status is 4 if the filter is broken, or with --strict if\n"
                   "there is a risk.\n",
    .examples = "  seen doctor 'redis://host#crawl'\n"
                "  seen doctor --repair 'redis://host#crawl'\n",
};
