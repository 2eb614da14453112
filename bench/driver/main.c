/* seen-bench, which bench/run drives.
 *
 *   seen-bench subjects                                 names the subjects of this build
 *   seen-bench lines FIRST KNOWN REPEAT_PERCENT COUNT   prints a stream of items, and on standard
 *                                                       error how many of them are new
 *   seen-bench relay PORT TARGET_PORT DELAY_US BYTES_PER_SECOND METER_FILE
 *   seen-bench SUBJECT ADDRESS CAPACITY ERROR_RATE FLAGS WINDOW_MS
 *
 * The last form stays open, and so warm, and answers each request with a line of JSON:
 *
 *   add|check|claim FIRST KNOWN REPEAT_PERCENT COUNT BATCH BEGIN LIMIT_MS
 *   footprint
 *   threads COUNT            so many threads share each later run
 *   pace ITEMS_PER_SECOND    later runs keep to this rate, counted from now, on one thread
 *
 * A run answers twice: once its items are made, and, after a line that says go, with its timing.
 * A z before REPEAT_PERCENT asks for a Zipf law. A CAPACITY of 0 stands for none.
 */
#include "driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RUN_WORDS = 8
};

/* An open subject, and the settings for its runs. */
typedef struct session {
    const subject *tested;
    const char *address;
    seen_options options;
    void *handles[MOST_THREADS]; /* one for each thread; all the same if the subject is shared */
    size_t threads;
    uint64_t due_ns; /* these two are as in a run */
    uint64_t item_ns;
} session;

static const subject *const subjects[] = {
    &libseen_subject,
    &touch_subject,
    &libbloom_subject,
    &redisbloom_subject,
    &hash_subject,
    &bits_subject,
    &bitfield_subject,
#ifdef HAVE_MARIADB
    &mariadb_subject,
#endif
    NULL,
};

void die(const char *what, const char *why) {
    (void)fprintf(stderr, "seen-bench: %s: %s\n", what, why);
    _Exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (memory == NULL) {
        die("cannot allocate", "out of memory");
    }
    return memory;
}

static void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        die("standard output", "cannot write");
    }
}

static uint64_t number(const char *word, uint64_t lowest, uint64_t highest) {
    char *end = NULL;
    uint64_t value = strtoull(word, &end, 10);
    if (end == word || *end != '\0' || value < lowest || value > highest) {
        die(word, "not a number in range");
    }
    return value;
}

static stream parse_stream(char **words) {
    return (stream){.first = number(words[0], 0, INT64_MAX),
                    .known = number(words[1], 1, INT64_MAX),
                    .repeat_percent = number(words[2] + (words[2][0] == 'z'), 0, 100),
                    .zipf = words[2][0] == 'z'};
}

static void print_lines(stream source, uint64_t count) {
    char line[ITEM_SIZE + 1] = {0};
    uint64_t fresh = 0;
    for (uint64_t place = 0; place < count; place++) {
        write_item(&source, place, line);
        puts(line);
        fresh += !is_repeat(&source, place);
    }
    (void)fprintf(stderr, "%" PRIu64 "\n", fresh);
}

static const subject *find_subject(const char *name) {
    for (const subject *const *each = subjects; *each != NULL; each++) {
        if (strcmp((*each)->name, name) == 0) {
            return *each;
        }
    }
    die(name, "no such subject in this build");
}

static batch_fn find_operation(const subject *tested, const char *name) {
    static const char *const names[OP_COUNT] = {"add", "check", "claim"};
    for (size_t i = 0; i < OP_COUNT; i++) {
        if (strcmp(names[i], name) == 0 && tested->operations[i] != NULL) {
            return tested->operations[i];
        }
    }
    die(name, "this subject has no such operation");
}

static void wait_for_go(void) {
    puts("{}");
    flush_output();
    char line[8];
    if (fgets(line, sizeof line, stdin) == NULL) {
        die("standard input", "ended before the run");
    }
}

