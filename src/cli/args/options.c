/* The table of options, and the code that turns the text of each option's value into a field of
 * `settings`. */
#include "args/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/filter.h"
#include "base/message.h"

/* ---- The kinds of value. Each function here is the `parse` of a value_kind. ---- */

static bool set_true(const char *text, void *target) {
    (void)text;
    *(bool *)target = true;
    return true;
}

static bool set_mirrored(const char *text, void *flags) {
    (void)text;
    *(uint32_t *)flags |= SEEN_MIRRORED;
    return true;
}

static bool set_grow(const char *text, void *flags) {
    (void)text;
    *(uint32_t *)flags |= SEEN_GROW;
    return true;
}

static bool set_promote(const char *text, void *flags) {
    (void)text;
    *(uint32_t *)flags |= SEEN_PROMOTE;
    return true;
}

static bool set_text(const char *text, void *target) {
    *(const char **)target = text;
    return *text != '\0';
}

/* A socket is written unix:PATH, unix://PATH, or as any path with a slash. All else
 * is HOST:PORT. */
static bool set_listen(const char *text, void *target) {
    listen_addresses *addresses = target;
    if (strncmp(text, "unix://", strlen("unix://")) == 0) {
        return set_text(text + strlen("unix://"), &addresses->socket);
    }
    if (strncmp(text, "unix:", strlen("unix:")) == 0) {
        return set_text(text + strlen("unix:"), &addresses->socket);
    }
    return set_text(text, strchr(text, '/') != NULL ? &addresses->socket : &addresses->endpoint);
}

static bool set_null(const char *text, void *line_end) {
    (void)text;
    *(char *)line_end = '\0';
    return true;
}

