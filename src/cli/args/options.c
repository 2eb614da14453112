#include "args/options.h"
#include "base/message.h"

#include <string.h>

static bool set_true(const char *text, void *target) {
    (void)text;
    *(bool *)target = true;
    return true;
}

static bool set_mirrored(const char *text, void *target) {
    (void)text;
    *(uint32_t *)target |= SEEN_MIRRORED;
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

/* unix:PATH, unix://PATH, or any path with a slash. */
static bool set_listen(const char *text, void *target) {
    listen_addresses *places = target;
    if (strncmp(text, "unix:", 5) == 0) {
        return set_text(text + (strncmp(text, "unix://", 7) == 0 ? 7 : 5), &places->socket);
    }
    return set_text(text, strchr(text, '/') != NULL ? &places->socket : &places->endpoint);
}

static bool set_promote(const char *text, void *flags) {
    (void)text;
    *(uint32_t *)flags |= SEEN_PROMOTE;
    return true;
}

static bool set_null(const char *text, void *line_end) {
    (void)text;
    *(char *)line_end = '\0';
    return true;
}

static bool set_field(const char *text, void *target) {
    field_list *fields = target;
    return fields->count < MAX_FIELDS && set_text(text, &fields->names[fields->count++]) &&
           text[strspn(text, "0")] != '\0';
}

static bool set_quote(const char *text, void *target) {
    static const char *const names[] = {
        [QUOTE_DOUBLE] = "double", [QUOTE_BACKSLASH] = "backslash", [QUOTE_NONE] = "none"};
    for (quote_style style = QUOTE_DOUBLE; style <= QUOTE_NONE; style++) {
        if (strcmp(text, names[style]) == 0) {
            *(quote_style *)target = style;
            return true;
        }
    }
    return false;
}

static bool set_delimiter(const char *text, void *target) {
    if (strcmp(text, "\\t") == 0 || strcmp(text, "tab") == 0) {
        text = "\t";
    }
    *(char *)target = *text;
    return strlen(text) == 1 && strchr("\n\r\"", *text) == NULL;
}

/* The library knows the limits, and its last error then names the one that was passed. */
static bool is_allowed(seen_options parameter) {
    parameter.size = sizeof parameter;
    return seen_plan(&parameter, &(seen_info){.size = sizeof(seen_info)}) == SEEN_OK;
}

static bool set_capacity(const char *text, void *target) {
    uint64_t *capacity = target;
    return parse_count(text, capacity) && *capacity > 0 &&
           is_allowed((seen_options){.capacity = *capacity});
}

static bool set_error_rate(const char *text, void *target) {
    double *rate = target;
    return parse_rate(text, rate) && *rate > 0 && is_allowed((seen_options){.error_rate = *rate});
}

static bool set_window(const char *text, void *target) {
    uint64_t *ms = target;
    return parse_duration(text, ms) && *ms > 0 && is_allowed((seen_options){.window_ms = *ms});
}

static bool set_type(const char *text, void *target) {
    bool infohash = strcmp(text, "infohash") == 0;
    *(uint32_t *)target = infohash ? SEEN_TYPE_INFOHASH : SEEN_TYPE_TEXT;
    return infohash || strcmp(text, "text") == 0;
}

static bool set_size(const char *text, void *target) {
    return parse_size(text, target) && *(uint64_t *)target > 0;
}

static bool set_memory(const char *text, void *target) {
    return parse_size(text, target) && *(uint64_t *)target >= 16 * MIB;
}

static bool set_replicas(const char *text, void *target) {
    *(uint64_t *)target = SEEN_ALL_REPLICAS;
    return strcmp(text, "all") == 0 || parse_count(text, target);
}

static bool set_positive(const char *text, void *target) {
    return parse_count(text, target) && *(uint64_t *)target > 0;
}

static bool set_jobs(const char *text, void *target) {
    return set_positive(text, target) && *(uint64_t *)target <= MAX_JOBS;
}

static bool set_attempts(const char *text, void *target) {
    return set_positive(text, target) && *(uint64_t *)target <= SEEN_MAX_ATTEMPTS;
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
static const value_kind as_mirrored = {NULL, set_mirrored, NULL};
static const value_kind as_folder = {"DIR", set_text, "a folder"};
static const value_kind as_capacity = {
    "N", set_capacity, "a whole number, 1 or more, such as 100M, 1e8 or 100_000_000"};
static const value_kind as_error_rate = {"P", set_error_rate,
                                         "a rate above 0, such as 0.0001 or 0.01%"};
static const value_kind as_type = {"TYPE", set_type, "text or infohash"};
static const value_kind as_window = {"DURATION", set_window, "a duration, such as 90m, 12h or 30d"};
static const value_kind as_size = {"SIZE", set_size, "a size, such as 500M or 2GiB"};
static const value_kind as_memory = {"SIZE", set_memory, "16MiB or more, such as 512M or 2GiB"};
static const value_kind as_file = {"FILE", set_text, "a file"};
static const value_kind as_replicas = {"N|all", set_replicas, "a whole number, or all"};
static const value_kind as_duration = {"DURATION", set_duration, "a duration, such as 30s or 5m"};
static const value_kind as_timeout = {"DURATION", set_timeout, "1ms to 1d, such as 500ms or 30s"};
static const value_kind as_policy = {"POLICY", set_policy, "fail, seen or new"};
static const value_kind as_null = {NULL, set_null, NULL};
static const value_kind as_field = {"N|NAME", set_field,
                                    "a column's number, from 1, or a name; 16 fields at most"};
static const value_kind as_quote = {"STYLE", set_quote, "double, backslash or none"};
static const value_kind as_delimiter = {"C", set_delimiter, "one character, or \\t for a tab"};
static const value_kind as_address = {"ADDRESS", set_text, "a filter's path or URL"};
static const value_kind as_promote = {NULL, set_promote, NULL};
static const value_kind as_url = {"URL", set_text, "a URL"};
static const value_kind as_name = {"NAME", set_text, "a name"};
static const value_kind as_listen = {"HOST:PORT", set_listen,
                                     "a host and port, such as 127.0.0.1:6390, or a socket's path"};
static const value_kind as_endpoint = {"HOST:PORT", set_text,
                                       "a host and port, or a port on loopback"};
static const value_kind as_positive = {"N", set_positive, "a whole number, 1 or more"};
static const value_kind as_jobs = {"N", set_jobs, "a whole number from 1 to 10,000"};
static const value_kind as_attempts = {"N", set_attempts, "a whole number from 1 to 10,000"};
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
    {"split", 0, OPTIONS_RUN, &as_switch, AT(split),
     "a lone {} becomes the row's cells, one by one"},
    {"queue", 0, OPTIONS_RUN, &as_switch, AT(queue), "take the lines that 'seen offer' has queued"},
    {"attempts", 0, OPTIONS_WITH_QUEUE, &as_attempts, AT(attempts),
     "give a queued line up after so many (default 5)"},
    {"backoff", 0, OPTIONS_WITH_QUEUE, &as_period, AT(backoff_ms),
     "wait before a retry, which doubles (default 1m)"},
    {"drain", 0, OPTIONS_WITH_QUEUE, &as_switch, AT(drain), "exit once the queue is empty"},
    {"max-waiting", 0, OPTIONS_OFFER, &as_positive, AT(max_waiting),
     "entries that the queue may hold (default 1M)"},
    {"given-up", 0, OPTIONS_GIVEN_UP, &as_switch, AT(given_up),
     "print the last 10,000 lines that were given up"},
    {"owner", 0, OPTIONS_OWNER, &as_name, AT(owner),
     "who holds the leases; one name for each worker"},
    {"lease", 0, OPTIONS_LEASE, &as_period, AT(lease_ms), "how long a claim holds (default 5m)"},
    {"cooldown", 0, OPTIONS_COOLDOWN | OPTIONS_WITHOUT_QUEUE, &as_duration, AT(cooldown_ms),
     "keep a line from everyone this long before a retry"},
    {"listen", 0, OPTIONS_SERVE, &as_listen, AT(listen),
     "where to accept clients; or a Unix socket's path"},
    {"metrics", 0, OPTIONS_SERVE, &as_endpoint, AT(metrics),
     "serve /metrics and /healthz here, over HTTP"},
    {"auth-file", 0, OPTIONS_SERVE, &as_file, AT(auth_file),
     "clients must give the password in this file"},
    {"allow-drop", 0, OPTIONS_SERVE, &as_switch, AT(allow_drop),
     "let clients delete filters: DEL and FLUSHDB"},
    {"no-create", 0, OPTIONS_SERVE, &as_switch, AT(no_create), "only BF.RESERVE creates a filter"},
    {"max-clients", 0, OPTIONS_SERVE, &as_positive, AT(max_clients), "the most clients at once"},
    {"max-request", 0, OPTIONS_SERVE, &as_size, AT(max_request), "the largest request to accept"},
    {"field", 0, OPTIONS_INPUT | OPTIONS_WITHOUT_QUEUE, &as_field, AT(fields),
     "the key is this column or member; repeat for more"},
    {"delimiter", 0, OPTIONS_INPUT, &as_delimiter, AT(delimiter), "the character between columns"},
    {"quote", 0, OPTIONS_INPUT, &as_quote, AT(quote),
     "in columns: double (default), backslash or none"},
    {"trim", 0, OPTIONS_INPUT | OPTIONS_WITHOUT_QUEUE, &as_switch, AT(trim),
     "blanks around a key do not count"},
    {"null", '0', OPTIONS_INPUT | OPTIONS_GIVEN_UP, &as_null, AT(line_end),
     "lines end with NUL, in and out"},
    {"from", 0, OPTIONS_IMPORT, &as_url, AT(from), "read the items from this key in Redis"},
    {"fallback", 0, OPTIONS_FALLBACK, &as_address, AT(filter.fallback),
     "an older filter, whose items count as seen; stored"},
    {"promote", 0, OPTIONS_PROMOTE, &as_promote, AT(filter.flags),
     "record items found in the fallback here too"},
    {"remove", 0, OPTIONS_REMOVE, &as_switch, AT(remove),
     "stop counting the fallback's items as seen"},
    {"items", 0, OPTIONS_PLAN, &as_positive, AT(items), "show it after so many items, such as 25M"},
    {"capacity", 0, OPTIONS_PARAMETERS, &as_capacity, AT(filter.capacity),
     "items to expect, such as 100M; past that it grows"},
    {"error-rate", 0, OPTIONS_PARAMETERS, &as_error_rate, AT(filter.error_rate),
     "share of new items taken for seen (default 0.0001)"},
    {"type", 0, OPTIONS_PARAMETERS, &as_type, AT(filter.type),
     "text (default), or infohash: hex, base32 or magnet"},
    {"grow", 0, OPTIONS_PARAMETERS, &as_grow, AT(filter.flags),
     "expect to grow far past the capacity"},
    {"window", 0, OPTIONS_PARAMETERS, &as_window, AT(filter.window_ms),
     "forget an item after this long, such as 30d"},
    {"max-size", 0, OPTIONS_PARAMETERS | OPTIONS_COPY, &as_size, AT(filter.max_size),
     "never grow past this size, such as 2GiB"},
    {"mirrored", 0, OPTIONS_PARAMETERS | OPTIONS_COPY, &as_mirrored, AT(filter.flags),
     "in Redis: each worker keeps the bits, for speed"},
    {"create", 0, OPTIONS_CREATE, &as_switch, AT(create), "create a missing filter in Redis too"},
    {"timeout", 0, OPTIONS_CONNECT, &as_timeout, AT(filter.timeout_ms),
     "longest wait for a server or a lock (default 10s)"},
    {"retry-for", 0, OPTIONS_CONNECT, &as_duration, AT(retry_for_ms),
     "wait out an outage this long (workers: default 2m)"},
    {"on-error", 0, OPTIONS_GUESS | OPTIONS_WITHOUT_QUEUE, &as_policy, AT(on_error),
     "in an outage: fail (default), or guess seen or new"},
    {"wait-replicas", 0, OPTIONS_REPLICAS, &as_replicas, AT(filter.wait_replicas),
     "an add counts only once N replicas, or all, have it"},
    {"password-file", 0, OPTIONS_CONNECT, &as_file, AT(password_file),
     "read Redis's password here, or set $SEEN_PASSWORD"},
    {"bulk", 0, OPTIONS_BULK, &as_switch, AT(bulk), "on Redis, use large batches even into a pipe"},
    {"memory", 0, OPTIONS_LINES | OPTIONS_WITHOUT_QUEUE, &as_memory, AT(memory),
     "bound on memory for large batches (default 512MiB)"},
    {"save-dir", 0, OPTIONS_LINES | OPTIONS_SERVE, &as_folder, AT(save_dir),
     "where to save stranded lines or mirrors (default .)"},
    {"stats", 0, OPTIONS_LINES, &as_switch, AT(stats), "end with a summary, even off a terminal"},
    {"quiet", 'q', OPTIONS_QUIET, &as_switch, AT(quiet),
     "no progress or notices; with check, no lines"},
    {"json", 0, OPTIONS_JSON | OPTIONS_INPUT | OPTIONS_WITHOUT_QUEUE, &as_switch, AT(json),
     "print JSON; with --field, read JSON Lines"},
    {"repair", 0, OPTIONS_DOCTOR, &as_switch, AT(repair), "put back lost shards as empty ones"},
    {"strict", 0, OPTIONS_DOCTOR, &as_switch, AT(strict), "fail on a risk too"},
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
                      .attempts = 5,
                      .jobs = 1};
}
