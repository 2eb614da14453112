/* The metrics: the name and meaning of each, and where its value comes from. */
#include <math.h>
#include <search.h>
#include <stddef.h>
#include <string.h>

#include "metrics.h"
#include "metrics/exposition.h"
#include "metrics/figures.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct metric metric;
typedef void put_fn(exposition *out, const metric *which, const figures *filter);

struct metric {
    const char *name;
    const char *type;
    const char *help;
    put_fn *put;
    size_t offset; /* in `figures`, for put_number */
};

static void put(exposition *out, const char *labels, uint64_t value) {
    put_sample(out, "", labels, (double)value);
}

static void put_number(exposition *out, const metric *which, const figures *filter) {
    uint64_t value;
    memcpy(&value, (const char *)filter + which->offset, sizeof value);
    put(out, "", value);
}

/* The rest need no more than the figures. */
#define PUT_FN(name)                                                                               \
    static void name(exposition *out, const metric *which __attribute__((unused)),                 \
                     const figures *filter)

PUT_FN(put_up) {
    put(out, "", filter->is_up);
}

PUT_FN(put_layers) {
    put(out, "", filter->info.layers);
}

PUT_FN(put_error_rate) {
    put_sample(out, "", "", filter->info.current_error_rate);
}

PUT_FN(put_target_rate) {
    put_sample(out, "", "", filter->info.error_rate);
}

PUT_FN(put_room) {
    const seen_info *info = &filter->info;
    put_sample(out, "", "",
               info->max_items == 0 ? INFINITY
                                    : fmax((double)info->max_items - (double)info->items, 0));
}

PUT_FN(put_entries) {
    put(out, "state=\"waiting\"", filter->queue.waiting);
    put(out, "state=\"delayed\"", filter->queue.delayed);
    put(out, "state=\"running\"", filter->queue.running);
    put(out, "state=\"unrecorded\"", filter->queue.unrecorded);
}

PUT_FN(put_oldest) {
    put_sample(out, "", "", (double)filter->queue.oldest_ms / 1000);
}

/* The commonest are there from the start, so that their first rise counts in a rate. */
PUT_FN(put_answers) {
    static const char *const verbs[] = {NULL,    "add",    "check", "claim",    "release",
                                        "offer", "extend", "fail",  "put_back", "done"};
    static const char *const answers[] = {"skipped", "new",  "old",  "invalid",
                                          "unknown", "busy", "yours"};
    for (size_t verb = SEEN_VERB_ADD; verb < COUNT(verbs); verb++) {
        for (size_t answer = 0; answer < COUNT(answers); answer++) {
            uint64_t count = filter->counters.answers[verb][answer];
            if (count > 0 ||
                (verb <= SEEN_VERB_CHECK && (answer == SEEN_NEW || answer == SEEN_OLD))) {
                char labels[64];
                (void)snprintf(labels, sizeof labels, "verb=\"%s\",answer=\"%s\"", verbs[verb],
                               answers[answer]);
                put(out, labels, count);
            }
        }
    }
}

PUT_FN(put_requests) {
    put(out, "path=\"plain\"", filter->counters.plain_requests);
    put(out, "path=\"bulk\"", filter->counters.bulk_requests);
    put(out, "path=\"module\"", filter->counters.module_requests);
    put(out, "path=\"log\"", filter->counters.log_requests);
}

/* A filter has every other bucket, as there may be many filters. */
PUT_FN(put_latency) {
    const seen_counters *counters = &filter->counters;
    uint64_t calls = 0;
    for (size_t step = 0; step < COUNT(counters->latency); step++) {
        calls += counters->latency[step];
        char label[32] = "le=\"+Inf\"";
        bool is_last = step + 1 == COUNT(counters->latency);
        if (!is_last) {
            (void)snprintf(label, sizeof label, "le=\"%.9g\"", ldexp(1e-6, (int)step));
        }
        if (is_last || step % 2 == 0 || out->filter.data == NULL) {
            put_sample(out, "_bucket", label, (double)calls);
        }
    }
    put_sample(out, "_sum", "", (double)counters->total_ns / 1e9);
    put_sample(out, "_count", "", (double)calls);
}

#define NUMBER(member) put_number, offsetof(figures, member)

