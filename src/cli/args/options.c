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
    {"bulk", 0, OPTIONS_BULK, &as_switch, AT(bulk), "on Redis, use large batches even into a pipe"},
    {"memory", 0, OPTIONS_LINES, &as_memory, AT(memory),
     "bound on memory for large batches (default 512MiB)"},
    {"save-dir", 0, OPTIONS_LINES, &as_folder, AT(save_dir),
     "where to save stranded lines (default .)"},
    {"stats", 0, OPTIONS_LINES, &as_switch, AT(stats), "end with a summary, even off a terminal"},
    {"quiet", 'q', OPTIONS_QUIET, &as_switch, AT(quiet),
     "no progress or notices; with check, no lines"},
    {"json", 0, OPTIONS_JSON, &as_switch, AT(json), "print JSON"},
    {"yes", 'y', OPTIONS_YES, &as_switch, AT(yes), "do not ask"},
    {"help", 'h', OPTIONS_GENERAL, &as_switch, AT(help), "show this help"},
    {"version", 'V', OPTIONS_GENERAL, &as_switch, AT(version), "show the version"},
};

const size_t option_count = sizeof option_table / sizeof *option_table;

_Static_assert(sizeof option_table / sizeof *option_table <= MAX_OPTIONS, "raise MAX_OPTIONS");

settings default_settings(void) {
    return (settings){.filter.size = sizeof(seen_options), .line_end = '\n', .memory = 512 * MIB};
}
