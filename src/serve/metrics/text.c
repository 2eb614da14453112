/* This file lists the metrics, and writes them in Prometheus's text format:
 *
 *   # HELP seen_filter_items Items recorded.
 *   # TYPE seen_filter_items gauge
 *   seen_filter_items{filter="crawl"} 600
 *
 * A line with a value is a *sample*. All the samples of one metric must stand together, so the
 * output goes metric by metric, and walks over the filters for each metric. */
#include <ctype.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "metrics.h"
#include "metrics/figures.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- The text format ---- */

typedef struct metric_writer metric_writer;

typedef struct metric {
    const char *name; /* without its prefix; NULL ends a table */
    const char *type;
    const char *help;
    /* Writes the metric's samples for one filter. */
    void (*write)(metric_writer *self, const filter_figures *filter);
    size_t offset; /* for write_member: where a uint64_t lies in filter_figures */
} metric;

/* Writes the samples of one metric. */
struct metric_writer {
    FILE *out;
    const char *prefix;
    const metric *metric;
    bool (*applies_to)(const filter_figures *filter);
    bool has_written_header;
    const filter_figures *filter; /* for the label `filter`; NULL for a sample of the whole place */
};

/* Writes the label `filter`. A label must be UTF-8, so any other name is percent-coded. It then
 * gets the label `encoding` too, so that it cannot be confused with a name that is spelled like the
 * code. */
static void write_filter_label(FILE *out, const filter_figures *filter) {
    const unsigned char *bytes = filter->name.data;
    bool is_text = filter->is_name_text;
    (void)fputs("filter=\"", out);
    for (size_t i = 0; i < filter->name.size; i++) {
        if (!is_text && (bytes[i] >= 0x80 || !isalnum(bytes[i]))) {
            (void)fprintf(out, "%%%02X", bytes[i]);
        } else if (bytes[i] == '\n') {
            (void)fputs("\\n", out);
        } else if (bytes[i] == '"' || bytes[i] == '\\') {
            (void)fprintf(out, "\\%c", bytes[i]);
        } else {
            (void)fputc(bytes[i], out);
        }
    }
    (void)fputs(is_text ? "\"" : "\",encoding=\"percent\"", out);
}

/* Writes one sample, after the metric's header if it is the first. `suffix` follows the metric's
 * name. `labels` is text such as `verb="add"`, or is empty. */
static void write_sample(metric_writer *self, const char *suffix, const char *labels,
                         double value) {
    FILE *out = self->out;
    const char *name = self->metric->name;
    if (!self->has_written_header) {
        (void)fprintf(out, "# HELP %s%s %s\n", self->prefix, name, self->metric->help);
        (void)fprintf(out, "# TYPE %s%s %s\n", self->prefix, name, self->metric->type);
        self->has_written_header = true;
    }
    (void)fprintf(out, "%s%s%s", self->prefix, name, suffix);
    if (self->filter != NULL) {
        (void)fputc('{', out);
        write_filter_label(out, self->filter);
        (void)fprintf(out, "%s%s}", *labels != '\0' ? "," : "", labels);
    } else if (*labels != '\0') {
        (void)fprintf(out, "{%s}", labels);
    }
    if (isfinite(value)) {
        (void)fprintf(out, " %.15g\n", value);
    } else {
        (void)fputs(isnan(value) ? " NaN\n" : " +Inf\n", out);
    }
}

static void write_value(metric_writer *self, double value) {
    write_sample(self, "", "", value);
}

static void write_labelled(metric_writer *self, const char *labels, uint64_t value) {
    write_sample(self, "", labels, (double)value);
}

/* ---- The samples of each metric ---- */

/* Writes a metric that is simply one uint64_t of the figures. */
static void write_member(metric_writer *self, const filter_figures *filter) {
    uint64_t value;
    memcpy(&value, (const char *)filter + self->metric->offset, sizeof value);
    write_value(self, (double)value);
}

static void write_up(metric_writer *self, const filter_figures *filter) {
    write_value(self, filter->is_up && !filter->is_queue_unreadable ? 1 : 0);
}

static void write_layers(metric_writer *self, const filter_figures *filter) {
    write_value(self, filter->info.layers);
}

static void write_error_rate(metric_writer *self, const filter_figures *filter) {
    write_value(self, filter->info.current_error_rate);
}

static void write_target_rate(metric_writer *self, const filter_figures *filter) {
    write_value(self, filter->info.error_rate);
}

static void write_room(metric_writer *self, const filter_figures *filter) {
    const seen_info *info = &filter->info;
    if (info->max_items == 0) { /* no bound is in sight */
        write_value(self, INFINITY);
    } else {
        write_value(self, fmax((double)info->max_items - (double)info->items, 0));
    }
}

