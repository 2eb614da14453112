/* serve: checks the options and the store, and then starts the server in src/serve. It also gives
 * the server the parts of the command that the server needs: signal handling, and saving
 * to files. */
#include "serve.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "args/options.h"
#include "base/filter.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "journal/spill.h"
#include "pipeline/mirror.h"

#define DEFAULT_LISTEN "127.0.0.1:6390"

enum {
    DEFAULT_MAX_CLIENTS = 10000,
    DEFAULT_MAX_REQUEST = 32 * MIB,
    /* A request gets an error after this long, which is before its client gives up on the reply.
     * Jedis gives up after 2 s, go-redis after 3 s or more, and redis-py after 5 s. */
    MAX_WAIT_MS = 1500,
    CLUSTER_TIMEOUT_MS = 1000
};

/* ---- Checking the store before the server starts ---- */

/* Makes one attempt to reach the store and the fallback. A wrong password, a dead server or a
 * missing fallback should show now, and not at the first request. */
static seen_status reach_store(cli_filter *target) {
    seen_status status = seen_describe(target->place, SEEN_DETAIL_COUNTS, &target->place_info);
    if (status == SEEN_OK && target->fallback == NULL) {
        status = UNSUSPENDED(seen_open_fallback(target->place, NULL, 0, &target->fallback));
    }
    return status == SEEN_OK ? cli_filter_announce_fallback(target) : status;
}

/* Connects again, after the address or the options of `target` have changed. */
static exit_status reconnect(cli_filter *target) {
    cli_filter_close(target);
    seen_status status = cli_filter_connect(target);
    if (status == SEEN_OK) {
        status = seen_open_fallback(target->place, NULL, 0, &target->fallback);
    }
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

/* Creates the folder if it is missing, and connects to its real path, which it writes to `path`.
 * Otherwise a symbolic link that changed later would leave the filters in two folders. */
static exit_status prepare_folder(cli_filter *target, char path[PATH_MAX]) {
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
    target->address = path;
    return reconnect(target);
}

/* The server makes one call at a time on each filter, so a call that waits for a dead master of a
 * Cluster holds up the items of the live masters. Calls therefore time out before the clients do,
 * and later calls do not wait for that master again. */
static exit_status prepare_cluster(cli_filter *target) {
    target->options.flags |= SEEN_FAIL_FAST;
    if (target->options.timeout_ms == 0) {
        target->options.timeout_ms = CLUSTER_TIMEOUT_MS;
    }
    return reconnect(target);
}

static exit_status prepare_store(cli_filter *target, char folder[PATH_MAX]) {
    const settings *given = target->settings;
    /* Planning a filter checks the parameters, before any client asks to create a filter. */
    seen_status status = seen_plan(&given->filter, &target->info);
    if (status == SEEN_OK) {
        status = cli_filter_connect(target);
    }
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (cli_filter_place_is(target, SEEN_PLACE_MEMORY | SEEN_PLACE_NAMED)) {
        say("serve takes a folder, or a Redis URL with no #name: each key names a filter there");
        return EXIT_USAGE;
    }
    if ((given->filter.flags & SEEN_MIRRORED) != 0 &&
        cli_filter_place_is(target, SEEN_PLACE_FOREIGN)) {
        say("--mirrored needs an address with no layout: only seen's own filters can be mirrored");
        return EXIT_USAGE;
    }
    do {
        status = reach_store(target);
    } while (outage_should_retry(&target->outage, given, status));
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    cli_filter_warn_of_replicas(target);
    if (!cli_filter_place_is(target, SEEN_PLACE_REDIS)) {
        return prepare_folder(target, folder);
    }
    return target->place_info.masters > 1 ? prepare_cluster(target) : EXIT_DONE;
}

/* ---- The callbacks of the server, which serve.h describes ---- */

static void enter_call(bool owns_handles) {
    suspend_defer();
    fault_tolerate(owns_handles);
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
    spill_file file = spill_for(given, kind, meaning);
    spill_write(&file, text, size);
    spill_close(&file);
}

/* ---- seen serve ---- */

/* Runs the server until it is stopped. */
static exit_status serve_place(const cli_filter *target, const char *clients_password) {
    const settings *given = target->settings;
    bool listen_is_given = given->listen.endpoint != NULL || given->listen.socket != NULL;
    seen_status status = serve(&(serve_config){
        .place = target->place,
        .place_info = target->place_info,
        .options = given->filter,
        .allow_drop = given->allow_drop,
        .no_create = given->no_create,
        .listen = listen_is_given ? given->listen.endpoint : DEFAULT_LISTEN,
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
    if (!spill_check_save_dir(given)) {
        return EXIT_USAGE;
    }
    password buffer;
    const char *clients_password = NULL;
    if (!load_password(given->auth_file, &buffer, &clients_password)) {
        return EXIT_FAILED;
    }
    cli_filter target = cli_filter_at(given, given->operands[0], 0);
    char folder[PATH_MAX];
    exit_status result = prepare_store(&target, folder);
    /* The server opens the fallback by itself. This handle would keep the fallback's file on disk
     * for good, even after the file was replaced. */
    seen_close(target.fallback);
    target.fallback = NULL;
    if (result == EXIT_DONE) {
        result = serve_place(&target, clients_password);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group serve_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"listen", "accept clients at this address, or at this path of a Unix socket; give it "
                   "twice for both (default " DEFAULT_LISTEN ")"},
        {"auth-file",
         "make clients give the password in this file; this is required to listen beyond loopback"},
        {"metrics", "serve /metrics and /healthz over HTTP at this address"},
        {"max-clients", "the most clients at once (default 10,000)"},
        {"max-request", "the largest request to accept (default 32MiB)"},
        {"allow-drop", "let clients delete filters with DEL and FLUSHDB"},
        {"no-create", "let only BF.RESERVE create a filter, and not an add to a missing key"},
        {"fallback", "count the items of this older filter as seen too; for a folder, or a URL "
                     "with no #name, each key has the filter of its name"},
        {"promote",
         "record the items that are found in the --fallback in the filter of the key too"},
        {"save-dir", "where to save new items that no client was told of, and the mirror of a lost "
                     "filter (default: the working folder)"},
        {"quiet", "log only the listening address, warnings and errors"}),
};

static const option_group serve_connection_options = {
    .heading = "Connection to the store",
    .options =
        OPTIONS({"timeout", "the longest wait for Redis to answer, or for a file's lock; above "
                            "1.5s, it is also how long a client's request may wait"},
                {"retry-for", "at the start, keep trying for this long if the store is unavailable "
                              "(default: fail at once)"},
                {"wait-replicas", "answer an add only once this many replicas of Redis have it"},
                {"password-file", PASSWORD_HELP}),
};

const command serve_command = {
    .name = "serve",
    .operands = "FOLDER|URL",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&serve_options, &parameter_options, &serve_connection_options),
    .run = run_serve,
    .summary = "speak RedisBloom's BF.* commands, for any language",
    .description = "Lets any Redis client use the filters in a folder, or on a Redis server or\n"
                   "Cluster, with the BF.* commands of RedisBloom. The key K is the file\n"
                   "FOLDER/K.seen, or the filter URL#K. An add to a missing key creates its\n"
                   "filter, with the parameters that you give here.\n",
    .examples = "  seen serve filters/\n"
                "  seen serve redis://host --listen 0.0.0.0:6390 --auth-file password.txt\n"
                "  seen serve redis://host --listen /run/seen/seen.sock --metrics 9390\n"
                "  seen serve 'redis://host?layout=java'\n"
                "  seen serve redis://host --fallback 'redis://host?layout=redisbloom' --promote\n",
};