static void answer_run(session *self, char **words) {
    run plan = {.call = find_operation(self->tested, words[0]),
                .source = parse_stream(words + 1),
                .count = number(words[4], 1, UINT32_MAX),
                .batch = number(words[5], 1, UINT32_MAX),
                .begin = number(words[6], 0, UINT32_MAX),
                .limit_ms = number(words[7], 1, UINT32_MAX),
                .due_ns = self->due_ns,
                .item_ns = self->item_ns};
    timing took = time_run(&plan, self->handles, self->threads, wait_for_go);
    self->due_ns += took.items * self->item_ns;
    printf("{\"items\":%" PRIu64 ",\"fresh\":%" PRIu64 ",\"reported_new\":%" PRIu64
           ",\"started_ns\":%" PRIu64 ",\"elapsed_ns\":%" PRIu64 ",\"longest_ns\":%" PRIu64 "}\n",
           took.items, took.fresh, took.reported_new, took.started_ns, took.elapsed_ns,
           took.longest_ns);
}

static void add_threads(session *self, size_t threads) {
    for (; self->threads < threads; self->threads++) {
        self->handles[self->threads] = self->threads > 0 && self->tested->shared
                                           ? self->handles[0]
                                           : self->tested->open(self->address, &self->options);
    }
}

static void answer(session *self, char *request) {
    char *words[RUN_WORDS];
    size_t count = 0;
    request[strcspn(request, "\n")] = '\0';
    while (request != NULL && count < RUN_WORDS) {
        words[count++] = strsep(&request, " ");
    }
    if (count == RUN_WORDS) {
        answer_run(self, words);
    } else if (count == 1 && strcmp(words[0], "footprint") == 0 && self->tested->measure != NULL) {
        footprint size = self->tested->measure(self->handles[0]);
        printf("{\"bytes\":%" PRIu64 ",\"layers\":%" PRIu32 "}\n", size.bytes, size.layers);
    } else if (count == 2 && strcmp(words[0], "threads") == 0) {
        add_threads(self, number(words[1], self->threads, MOST_THREADS));
        puts("{}");
    } else if (count == 2 && strcmp(words[0], "pace") == 0) {
        self->item_ns = 1000000000 / number(words[1], 1, 1000000000);
        self->due_ns = now_ns();
        puts("{}");
    } else {
        die(self->tested->name, "cannot answer that request");
    }
    flush_output();
}

static void drive(const subject *tested, char **words) {
    seen_options options = {.size = sizeof options,
                            .capacity = number(words[1], 0, INT64_MAX),
                            .error_rate = strtod(words[2], NULL),
                            .flags = SEEN_CREATE |
                                     (uint32_t)number(words[3], 0, SEEN_GROW | SEEN_MIRRORED),
                            .window_ms = number(words[4], 0, INT64_MAX),
                            .type = SEEN_TYPE_INFOHASH};
    session self = {.tested = tested, .address = words[0], .options = options};
    add_threads(&self, 1);
    puts("{}"); /* ready */
    flush_output();

    char request[256];
    while (fgets(request, sizeof request, stdin) != NULL) {
        answer(&self, request);
    }
    for (size_t i = 0; i < (tested->shared ? 1 : self.threads); i++) {
        tested->close(self.handles[i]);
    }
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "subjects") == 0) {
        for (const subject *const *each = subjects; *each != NULL; each++) {
            puts((*each)->name);
        }
    } else if (argc == 6 && strcmp(argv[1], "lines") == 0) {
        print_lines(parse_stream(argv + 2), number(argv[5], 0, INT64_MAX));
    } else if (argc == 7 && strcmp(argv[1], "relay") == 0) {
        relay(&(route){.port = (uint16_t)number(argv[2], 1, UINT16_MAX),
                       .target = (uint16_t)number(argv[3], 1, UINT16_MAX),
                       .delay_us = number(argv[4], 0, UINT32_MAX),
                       .bytes_per_second = number(argv[5], 0, INT64_MAX),
                       .meter = argv[6]});
    } else if (argc == 7) {
        drive(find_subject(argv[1]), argv + 2);
    } else {
        die("wrong usage", "bench/run is the command to use");
    }
    flush_output();
    return EXIT_SUCCESS;
}