static bool add_field(const char *text, void *target) {
    field_list *fields = target;
    bool is_empty_or_zero = text[strspn(text, "0")] == '\0'; /* columns are numbered from 1 */
    if (is_empty_or_zero || fields->count == MAX_FIELDS) {
        return false;
    }
    fields->names[fields->count++] = text;
    return true;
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

/* Asks the library whether the one field that is set in `parameter` is within its limits. If it is
 * not, seen_last_error() names the limit, and the parser adds that to its message. */
static bool is_within_limits(seen_options parameter) {
    parameter.size = sizeof parameter;
    return seen_plan(&parameter, &(seen_info){.size = sizeof(seen_info)}) == SEEN_OK;
}

static bool set_capacity(const char *text, void *target) {
    uint64_t *capacity = target;
    return parse_count(text, capacity) && *capacity > 0 &&
           is_within_limits((seen_options){.capacity = *capacity});
}

static bool set_error_rate(const char *text, void *target) {
    double *rate = target;
    return parse_rate(text, rate) && *rate > 0 &&
           is_within_limits((seen_options){.error_rate = *rate});
}

static bool set_window(const char *text, void *target) {
    uint64_t *ms = target;
    return parse_duration(text, ms) && *ms > 0 &&
           is_within_limits((seen_options){.window_ms = *ms});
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

static bool set_bound(const char *text, void *target) {
    *(uint64_t *)target = SEEN_NO_BOUND;
    return strcmp(text, "none") == 0 || set_positive(text, target);
}

static bool set_order(const char *text, void *target) {
    seen_order order = strcmp(text, order_name(SEEN_HOTTEST)) == 0 ? SEEN_HOTTEST : SEEN_OLDEST;
    *(uint32_t *)target = order;
    return strcmp(text, order_name(order)) == 0;
}

static bool set_priority(const char *text, void *target) {
    bool is_negative = *text == '-';
    uint64_t size = 0;
    if (!parse_count(text + is_negative, &size) || size > INT32_MAX) {
        return false;
    }
    *(int32_t *)target = is_negative ? -(int32_t)size : (int32_t)size;
    return true;
}

/* Accepts the names of states with commas between them, such as waiting,delayed. It takes given_up
 * too, as the server and the bindings spell it. */
static bool add_states(const char *text, void *target) {
    message names = message_of("%s", text);
    for (char *at = names.text; (at = strchr(at, '_')) != NULL;) {
        *at = '-';
    }
    char *rest = names.text;
    for (const char *name; (name = strsep(&rest, ",")) != NULL;) {
        uint32_t state = SEEN_WAITING;
        while (state <= SEEN_ANY_STATE && strcmp(name, state_name(state)) != 0) {
            state <<= 1;
        }
        if (state > SEEN_ANY_STATE) {
            return false;
        }
        *(uint32_t *)target |= state;
    }
    return true;
}

/* Accepts exit statuses with commas between them, such as 2,65. */
static bool add_statuses(const char *text, void *target) {
    status_set *statuses = target;
    char *end = NULL;
    do {
        unsigned long status = strtoul(text, &end, 10);
        if (!isdigit((unsigned char)*text) || status < 1 || status > UINT8_MAX) {
            return false;
        }
        statuses->has[status] = true;
        text = end + 1;
    } while (*end == ',');
    return *end == '\0';
}

static bool set_positive_duration(const char *text, void *target) {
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

static bool set_on_error(const char *text, void *target) {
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
static const value_kind as_on_error = {"POLICY", set_on_error, "fail, seen or new"};
static const value_kind as_null = {NULL, set_null, NULL};
static const value_kind as_field = {"N|NAME", add_field,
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
static const value_kind as_bound = {"N|none", set_bound, "a whole number, 1 or more, or none"};
static const value_kind as_order = {"ORDER", set_order, "oldest or hottest"};
static const value_kind as_priority = {"N", set_priority, "a whole number, such as 10 or -1"};
static const value_kind as_states = {"STATE,...", add_states,
                                     "waiting, delayed, running, given-up or unrecorded"};
static const value_kind as_statuses = {"STATUS,...", add_statuses,
                                       "exit statuses from 1 to 255, such as 2 or 2,65"};
static const value_kind as_positive_duration = {"DURATION", set_positive_duration,
                                                "1ms or more, such as 30s or 5m"};

/* ---- The options ---- */

#define AT(field) offsetof(settings, field)

const option_spec option_table[] = {
    {"absent", 'v', &as_switch, AT(absent)},
    {"into", 0, &as_address, AT(into)},
    {"force", 0, &as_switch, AT(force)},
    {"overwrite", 0, &as_switch, AT(overwrite)},
    {"jobs", 'j', &as_jobs, AT(jobs)},
    {"job-timeout", 0, &as_positive_duration, AT(job_timeout_ms)},
    {"stop-timeout", 0, &as_duration, AT(stop_timeout_ms)},
    {"split", 0, &as_switch, AT(split)},
    {"queue", 0, &as_switch, AT(queue)},
    {"attempts", 0, &as_attempts, AT(attempts)},
    {"backoff", 0, &as_positive_duration, AT(backoff_ms)},
    {"give-up-on", 0, &as_statuses, AT(give_up_on)},
    {"drain", 0, &as_switch, AT(drain)},
    {"max-waiting", 0, &as_bound, AT(max_waiting)},
    {"order", 0, &as_order, AT(order)},
    {"priority", 0, &as_priority, AT(priority)},
    {"delay", 0, &as_duration, AT(delay_ms)},
    {"state", 0, &as_states, AT(states)},
    {"interval", 0, &as_positive_duration, AT(interval_ms)},
    {"count", 0, &as_positive, AT(intervals)},
    {"given-up", 0, &as_switch, AT(given_up)},
    {"owner", 0, &as_name, AT(owner)},
    {"lease", 0, &as_positive_duration, AT(lease_ms)},
    {"cooldown", 0, &as_duration, AT(cooldown_ms)},
    {"listen", 0, &as_listen, AT(listen)},
    {"metrics", 0, &as_endpoint, AT(metrics)},
    {"auth-file", 0, &as_file, AT(auth_file)},
    {"allow-drop", 0, &as_switch, AT(allow_drop)},
    {"no-create", 0, &as_switch, AT(no_create)},
    {"max-clients", 0, &as_positive, AT(max_clients)},
    {"max-request", 0, &as_size, AT(max_request)},
    {"field", 0, &as_field, AT(fields)},
    {"delimiter", 0, &as_delimiter, AT(delimiter)},
    {"quote", 0, &as_quote, AT(quote)},
    {"trim", 0, &as_switch, AT(trim)},
    {"null", '0', &as_null, AT(line_end)},
    {"from", 0, &as_url, AT(from)},
    {"fallback", 0, &as_address, AT(filter.fallback)},
    {"promote", 0, &as_promote, AT(filter.flags)},
    {"remove", 0, &as_switch, AT(remove)},
    {"items", 0, &as_positive, AT(items)},
    {"capacity", 0, &as_capacity, AT(filter.capacity)},
    {"error-rate", 0, &as_error_rate, AT(filter.error_rate)},
    {"type", 0, &as_type, AT(filter.type)},
    {"grow", 0, &as_grow, AT(filter.flags)},
    {"window", 0, &as_window, AT(filter.window_ms)},
    {"max-size", 0, &as_size, AT(filter.max_size)},
    {"mirrored", 0, &as_mirrored, AT(filter.flags)},
    {"create", 0, &as_switch, AT(create)},
    {"timeout", 0, &as_timeout, AT(filter.timeout_ms)},
    {"retry-for", 0, &as_duration, AT(retry_for_ms)},
    {"on-error", 0, &as_on_error, AT(on_error)},
    {"wait-replicas", 0, &as_replicas, AT(filter.wait_replicas)},
    {"password-file", 0, &as_file, AT(password_file)},
    {"bulk", 0, &as_switch, AT(bulk)},
    {"memory", 0, &as_memory, AT(memory)},
    {"save-dir", 0, &as_folder, AT(save_dir)},
    {"stats", 0, &as_switch, AT(stats)},
    {"quiet", 'q', &as_switch, AT(quiet)},
    {"json", 0, &as_switch, AT(json)},
    {"repair", 0, &as_switch, AT(repair)},
    {"strict", 0, &as_switch, AT(strict)},
    {"yes", 'y', &as_switch, AT(yes)},
    {"help", 'h', &as_switch, AT(help)},
    {"version", 'V', &as_switch, AT(version)},
};

const size_t option_count = sizeof option_table / sizeof *option_table;

_Static_assert(sizeof option_table / sizeof *option_table <= MAX_OPTIONS, "raise MAX_OPTIONS");

const option_spec *option_named(const char *name) {
    for (size_t i = 0; i < option_count; i++) {
        if (strcmp(option_table[i].name, name) == 0) {
            return &option_table[i];
        }
    }
    abort(); /* a command names an option that is not in the table */
}

/* Docker kills a container 10 s after its SIGTERM, and to stop a job may take 2 s of those. */
enum {
    DEFAULT_STOP_TIMEOUT_MS = 7000
};

settings default_settings(void) {
    return (settings){.filter.size = sizeof(seen_options),
                      .line_end = '\n',
                      .memory = 512 * MIB,
                      .lease_ms = (uint64_t)5 * 60 * 1000,
                      .stop_timeout_ms = DEFAULT_STOP_TIMEOUT_MS,
                      .interval_ms = 2000,
                      .jobs = 1};
}

/* ---- Passwords, which are read from a file so that `ps` does not show them ---- */

bool load_password(const char *path, password *buffer, const char **found) {
    if (path == NULL) {
        return true;
    }
    buffer->text[0] = '\0';
    FILE *file = fopen(path, "re");
    bool readable =
        file != NULL && (fgets(buffer->text, sizeof buffer->text, file) != NULL || feof(file));
    int error = errno;
    if (file != NULL) {
        (void)fclose(file);
    }
    if (!readable) {
        say("cannot read the password file %s: %s", path, strerror(error));
        return false;
    }
    size_t size = strcspn(buffer->text, "\r\n");
    if (size == 0 || size == sizeof buffer->text - 1) {
        say("the first line of the password file %s is %s", path, size == 0 ? "empty" : "too long");
        return false;
    }
    buffer->text[size] = '\0';
    *found = buffer->text;
    return true;
}
