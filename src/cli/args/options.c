#include "args/options.h"

#include <string.h>

#include "base/units.h"

static bool set_true(const char *text, void *target) {
    (void)text;
    *(bool *)target = true;
    return true;
}

static bool set_grow(const char *text, void *flags) {
    (void)text;
    *(uint32_t *)flags |= SEEN_GROW;
    return true;
}

static bool set_path(const char *text, void *target) {
    *(const char **)target = text;
    return *text != '\0';
}

static bool set_capacity(const char *text, void *target) {
    uint64_t *capacity = target;
    return parse_count(text, capacity) && *capacity >= 1 && *capacity <= 1000000000000;
}

static bool set_error_rate(const char *text, void *target) {
    double *rate = target;
    return parse_rate(text, rate) && *rate >= 1e-9 && *rate <= 0.5;
}

static bool set_type(const char *text, void *target) {
    bool infohash = strcmp(text, "infohash") == 0;
    *(uint32_t *)target = infohash ? SEEN_TYPE_INFOHASH : SEEN_TYPE_TEXT;
    return infohash || strcmp(text, "text") == 0;
}

static bool set_window(const char *text, void *target) {
    return parse_duration(text, target) && *(uint64_t *)target >= 1000;
}

static bool set_size(const char *text, void *target) {
    return parse_size(text, target) && *(uint64_t *)target > 0;
}

static bool set_memory(const char *text, void *target) {
    return parse_size(text, target) && *(uint64_t *)target >= 16 * MIB;
}

static bool set_count(const char *text, void *target) {
    return parse_count(text, target);
}

static bool set_duration(const char *text, void *target) {
    return parse_duration(text, target);
}

static bool set_timeout(const char *text, void *target) {
    uint64_t ms = 0;
    bool valid = parse_duration(text, &ms) && ms >= 1 && ms <= (uint64_t)24 * 3600 * 1000;
    *(uint32_t *)target = (uint32_t)ms;
    return valid;
}

static bool set_policy(const char *text, void *target) {
    seen_answer *guess = target;
    *guess = SEEN_SKIPPED;
    if (strcmp(text, "seen") == 0) {
        *guess = SEEN_OLD;
    } else if (strcmp(text, "new") == 0) {
        *guess = SEEN_NEW;
    }
    return *guess != SEEN_SKIPPED || strcmp(text, "fail") == 0;
}

static const value_kind as_switch = {NULL, set_true, NULL};
static const value_kind as_grow = {NULL, set_grow, NULL};
static const value_kind as_folder = {"DIR", set_path, "a folder"};
static const value_kind as_capacity = {
    "N", set_capacity, "a whole number from 1 to 10^12, such as 100M, 1e8 or 100_000_000"};
static const value_kind as_error_rate = {"P", set_error_rate,
                                         "a rate from 0.5 to 1e-9, such as 0.0001 or 0.01%"};
static const value_kind as_type = {"TYPE", set_type, "text or infohash"};
static const value_kind as_window = {"DURATION", set_window, "1s or more, such as 90m, 12h or 30d"};
static const value_kind as_size = {"SIZE", set_size, "a size, such as 500M or 2GiB"};
static const value_kind as_memory = {"SIZE", set_memory, "16MiB or more, such as 512M or 2GiB"};
static const value_kind as_file = {"FILE", set_path, "a file"};
static const value_kind as_count = {"N", set_count, "a whole number"};
static const value_kind as_duration = {"DURATION", set_duration, "a duration, such as 30s or 5m"};
static const value_kind as_timeout = {"DURATION", set_timeout, "1ms to 1d, such as 500ms or 30s"};
static const value_kind as_policy = {"POLICY", set_policy, "fail, seen or new"};

#define AT(field) offsetof(settings, field)

const option_spec option_table[] = {
    {"absent", 'v', OPTIONS_ABSENT, &as_switch, AT(absent), "print the lines not seen instead"},
    {"capacity", 0, OPTIONS_PARAMETERS, &as_capacity, AT(filter.capacity),
     "items to hold, such as 100M; without it, it grows"},
    {"error-rate", 0, OPTIONS_PARAMETERS, &as_error_rate, AT(filter.error_rate),
     "share of new items taken for seen (default 0.0001)"},
    {"type", 0, OPTIONS_PARAMETERS, &as_type, AT(filter.type),
     "text (default), or infohash: hex, base32 or magnet"},
    {"grow", 0, OPTIONS_PARAMETERS, &as_grow, AT(filter.flags), "add layers past the capacity"},
    {"window", 0, OPTIONS_PARAMETERS, &as_window, AT(filter.window_ms),
     "forget an item after this long, such as 30d"},
    {"max-size", 0, OPTIONS_PARAMETERS, &as_size, AT(filter.max_size),
     "never grow past this size, such as 2GiB"},
    {"create", 0, OPTIONS_CREATE, &as_switch, AT(create), "create a missing filter in Redis too"},
    {"timeout", 0, OPTIONS_CONNECT, &as_timeout, AT(filter.timeout_ms),
     "longest wait for a server or a lock (default 10s)"},
    {"retry-for", 0, OPTIONS_CONNECT, &as_duration, AT(retry_for_ms),
     "wait out an outage for this long, such as 5m"},
    {"on-error", 0, OPTIONS_LINES, &as_policy, AT(on_error),
     "in an outage: fail (default), or guess seen or new"},
    {"wait-replicas", 0, OPTIONS_REPLICAS, &as_count, AT(filter.wait_replicas),
     "an add counts only once N replicas have it"},
    {"password-file", 0, OPTIONS_CONNECT, &as_file, AT(password_file),
     "read Redis's password here, or set $SEEN_PASSWORD"},
    {"bulk", 0, OPTIONS_BULK, &as_switch, AT(bulk), "on Redis, use large batches even into a pipe"},
    {"memory", 0, OPTIONS_LINES, &as_memory, AT(memory),
     "bound on memory for large batches (default 512MiB)"},
    {"save-dir", 0, OPTIONS_LINES, &as_folder, AT(save_dir),
     "where to save stranded lines (default .)"},
    {"stats", 0, OPTIONS_LINES, &as_switch, AT(stats), "end with a summary, even off a terminal"},
    {"quiet", 'q', OPTIONS_QUIET, &as_switch, AT(quiet),
     "no progress or notices; with check, no lines"},
    {"json", 0, OPTIONS_JSON, &as_switch, AT(json), "print JSON"},
    {"repair", 0, OPTIONS_REPAIR, &as_switch, AT(repair), "put back lost shards as empty ones"},
    {"yes", 'y', OPTIONS_YES, &as_switch, AT(yes), "do not ask"},
    {"help", 'h', OPTIONS_GENERAL, &as_switch, AT(help), "show this help"},
    {"version", 'V', OPTIONS_GENERAL, &as_switch, AT(version), "show the version"},
};

const size_t option_count = sizeof option_table / sizeof *option_table;

_Static_assert(sizeof option_table / sizeof *option_table <= MAX_OPTIONS, "raise MAX_OPTIONS");

settings default_settings(void) {
    return (settings){.filter.size = sizeof(seen_options), .line_end = '\n', .memory = 512 * MIB};
}
