/* seen-bench-queue ADDRESS: times the queue of an existing filter. It stays open, and so warm, and
 * answers each request with the nanoseconds that it took. bullmq.js does the same for the peer.
 *
 *   offer FIRST COUNT BATCH   offers the lines with these numbers, which must all be new
 *   work FIRST COUNT BATCH    takes them, and ends each as done
 *   take FIRST COUNT BATCH    the same, but times only the takes
 */
#include <seen.h>

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    KEY_SIZE = 40,
    LINE_SIZE = 60,
    MAX_BATCH = 4096
};

typedef char line[LINE_SIZE + 1];

static const seen_terms terms = {.size = sizeof terms, .max_waiting = SEEN_NO_BOUND};

static void expect(bool holds, const char *otherwise) {
    if (!holds) {
        (void)fprintf(stderr, "seen-bench-queue: %s\n", otherwise);
        _Exit(1);
    }
}

static void succeed(seen_status status) {
    expect(status == SEEN_OK, seen_last_error());
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void expect_new(const seen_answer *answers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        expect(answers[i] == SEEN_NEW, "an item was not new");
    }
}

static void offer(seen_filter *filter, line *lines, size_t count) {
    static seen_item items[MAX_BATCH];
    static seen_item payloads[MAX_BATCH];
    static seen_answer answers[MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        items[i] = (seen_item){lines[i], KEY_SIZE};
        payloads[i] = (seen_item){lines[i], LINE_SIZE};
    }
    succeed(seen_offer(filter, items, payloads, count, &terms, answers));
    expect_new(answers, count);
}

/* Returns the time of the take. An item that came twice would not be new when it is done. */
static uint64_t work(seen_filter *filter, size_t count) {
    static seen_answer answers[MAX_BATCH];
    seen_task *tasks = NULL;
    size_t taken = 0;
    uint64_t start = now_ns();
    succeed(seen_take(filter, count, &terms, &tasks, &taken));
    uint64_t elapsed = now_ns() - start;
    expect(taken == count, "an entry is missing");
    for (size_t i = 0; i < count; i++) {
        expect(tasks[i].attempt == 1 && tasks[i].payload.size == LINE_SIZE &&
                   memcmp(tasks[i].payload.data, tasks[i].item.data, KEY_SIZE) == 0,
               "a task is not as it was offered");
    }
    succeed(seen_done(filter, tasks, count, answers));
    expect_new(answers, count);
    free(tasks);
    return elapsed;
}

static uint64_t time_request(seen_filter *filter, char *request) {
    char *rest = request + strcspn(request, " ");
    uint64_t first = strtoull(rest, &rest, 10);
    size_t count = strtoull(rest, &rest, 10);
    size_t batch = strtoull(rest, &rest, 10);
    expect(count > 0 && batch > 0 && batch <= MAX_BATCH && count % batch == 0, "a bad request");
    line *lines = calloc(count, sizeof *lines);
    expect(lines != NULL, "out of memory");
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(lines[i], sizeof *lines, "%040" PRIx64 " 203.0.113.200:51413", first + i);
    }
    uint64_t taking = 0;
    uint64_t start = now_ns();
    for (size_t at = 0; at < count; at += batch) {
        if (request[0] == 'o') {
            offer(filter, lines + at, batch);
        } else {
            taking += work(filter, batch);
        }
    }
    uint64_t elapsed = request[0] == 't' ? taking : now_ns() - start;
    free(lines);
    return elapsed;
}

int main(int count, char **words) {
    expect(count == 2, "give a filter's address");
    seen_filter *filter = NULL;
    succeed(seen_open(words[1], NULL, &filter));
    for (char request[128]; fgets(request, sizeof request, stdin) != NULL;) {
        expect(printf("%" PRIu64 "\n", time_request(filter, request)) > 0 && fflush(stdout) == 0,
               "cannot answer");
    }
    seen_close(filter);
    return 0;
}