static const metric of_asking[] = {{"up", "gauge", "Whether the filter could be read.", put_up, 0}};

static const metric of_info[] = {
    {"items", "gauge", "Items recorded.", NUMBER(info.items)},
    {"capacity", "gauge", "The capacity that it was created with.", NUMBER(info.capacity)},
    {"room_items", "gauge", "About how many more items it can take.", put_room, 0},
    {"bytes", "gauge", "The size of its shards.", NUMBER(info.bytes)},
    {"next_step_bytes", "gauge", "The size of its next layer.", NUMBER(info.next_step_bytes)},
    {"log_bytes", "gauge", "The size of a mirrored filter's log.", NUMBER(info.log_bytes)},
    {"layers", "gauge", "Its live layers.", put_layers, 0},
    {"error_rate", "gauge", "Its present error rate, as an estimate.", put_error_rate, 0},
    {"target_error_rate", "gauge", "The error rate that it was created with.", put_target_rate, 0}};

static const metric of_queue[] = {
    {"entries", "gauge", "Entries in the queue.", put_entries, 0},
    {"given_up_total", "counter", "Entries given up.", NUMBER(queue.given_up)},
    {"oldest_wait_seconds", "gauge", "How long the first waiting entry has been due.", put_oldest,
     0}};

static const metric of_counters[] = {
    {"answers_total", "counter", "Answers for items.", put_answers, 0},
    {"calls_total", "counter", "Calls to the store, each one batch.", NUMBER(counters.calls)},
    {"failed_calls_total", "counter", "Calls that failed.", NUMBER(counters.failed_calls)},
    {"call_duration_seconds", "histogram", "How long calls took.", put_latency, 0},
    {"tasks_taken_total", "counter", "Tasks taken from a queue.", NUMBER(counters.tasks_taken)},
    {"requests_total", "counter", "Requests to Redis.", put_requests, 0},
    {"retries_total", "counter", "Requests sent again after a failure.", NUMBER(counters.retries)},
    {"redirects_total", "counter", "Requests that a Cluster redirected.",
     NUMBER(counters.redirects)},
    {"rollbacks_total", "counter", "Times that the store went back.", NUMBER(counters.rollbacks)},
    {"fallback_hits_total", "counter", "Items that only a fallback knew.",
     NUMBER(counters.fallback_hits)}};

typedef struct group {
    const char *prefix;
    const metric *metrics;
    size_t count;
    size_t known; /* the offset in `figures` of the flag that says whether a filter has these */
} group;

static const group groups[] = {
    {"seen_filter_", of_asking, COUNT(of_asking), offsetof(figures, asked)},
    {"seen_filter_", of_info, COUNT(of_info), offsetof(figures, is_up)},
    {"seen_queue_", of_queue, COUNT(of_queue), offsetof(figures, has_queue)},
    {"seen_filter_", of_counters, COUNT(of_counters), offsetof(figures, has_counters)}};

typedef struct walk {
    exposition out;
    const metric *which;
    size_t known;
} walk;

static void put_node(const void *node, VISIT when, void *context) {
    walk *self = context;
    const figures *filter = *(figures *const *)node;
    if ((when == postorder || when == leaf) && ((const bool *)filter)[self->known]) {
        self->out.filter = filter->name;
        self->which->put(&self->out, self->which, filter);
    }
}

static exposition begin(FILE *out, const char *prefix, const metric *which) {
    return (exposition){out, prefix, which->name, which->type, which->help, {0}};
}

void metrics_write(const metrics *self, FILE *out) {
    put(&(exposition){out, "seen_", "store_up", "gauge", "Whether the store answers.", {0}}, "",
        self->store_is_up);
    figures whole = {.counters = self->total};
    for (size_t i = 0; self->has_counters && i < COUNT(of_counters); i++) {
        exposition total = begin(out, "seen_", &of_counters[i]);
        of_counters[i].put(&total, &of_counters[i], &whole);
    }
    for (const group *each = groups; each < groups + COUNT(groups); each++) {
        for (const metric *which = each->metrics; which < each->metrics + each->count; which++) {
            twalk_r(self->filters, put_node,
                    &(walk){begin(out, each->prefix, which), which, each->known});
        }
    }
}
