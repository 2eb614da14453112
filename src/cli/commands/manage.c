/* create, list, fallback, clear and drop: the commands that manage filters and read no lines. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"

/* ---- seen create ---- */

/* Receives the findings of seen_doctor, and passes on only the risk that Redis evicts
 * the filter. */
static void warn_of_eviction(void *context, seen_severity severity, const char *topic,
                             const char *text) {
    (void)context;
    if (severity != SEEN_FINE && strcmp(topic, "eviction") == 0) {
        say("warning: %s", text);
    }
}

enum {
    COMPARED_ITEMS = 100000000 /* for a filter that grows, and so has no count of its own */
};

/* Says what a new Bloom filter in Redis would have gained from --mirrored. The sizes are left out
 * if either kind cannot be planned for that many items, as with a low --max-size. */
static void say_what_mirroring_gains(const cli_filter *target) {
    const seen_info *info = &target->info;
    bool has_count = (info->flags & SEEN_INFO_GROWS) == 0 || info->window_ms != 0;
    uint64_t items = has_count ? info->capacity : MAX(info->capacity, COMPARED_ITEMS);
    seen_options options = target->options;
    seen_info plain = {.size = sizeof plain};
    seen_info mirrored = {.size = sizeof mirrored};
    seen_status status = seen_plan_items(&options, items, &plain);
    options.flags |= SEEN_MIRRORED;
    message sizes = {{0}};
    if (status == SEEN_OK && seen_plan_items(&options, items, &mirrored) == SEEN_OK) {
        sizes = message_of(
            "; at %s, Redis would hold %s instead of %s, and each worker %s",
            format_counted(items, "item").text, format_size(stored_bytes(&mirrored)).text,
            format_size(stored_bytes(&plain)).text, format_size(mirrored.worker_bytes).text);
    }
    say("with --mirrored, repeats would need no round trip and items could be forgotten%s",
        sizes.text);
}

static exit_status run_create(const settings *given) {
    cli_filter target = cli_filter_at(given, given->operands[0], SEEN_CREATE);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE && given->filter.fallback != NULL) {
        /* The first write stores the fallback with the filter, even a write of no items. */
        seen_status status = UNSUSPENDED(seen_add(target.filter, NULL, 0, NULL));
        result = status == SEEN_OK ? EXIT_DONE : say_failure(status);
    }
    if (result == EXIT_DONE && (target.info.flags & SEEN_INFO_CREATED) == 0 && !given->quiet) {
        say("%s exists already: %s", redacted(target.address).text,
            describe_filter(&target.info).text);
    }
    if (result == EXIT_DONE && cli_filter_place_is(&target, SEEN_PLACE_REDIS)) {
        if ((target.info.flags & SEEN_INFO_CREATED) != 0 && !cli_filter_is_mirrored(&target) &&
            !cli_filter_place_is(&target, SEEN_PLACE_FOREIGN) && !given->quiet) {
            say_what_mirroring_gains(&target);
        }
        (void)seen_doctor(target.filter, false, warn_of_eviction, NULL);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group create_options = {
    .heading = "Options",
    .options =
        OPTIONS({"fallback", "count the items of this older filter as seen too, for every worker"},
                {"wait-replicas", "finish only once this many replicas of Redis have the filter"},
                {"quiet", "do not say that the filter was created, or that it exists"}),
};

const command create_command = {
    .name = "create",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&parameter_options, &create_options, &connection_options),
    .run = run_create,
    .summary = "create a filter",
    .description = "Creates a filter. If the filter exists and matches the parameters that you\n"
                   "give, the command succeeds too, so every worker may run it when it starts.\n",
    .examples = "  seen create crawl.seen\n"
                "  seen create 'redis://host#crawl' --capacity 100M --type infohash\n"
                "  seen create 'redis://host#crawl' --mirrored\n"
                "  seen create pages.seen --capacity 5M --window 30d --error-rate 0.1%\n",
};

/* ---- seen list ---- */

static void print_name(void *context, const char *name) {
    (void)context;
    puts(printable(name).text);
}

