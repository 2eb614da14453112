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

static bool set_text(const char *text, void *target) {
    *(const char **)target = text;
    return *text != '\0';
}

static bool set_null(const char *text, void *line_end) {
    (void)text;
    *(char *)line_end = '\0';
    return true;
}

static bool set_field(const char *text, void *target) {
    return set_text(text, target) && text[strspn(text, "0")] != '\0';
}

static bool set_delimiter(const char *text, void *target) {
    if (strcmp(text, "\\t") == 0 || strcmp(text, "tab") == 0) {
        text = "\t";
    }
    *(char *)target = *text;
    return strlen(text) == 1 && strchr("\n\r\"", *text) == NULL;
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

static bool set_positive(const char *text, void *target) {
    return parse_count(text, target) && *(uint64_t *)target > 0;
}

static bool set_jobs(const char *text, void *target) {
    return set_positive(text, target) && *(uint64_t *)target <= 10000;
}

static bool set_period(const char *text, void *target) {
    return parse_duration(text, target) && *(uint64_t *)target > 0;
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
static const value_kind as_folder = {"DIR", set_text, "a folder"};
static const value_kind as_capacity = {
    "N", set_capacity, "a whole number from 1 to 10^12, such as 100M, 1e8 or 100_000_000"};
static const value_kind as_error_rate = {"P", set_error_rate,
                                         "a rate from 0.5 to 1e-9, such as 0.0001 or 0.01%"};
static const value_kind as_type = {"TYPE", set_type, "text or infohash"};
static const value_kind as_window = {"DURATION", set_window, "1s or more, such as 90m, 12h or 30d"};
static const value_kind as_size = {"SIZE", set_size, "a size, such as 500M or 2GiB"};
static const value_kind as_memory = {"SIZE", set_memory, "16MiB or more, such as 512M or 2GiB"};
static const value_kind as_file = {"FILE", set_text, "a file"};
static const value_kind as_count = {"N", set_count, "a whole number"};
static const value_kind as_duration = {"DURATION", set_duration, "a duration, such as 30s or 5m"};
static const value_kind as_timeout = {"DURATION", set_timeout, "1ms to 1d, such as 500ms or 30s"};
static const value_kind as_policy = {"POLICY", set_policy, "fail, seen or new"};
static const value_kind as_null = {NULL, set_null, NULL};
static const value_kind as_field = {"N|NAME", set_field, "a column's number, from 1, or its name"};
static const value_kind as_delimiter = {"C", set_delimiter, "one character, or \\t for a tab"};
static const value_kind as_address = {"ADDRESS", set_text, "a filter's path or URL"};
static const value_kind as_url = {"URL", set_text, "a URL"};
static const value_kind as_name = {"NAME", set_text, "a name"};
static const value_kind as_endpoint = {"HOST:PORT", set_text,
                                       "a host and port, such as 127.0.0.1:6390"};
static const value_kind as_positive = {"N", set_positive, "a whole number, 1 or more"};
static const value_kind as_jobs = {"N", set_jobs, "a whole number from 1 to 10,000"};
static const value_kind as_period = {"DURATION", set_period, "1ms or more, such as 30s or 5m"};

#define AT(field) offsetof(settings, field)

const option_spec option_table[] = {
    {"absent", 'v', OPTIONS_ABSENT, &as_switch, AT(absent), "print the lines not seen instead"},
    {"into", 0, OPTIONS_MERGE, &as_address, AT(into), "the filter that gains the items"},
    {"force", 0, OPTIONS_MERGE, &as_switch, AT(force), "merge even if that overfills a layer"},
    {"overwrite", 0, OPTIONS_COPY, &as_switch, AT(overwrite), "replace a filter that is at TO"},
    {"jobs", 'j', OPTIONS_RUN, &as_jobs, AT(jobs), "jobs to run at once (default 1)"},
    {"job-timeout", 0, OPTIONS_RUN, &as_period, AT(job_timeout_ms),
     "stop a job after this long, as failed"},
    {"owner", 0, OPTIONS_OWNER, &as_name, AT(owner),
     "who holds the leases; one name for each worker"},
    {"lease", 0, OPTIONS_LEASE, &as_period, AT(lease_ms), "how long a claim holds (default 5m)"},
    {"cooldown", 0, OPTIONS_COOLDOWN, &as_duration, AT(cooldown_ms),
     "keep a line from everyone this long before a retry"},
    {"listen", 0, OPTIONS_SERVE, &as_endpoint, AT(listen), "where to accept clients"},
    {"auth-file", 0, OPTIONS_SERVE, &as_file, AT(auth_file),
     "clients must give the password in this file"},
    {"allow-drop", 0, OPTIONS_SERVE, &as_switch, AT(allow_drop), "let clients delete filters"},
    {"no-create", 0, OPTIONS_SERVE, &as_switch, AT(no_create), "only BF.RESERVE creates a filter"},
    {"max-clients", 0, OPTIONS_SERVE, &as_positive, AT(max_clients), "the most clients at once"},
    {"max-request", 0, OPTIONS_SERVE, &as_size, AT(max_request), "the largest request to accept"},
    {"field", 0, OPTIONS_INPUT, &as_field, AT(field), "the key is this column of a CSV or TSV row"},
    {"delimiter", 0, OPTIONS_INPUT, &as_delimiter, AT(delimiter), "the character between columns"},
    {"null", '0', OPTIONS_INPUT, &as_null, AT(line_end), "lines end with NUL, in and out"},
    {"from", 0, OPTIONS_IMPORT, &as_url, AT(from), "read the items from this key in Redis"},
    {"fallback", 0, OPTIONS_FALLBACK, &as_address, AT(filter.fallback),
     "an older filter, whose items count as seen"},
    {"capacity", 0, OPTIONS_PARAMETERS, &as_capacity, AT(filter.capacity),
     "items to hold, such as 100M; without it, it grows"},
    {"error-rate", 0, OPTIONS_PARAMETERS, &as_error_rate, AT(filter.error_rate),
     "share of new items taken for seen (default 0.0001)"},
    {"type", 0, OPTIONS_PARAMETERS, &as_type, AT(filter.type),
     "text (default), or infohash: hex, base32 or magnet"},
    {"grow", 0, OPTIONS_PARAMETERS, &as_grow, AT(filter.flags), "add layers past the capacity"},
    {"window", 0, OPTIONS_PARAMETERS, &as_window, AT(filter.window_ms),
     "forget an item after this long, such as 30d"},
    {"max-size", 0, OPTIONS_PARAMETERS | OPTIONS_COPY, &as_size, AT(filter.max_size),
     "never grow past this size, such as 2GiB"},
    {"create", 0, OPTIONS_CREATE, &as_switch, AT(create), "create a missing filter in Redis too"},
    {"timeout", 0, OPTIONS_CONNECT, &as_timeout, AT(filter.timeout_ms),
     "longest wait for a server or a lock (default 10s)"},
    {"retry-for", 0, OPTIONS_CONNECT, &as_duration, AT(retry_for_ms),
     "wait out an outage for this long, such as 5m"},
    {"on-error", 0, OPTIONS_GUESS, &as_policy, AT(on_error),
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
    return (settings){.filter.size = sizeof(seen_options),
                      .line_end = '\n',
                      .memory = 512 * MIB,
                      .lease_ms = (uint64_t)5 * 60 * 1000,
                      .jobs = 1};
}