static void write_entries(metric_writer *self, const filter_figures *filter) {
    write_labelled(self, "state=\"waiting\"", filter->queue.waiting);
    write_labelled(self, "state=\"delayed\"", filter->queue.delayed);
    write_labelled(self, "state=\"running\"", filter->queue.running);
    write_labelled(self, "state=\"unrecorded\"", filter->queue.unrecorded);
}

static void write_oldest_wait(metric_writer *self, const filter_figures *filter) {
    write_value(self, (double)filter->queue.oldest_ms / 1000);
}

static void write_idle(metric_writer *self, const filter_figures *filter) {
    write_value(self, (double)filter->queue.idle_ms / 1000);
}

static void write_bound(metric_writer *self, const filter_figures *filter) {
    uint64_t bound = filter->policy.max_waiting;
    write_value(self, bound == SEEN_NO_BOUND ? INFINITY : (double)bound);
}

static void write_hottest(metric_writer *self, const filter_figures *filter) {
    write_value(self, filter->policy.order == SEEN_HOTTEST ? 1 : 0);
}

/* Writes a sample for each verb and answer that has occurred. The commonest pairs are written even
 * at 0, because Prometheus's rate() misses the first rise of a sample that was absent before. */
static void write_answers(metric_writer *self, const filter_figures *filter) {
    /* These are indexed by seen_verb and by seen_answer. */
    static const char *const verbs[] = {NULL,     "add",  "check",    "claim", "release", "offer",
                                        "extend", "fail", "put_back", "done",  "forget"};
    static const char *const answers[] = {"skipped", "new",  "old",  "invalid",
                                          "unknown", "busy", "yours"};
    for (size_t verb = SEEN_VERB_ADD; verb < COUNT(verbs); verb++) {
        for (size_t answer = 0; answer < COUNT(answers); answer++) {
            uint64_t count = filter->counters.answers[verb][answer];
            bool is_common = (verb == SEEN_VERB_ADD || verb == SEEN_VERB_CHECK) &&
                             (answer == SEEN_NEW || answer == SEEN_OLD);
            if (count > 0 || is_common) {
                char labels[64];
                (void)snprintf(labels, sizeof labels, "verb=\"%s\",answer=\"%s\"", verbs[verb],
                               answers[answer]);
                write_labelled(self, labels, count);
            }
        }
    }
}

static void write_requests(metric_writer *self, const filter_figures *filter) {
    write_labelled(self, "path=\"plain\"", filter->counters.plain_requests);
    write_labelled(self, "path=\"bulk\"", filter->counters.bulk_requests);
    write_labelled(self, "path=\"module\"", filter->counters.module_requests);
    write_labelled(self, "path=\"log\"", filter->counters.log_requests);
}

/* Writes a histogram, in which bucket i counts all the calls that took up to 2^i microseconds.
 * There may be many filters, so a single filter gets only every second bucket. */
static void write_durations(metric_writer *self, const filter_figures *filter) {
    const seen_counters *counters = &filter->counters;
    size_t last = COUNT(counters->latency) - 1;
    uint64_t calls = 0;
    for (size_t i = 0; i < last; i++) {
        calls += counters->latency[i];
        if (self->filter == NULL || i % 2 == 0) {
            char label[32];
            (void)snprintf(label, sizeof label, "le=\"%.9g\"", ldexp(1e-6, (int)i));
            write_sample(self, "_bucket", label, (double)calls);
        }
    }
    calls += counters->latency[last];
    write_sample(self, "_bucket", "le=\"+Inf\"", (double)calls);
    write_sample(self, "_sum", "", (double)counters->total_ns / 1e9);
    write_sample(self, "_count", "", (double)calls);
}

/* ---- The tables of metrics ---- */

/* Fills in a metric's `write` and `offset`. */
#define MEMBER(member) write_member, offsetof(filter_figures, member)

static const metric store_up_metric = {"store_up", "gauge", "Whether the store answers.", NULL, 0};

static const metric up_metrics[] = {
    {"up", "gauge", "Whether the filter and its queue could be read.", write_up, 0}, {0}};

static const metric info_metrics[] = {
    {"items", "gauge", "Items recorded.", MEMBER(info.items)},
    {"capacity", "gauge", "The capacity that it was created with.", MEMBER(info.capacity)},
    {"room_items", "gauge", "About how many more items it can take.", write_room, 0},
    {"bytes", "gauge", "The size of its bits or fingerprints.", MEMBER(info.bytes)},
    {"next_step_bytes", "gauge", "The size of its next layer.", MEMBER(info.next_step_bytes)},
    {"log_bytes", "gauge", "The size of a mirrored filter's log.", MEMBER(info.log_bytes)},
    {"worker_bytes", "gauge", "The memory of each worker's mirror.", MEMBER(info.worker_bytes)},
    {"layers", "gauge", "Its live layers.", write_layers, 0},
    {"error_rate", "gauge", "Its present error rate, as an estimate.", write_error_rate, 0},
    {"target_error_rate", "gauge", "The error rate that it was created with.", write_target_rate,
     0},
    {0}};