static exit_status run_list(const settings *given) {
    outage wait = {0};
    seen_status status = SEEN_OK;
    do {
        status = seen_list(given->operands[0], &given->filter, print_name, NULL);
    } while (outage_should_retry(&wait, given, status));
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

static const option_group list_options = {
    .heading = "Connection",
    .options = OPTIONS(
        {"timeout", "the longest wait for Redis to answer (default 10s)"},
        {"retry-for", "keep trying for this long if Redis is unavailable (default: fail at once)"},
        {"password-file", PASSWORD_HELP}),
};

const command list_command = {
    .name = "list",
    .operands = "URL",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&list_options),
    .run = run_list,
    .summary = "name the filters on a server",
    .description =
        "Prints the names of the filters on a Redis server or Cluster, in sorted order.\n",
    .examples = "  seen list redis://host\n"
                "  seen list unix:///run/redis/redis.sock\n",
};

/* ---- seen fallback ---- */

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
        result = given->remove ? remove_fallback(&target) : show_fallback(&target);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group fallback_options = {
    .heading = "Options",
    .options =
        OPTIONS({"remove", "remove the fallback from the filter, instead of printing its address"},
                {"quiet", "do not confirm the removal"}),
};

const command fallback_command = {
    .name = "fallback",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&fallback_options, &connection_options),
    .run = run_fallback,
    .summary = "show or remove the older filter whose items count as seen",
    .description =
        "Prints the address of the fallback that is stored with a filter. A fallback is\n"
        "an older filter whose items count as seen too. After --remove, the items that\n"
        "only the fallback knows are new again.\n",
    .examples = "  seen fallback 'redis://host#crawl'\n"
                "  seen fallback --remove crawl.seen\n",
};

/* ---- seen clear and seen drop ---- */

/* Asks the user on the terminal, unless --yes was given. `action` is "clear" or "drop". */
static bool may_forget_all(const settings *given, const char *action) {
    return given->yes ||
           user_confirms(message_of("%s %s", action, redacted(given->operands[0]).text).text,
                         "forget every item in it");
}

/* Says that the `change` was made, such as "cleared", or why it failed. */
static exit_status report_change(const settings *given, seen_status status, const char *change) {
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (!given->quiet && isatty(STDERR_FILENO)) {
        say("%s %s", change, redacted(given->operands[0]).text);
    }
    return EXIT_DONE;
}

static exit_status clear_filter(const cli_filter *target) {
    const settings *given = target->settings;
    if (!may_forget_all(given, "clear")) {
        return EXIT_USAGE;
    }
    exit_status result = report_change(given, UNSUSPENDED(seen_clear(target->filter)), "cleared");
    if (result != EXIT_DONE) {
        return result;
    }
    message fallback = cli_filter_stored_fallback(target);
    if (fallback.text[0] != '\0') {
        say("the items of its fallback %s still count as seen, until 'seen fallback --remove'",
            fallback.text);
    }
    return EXIT_DONE;
}

static exit_status run_clear(const settings *given) {
    cli_filter target = cli_filter_at(given, given->operands[0], 0);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = clear_filter(&target);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group clear_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"yes",
         "clear the filter without asking; this is required if standard input is not a terminal"},
        {"quiet", "do not say that the filter was cleared"}),
};

const command clear_command = {
    .name = "clear",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&clear_options, &connection_options),
    .run = run_clear,
    .summary = "forget every item, and keep the filter",
    .description = "Makes a filter forget every item, while running workers carry on. It asks you\n"
                   "first.\n",
    .examples = "  seen clear crawl.seen\n"
                "  seen clear --yes 'redis://host#crawl'\n",
};

/* It does not open the filter first, because a damaged filter must be deletable too. */
static exit_status run_drop(const settings *given) {
    if (!may_forget_all(given, "drop")) {
        return EXIT_USAGE;
    }
    outage wait = {0};
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(seen_drop(given->operands[0], &given->filter));
    } while (outage_should_retry(&wait, given, status));
    return report_change(given, status, "dropped");
}

static const option_group drop_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"yes",
         "delete the filter without asking; this is required if standard input is not a terminal"},
        {"quiet", "do not say that the filter was deleted"}),
};

const command drop_command = {
    .name = "drop",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&drop_options, &connection_options),
    .run = run_drop,
    .summary = "delete a filter",
    .description = "Deletes a filter, or what is left of a damaged filter, and nothing else. It\n"
                   "asks you first.\n",
    .examples = "  seen drop crawl.seen\n"
                "  seen drop --yes 'redis://host#crawl'\n",
};
