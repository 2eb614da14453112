/* create, fallback, clear and drop: the life of a filter. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "args/options.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"

static void warn_of_eviction(void *context, seen_severity severity, const char *topic,
                             const char *text) {
    (void)context;
    if (severity != SEEN_FINE && strcmp(topic, "eviction") == 0) {
        say("warning: %s", text);
    }
}

static exit_status run_create(const settings *given) {
    cli_filter target = cli_filter_at(given, given->operands[0], SEEN_CREATE);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE && given->filter.fallback != NULL) {
        seen_status status = UNSUSPENDED(seen_add(target.filter, NULL, 0, NULL)); /* stores it */
        result = status == SEEN_OK ? EXIT_DONE : say_failure(status);
    }
    if (result == EXIT_DONE && (target.info.flags & SEEN_INFO_CREATED) == 0 && !given->quiet) {
        say("%s exists already: %s", redacted(target.address).text,
            describe_filter(&target.info).text);
    }
    if (result == EXIT_DONE && cli_filter_place_is(&target, SEEN_PLACE_REDIS)) {
        (void)seen_doctor(target.filter, false, warn_of_eviction, NULL);
    }
    cli_filter_close(&target);
    return result;
}

static exit_status show_fallback(const cli_filter *target) {
    char address[PATH_MAX];
    seen_status status =
        UNSUSPENDED(seen_get_fallback(target->filter, address, sizeof address, NULL));
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (address[0] == '\0') {
        say("%s has no fallback", redacted(target->address).text);
    } else {
        puts(printable(address).text);
    }
    return EXIT_DONE;
}

static exit_status remove_fallback(const cli_filter *target) {
    seen_status status = UNSUSPENDED(seen_remove_fallback(target->filter));
    if (status == SEEN_OK && !target->settings->quiet) {
        say("%s has no fallback now; a worker that is started with --fallback stores one again",
            redacted(target->address).text);
    }
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

static exit_status run_fallback(const settings *given) {
    cli_filter target =
        cli_filter_at(given, given->operands[0], given->remove ? 0 : SEEN_READ_ONLY);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = (given->remove ? remove_fallback : show_fallback)(&target);
    }
    cli_filter_close(&target);
    return result;
}

static bool confirmed(const settings *given, const char *action) {
    if (given->yes) {
        return true;
    }
    message address = redacted(given->operands[0]);
    if (!isatty(STDIN_FILENO)) {
        say("there is no terminal to ask on; add --yes to %s %s", action, address.text);
        return false;
    }
    (void)fprintf(stderr, "seen: %s %s, and forget every item in it? [y/N] ", action, address.text);
    char reply[16] = "";
    if (fgets(reply, sizeof reply, stdin) != NULL &&
        (strcasecmp(reply, "y\n") == 0 || strcasecmp(reply, "yes\n") == 0)) {
        return true;
    }
    say("nothing was changed");
    return false;
}

static exit_status report_change(const settings *given, seen_status status, const char *change) {
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (!given->quiet && isatty(STDERR_FILENO)) {
        say("%s %s", change, redacted(given->operands[0]).text);
    }
    return EXIT_DONE;
}

static exit_status run_clear(const settings *given) {
    cli_filter target = cli_filter_at(given, given->operands[0], 0);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = confirmed(given, "clear")
                     ? report_change(given, UNSUSPENDED(seen_clear(target.filter)), "cleared")
                     : EXIT_USAGE;
    }
    message fallback = result == EXIT_DONE ? cli_filter_stored_fallback(&target) : (message){{0}};
    if (fallback.text[0] != '\0') {
        say("the items of its fallback %s still count as seen, until 'seen fallback --remove'",
            fallback.text);
    }
    cli_filter_close(&target);
    return result;
}

static exit_status run_drop(const settings *given) {
    if (!confirmed(given, "drop")) {
        return EXIT_USAGE;
    }
    outage wait = {0};
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(seen_drop(given->operands[0], &given->filter));
    } while (outage_should_retry(&wait, given, status));
    return report_change(given, status, "dropped");
}

const command create_command = {
    .name = "create",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups =
        OPTIONS_PARAMETERS | OPTIONS_FALLBACK | OPTIONS_CONNECT | OPTIONS_REPLICAS | OPTIONS_QUIET,
    .run = run_create,
    .summary = "create a filter",
    .description = "Creates a filter. It succeeds where one exists that matches the options, so\n"
                   "every worker may run it.\n",
    .examples = "  seen create crawl.seen\n"
                "  seen create 'redis://host#crawl' --capacity 100M --type infohash\n"
                "  seen create pages.seen --capacity 5M --window 30d --error-rate 0.1%\n",
};

const command fallback_command = {
    .name = "fallback",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_REMOVE | OPTIONS_CONNECT | OPTIONS_QUIET,
    .run = run_fallback,
    .summary = "show or remove the older filter whose items count as seen",
    .description =
        "Prints the address of the fallback that is stored with a filter. After --remove,\n"
        "the items that only the fallback knows are new again.\n",
    .examples = "  seen fallback 'redis://host#crawl'\n"
                "  seen fallback --remove crawl.seen\n",
};

const command clear_command = {
    .name = "clear",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_CONNECT | OPTIONS_YES | OPTIONS_QUIET,
    .run = run_clear,
    .summary = "forget every item, and keep the filter",
    .description = "Forgets every item, while running workers carry on. Asks first.\n",
    .examples = "  seen clear crawl.seen\n"
                "  seen clear --yes 'redis://host#crawl'\n",
};

const command drop_command = {
    .name = "drop",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_CONNECT | OPTIONS_YES | OPTIONS_QUIET,
    .run = run_drop,
    .summary = "delete a filter",
    .description = "Deletes a filter, or what is left of one, and nothing else. Asks first.\n",
    .examples = "  seen drop crawl.seen\n"
                "  seen drop --yes 'redis://host#crawl'\n",
};
