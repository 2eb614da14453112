/* serve: checks the store and the options, and hands over to src/serve. */
#include "serve.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "args/options.h"
#include "args/password.h"
#include "base/store.h"
#include "base/units.h"
#include "commands/commands.h"

#define DEFAULT_LISTEN "127.0.0.1:6390"

enum {
    DEFAULT_MAX_CLIENTS = 10000,
    DEFAULT_MAX_REQUEST = 32 * MIB
};

/* Prepares to open whatever filter is at `address`, only to look. */
static store store_to_look_at(const settings *given, const char *address) {
    store self = store_at(given, address, 0);
    self.options = (seen_options){.size = sizeof self.options,
                                  .flags = SEEN_READ_ONLY,
                                  .timeout_ms = given->filter.timeout_ms,
                                  .password = given->filter.password};
    return self;
}

/* A mistyped URL, a wrong password or a dead server should show now, not at the first request. */
static exit_status check_store(const settings *given, const char *address) {
    bool remote = address_is_remote(address);
    if (strcmp(address, ":memory:") == 0 || (remote && strchr(address, '#') != NULL)) {
        say("serve takes a folder, or a Redis URL with no #name: each key names a filter there");
        return EXIT_USAGE;
    }
    char *any_filter = NULL;
    if (asprintf(&any_filter, remote ? "%s#default" : "%s", address) < 0) {
        say("out of memory");
        return EXIT_FAILED;
    }
    store probe = store_to_look_at(given, any_filter);
    seen_status status = store_open(&probe);
    /* An ACL may allow only the names that clients will use. */
    bool refused = status == SEEN_ERR_DENIED && strstr(seen_last_error(), "NOPERM") == NULL;
    bool unusable = status == SEEN_ERR_ARGUMENT || status == SEEN_ERR_UNAVAILABLE || refused;
    exit_status result = unusable ? say_failure(status) : EXIT_DONE;
    store_close(&probe);
    free(any_filter);
    return result;
}

static exit_status check_parameters(const settings *given) {
    seen_info planned = {.size = sizeof planned};
    seen_status status = seen_plan(&given->filter, &planned);
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

static exit_status require_fallback(const settings *given) {
    outage wait = {0};
    seen_status status = SEEN_OK;
    do {
        status = announce_fallback(given);
    } while (outage_should_retry(&wait, given, status));
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

static exit_status find_folder(const settings *given, const char *folder, char path[PATH_MAX]) {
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
    return EXIT_DONE;
}

static exit_status serve_store(const settings *given, const char *clients_password) {
    const char *address = given->operands[0];
    char folder[PATH_MAX];
    exit_status result = check_parameters(given);
    result = result != EXIT_DONE ? result : check_store(given, address);
    result = result != EXIT_DONE ? result : require_fallback(given);
    if (result == EXIT_DONE && !address_is_remote(address)) {
        result = find_folder(given, address, folder);
        address = folder;
    }
    if (result != EXIT_DONE) {
        return result;
    }
    seen_status status = serve(&(serve_config){
        .store = address,
        .options = given->filter,
        .allow_drop = given->allow_drop,
        .no_create = given->no_create,
        .listen = given->listen != NULL ? given->listen : DEFAULT_LISTEN,
        .password = clients_password,
        .max_clients = given->max_clients != 0 ? given->max_clients : DEFAULT_MAX_CLIENTS,
        .max_request = given->max_request != 0 ? given->max_request : DEFAULT_MAX_REQUEST,
        .log = say,
        .quiet = given->quiet});
    if (status == SEEN_OK) {
        return EXIT_DONE;
    }
    return status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}

static exit_status run_serve(const settings *given) {
    password room;
    const char *clients_password = NULL;
    return load_password(given->auth_file, &room, &clients_password)
               ? serve_store(given, clients_password)
               : EXIT_FAILED;
}

const command serve_command = {
    .name = "serve",
    .operands = "FOLDER|URL",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_SERVE | OPTIONS_PARAMETERS | OPTIONS_FALLBACK | OPTIONS_CONNECT |
                     OPTIONS_REPLICAS | OPTIONS_QUIET,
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
                "  seen serve 'redis://host?layout=java'\n",
};