static const metric queue_metrics[] = {
    {"entries", "gauge", "Entries in the queue.", write_entries, 0},
    {"max_waiting", "gauge", "The stored bound on its unfinished entries.", write_bound, 0},
    {"hottest", "gauge", "Whether its order is hottest first.", write_hottest, 0},
    {"bytes", "gauge", "The memory or disk that it takes.", MEMBER(queue.bytes)},
    {"offered_total", "counter", "Offers that it accepted.", MEMBER(queue.offered)},
    {"refused_total", "counter", "Offers that found it full.", MEMBER(queue.refused)},
    {"dropped_total", "counter", "Entries that made way for hotter ones.", MEMBER(queue.dropped)},
    {"done_total", "counter", "Entries done.", MEMBER(queue.done)},
    {"failed_total", "counter", "Attempts that failed.", MEMBER(queue.failed)},
    {"given_up_total", "counter", "Entries given up.", MEMBER(queue.given_up)},
    {"oldest_wait_seconds", "gauge", "How long the oldest waiting entry has been due.",
     write_oldest_wait, 0},
    {"idle_seconds", "gauge", "The time since a worker last asked for a task.", write_idle, 0},
    {0}};

static const metric counter_metrics[] = {
    {"answers_total", "counter", "Answers for items.", write_answers, 0},
    {"calls_total", "counter", "Calls to the store, each one batch.", MEMBER(counters.calls)},
    {"failed_calls_total", "counter", "Calls that failed.", MEMBER(counters.failed_calls)},
    {"call_duration_seconds", "histogram", "How long calls took.", write_durations, 0},
    {"tasks_taken_total", "counter", "Tasks taken from a queue.", MEMBER(counters.tasks_taken)},
    {"requests_total", "counter", "Requests to Redis.", write_requests, 0},
    {"retries_total", "counter", "Requests sent again after a failure.", MEMBER(counters.retries)},
    {"redirects_total", "counter", "Requests that a Cluster redirected.",
     MEMBER(counters.redirects)},
    {"rollbacks_total", "counter", "Times that the store went back.", MEMBER(counters.rollbacks)},
    {"queue_rollbacks_total", "counter", "Times that a queue lost changes in a rollback.",
     MEMBER(counters.queue_rollbacks)},
    {"offers_repeated_total", "counter", "Offers made again after a rollback.",
     MEMBER(counters.offers_repeated)},
    {"offers_lost_total", "counter", "Offers that a rollback lost for good.",
     MEMBER(counters.offers_lost)},
    {"fallback_hits_total", "counter", "Items that only a fallback knew.",
     MEMBER(counters.fallback_hits)},
    {0}};

/* ---- The whole text ---- */

static bool was_read(const filter_figures *filter) {
    return filter->was_read;
}

static bool is_up(const filter_figures *filter) {
    return filter->is_up;
}

static bool has_queue(const filter_figures *filter) {
    return filter->has_queue;
}

static bool has_counters(const filter_figures *filter) {
    return filter->has_counters;
}

static void write_node(const void *node, VISIT visit, void *context) {
    metric_writer *self = context;
    const filter_figures *filter = figures_in_order(node, visit);
    if (filter != NULL && self->applies_to(filter)) {
        self->filter = filter;
        self->metric->write(self, filter);
    }
}

/* Writes each metric of the table, for each filter that has such figures. */
static void write_for_each_filter(const metrics *self, FILE *out, const char *prefix,
                                  const metric *table,
                                  bool (*applies_to)(const filter_figures *filter)) {
    for (const metric *each = table; each->name != NULL; each++) {
        metric_writer writer = {
            .out = out, .prefix = prefix, .metric = each, .applies_to = applies_to};
        twalk_r(self->filters, write_node, &writer);
    }
}

void metrics_write(const metrics *self, FILE *out) {
    metric_writer store_up = {.out = out, .prefix = "seen_", .metric = &store_up_metric};
    write_value(&store_up, self->store_is_up ? 1 : 0);
    if (self->has_counters) {
        const filter_figures totals = {.counters = self->total};
        for (const metric *each = counter_metrics; each->name != NULL; each++) {
            each->write(&(metric_writer){.out = out, .prefix = "seen_", .metric = each}, &totals);
        }
    }
    write_for_each_filter(self, out, "seen_filter_", up_metrics, was_read);
    write_for_each_filter(self, out, "seen_filter_", info_metrics, is_up);
    write_for_each_filter(self, out, "seen_queue_", queue_metrics, has_queue);
    write_for_each_filter(self, out, "seen_filter_", counter_metrics, has_counters);
}
