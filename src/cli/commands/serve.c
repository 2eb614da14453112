/* serve: checks the store and the options, and hands over to src/serve. */
#include "serve.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "args/options.h"
#include "args/password.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "pipeline/mirror.h"
#include "pipeline/rescue.h"

#define DEFAULT_LISTEN "127.0.0.1:6390"

enum {
    DEFAULT_MAX_CLIENTS = 10000,
    DEFAULT_MAX_REQUEST = 32 * MIB,
    /* Jedis gives up on a reply after 2 s, go-redis after 3 s or more, and redis-py after 5 s. */
    MAX_WAIT_MS = 1500,
    CLUSTER_TIMEOUT_MS = 1000
};

/* A wrong password, a dead server or a missing fallback should show now, not at the first request.
 */
static seen_status reach(cli_filter *target) {
    seen_status status = seen_describe(target->place, SEEN_DETAIL_COUNTS, &target->place_info);
    if (status == SEEN_OK && target->fallback == NULL) {
        status = UNSUSPENDED(seen_open_fallback(target->place, NULL, 0, &target->fallback));
    }
    return status == SEEN_OK ? cli_filter_announce_fallback(target) : status;
}

/* Moves to the folder's real `path`, so that a link changed later cannot split the filters. */
static exit_status enter_folder(cli_filter *target, char path[PATH_MAX]) {
    const settings *given = target->settings;
    const char *folder = target->address;
    if (!given->no_create && mkdir(folder, 0777) == 0 && !given->quiet) {
        say("created the folder %s", folder);
    }
    struct stat kind;
    if (realpath(folder, path) == NULL || stat(path, &kind) != 0) {
        say("cannot use the folder %s: %s", folder, strerror(errno));
        return EXIT_FAILED;
    }
    if (!S_ISDIR(kind.st_mode)) {
        say("%s is not a folder: serve keeps the key K in FOLDER/K.seen", folder);
        return EXIT_USAGE;
    }
    cli_filter_close(target);
    target->address = path;
    seen_status status = cli_filter_connect(target);
    status =
        status == SEEN_OK ? seen_open_fallback(target->place, NULL, 0, &target->fallback) : status;
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

/* A filter runs one call at a time, so a call that waits for a dead master holds up the items of
 * the live ones. It therefore gives up before the clients' time is over, and later calls do not
 * wait. */
static exit_status reconnect_to_cluster(cli_filter *target) {
    cli_filter_close(target);
    target->options.flags |= SEEN_FAIL_FAST;
    if (target->options.timeout_ms == 0) {
        target->options.timeout_ms = CLUSTER_TIMEOUT_MS;
    }
    seen_status status = cli_filter_connect(target);
    status =
        status == SEEN_OK ? seen_open_fallback(target->place, NULL, 0, &target->fallback) : status;
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

static exit_status prepare(cli_filter *target, char folder[PATH_MAX]) {
    const settings *given = target->settings;
    seen_status status = seen_plan(&given->filter, &target->info);
    status = status == SEEN_OK ? cli_filter_connect(target) : status;
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (cli_filter_place_is(target, SEEN_PLACE_MEMORY | SEEN_PLACE_NAMED)) {
        say("serve takes a folder, or a Redis URL with no #name: each key names a filter there");
        return EXIT_USAGE;
    }
    if ((given->filter.flags & SEEN_MIRRORED) != 0 &&
        (!cli_filter_place_is(target, SEEN_PLACE_REDIS) ||
         cli_filter_place_is(target, SEEN_PLACE_FOREIGN))) {
        say("--mirrored needs a Redis URL with no layout: only seen's own filters in Redis can be "
            "mirrored");
        return EXIT_USAGE;
    }
    do {
        status = reach(target);
    } while (outage_should_retry(&target->outage, given, status));
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    cli_filter_warn_of_replicas(target);
    if (!cli_filter_place_is(target, SEEN_PLACE_REDIS)) {
        return enter_folder(target, folder);
    }
    return target->place_info.masters > 1 ? reconnect_to_cluster(target) : EXIT_DONE;
}

static void enter_call(bool alone) {
    suspend_defer();
    fault_tolerate(alone);
}

static bool leave_call(void) {
    suspend_allow();
    return !fault_happened();
}

static void save_mirror(const void *given, seen_filter *filter, const char *key) {
    mirror_save_lost(given, filter, message_of("the mirror of %s", key).text);
}

static void save_lines(const void *given, const char *kind, const char *meaning, const char *text,
                       size_t size) {
    rescue file = rescue_for(given, kind, meaning);
    rescue_save(&file, text, size);
    rescue_close(&file);
}

static exit_status serve_place(const cli_filter *target, const char *clients_password) {
    const settings *given = target->settings;
    seen_status status = serve(&(serve_config){
        .place = target->place,
        .place_info = target->place_info,
        .options = given->filter,
        .allow_drop = given->allow_drop,
        .no_create = given->no_create,
        .listen = given->listen.endpoint != NULL || given->listen.socket != NULL
                      ? given->listen.endpoint
                      : DEFAULT_LISTEN,
        .socket = given->listen.socket,
        .metrics = given->metrics,
        .address = target->address,
        .password = clients_password,
        .max_clients = given->max_clients != 0 ? given->max_clients : DEFAULT_MAX_CLIENTS,
        .max_request = given->max_request != 0 ? given->max_request : DEFAULT_MAX_REQUEST,
        .max_wait_ms = MAX(MAX_WAIT_MS, given->filter.timeout_ms),
        .enter_call = enter_call,
        .leave_call = leave_call,
        .save_mirror = save_mirror,
        .save_lines = save_lines,
        .context = given,
        .log = say,
        .quiet = given->quiet});
    if (status == SEEN_OK) {
        return EXIT_DONE;
    }
    return status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}

static exit_status run_serve(const settings *given) {
    if (!rescue_can_save(given)) {
        return EXIT_USAGE;
    }
    password room;
    const char *clients_password = NULL;
    if (!load_password(given->auth_file, &room, &clients_password)) {
        return EXIT_FAILED;
    }
    cli_filter target = cli_filter_at(given, given->operands[0], 0);
    char folder[PATH_MAX];
    exit_status result = prepare(&target, folder);
    seen_close(target.fallback); /* or it would hold a replaced one's file for good */
    target.fallback = NULL;
    result = result == EXIT_DONE ? serve_place(&target, clients_password) : result;
    cli_filter_close(&target);
    return result;
}

const command serve_command = {
    .name = "serve",
    .operands = "FOLDER|URL",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_SERVE | OPTIONS_PARAMETERS | OPTIONS_FALLBACK | OPTIONS_CONNECT |
                     OPTIONS_REPLICAS | OPTIONS_QUIET | OPTIONS_PROMOTE,
    .run = run_serve,
    .summary = "speak RedisBloom's BF.* commands, for any language",
    .description =
        "Lets any Redis client use the filters in a folder, or on a Redis server or\n"
        "Cluster. The key K is the file FOLDER/K.seen, or the filter URL#K. An add to a\n"
        "missing key creates it, with the parameters given here.\n"
        "\n"
        "It listens on " DEFAULT_LISTEN " by default, and beyond loopback only with\n"
        "--auth-file. It takes 10,000 clients and requests of 32 MiB by default.\n",
    .examples = "  seen serve filters/\n"
                "  seen serve redis://host --listen 0.0.0.0:6390 --auth-file password.txt\n"
                "  seen serve redis://host --listen /run/seen/seen.sock --metrics 9390\n"
                "  seen serve 'redis://host?layout=java'\n"
                "  seen serve redis://host --fallback 'redis://host?layout=redisbloom' --promote\n",
};
