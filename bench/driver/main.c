/* seen-bench, which bench/run drives.
 *
 *   seen-bench subjects                                 names the subjects of this build
 *   seen-bench lines FIRST KNOWN REPEAT_PERCENT COUNT   prints a stream of items, and on standard
 *                                                       error how many of them are new
 *   seen-bench relay PORT TARGET_PORT DELAY_US
 *   seen-bench SUBJECT ADDRESS CAPACITY ERROR_RATE FLAGS WINDOW_MS
 *
 * The last form stays open, and so warm, and answers each request with a line of JSON:
 *
 *   add|check|claim FIRST KNOWN REPEAT_PERCENT COUNT BATCH BEGIN LIMIT_MS
 *   footprint
 *
 * A run answers twice: once its items are made, and, after a line that says go, with its timing.
 * A z before REPEAT_PERCENT asks for a Zipf law.
 */
#include "driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RUN_WORDS = 8
};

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

static void answer_run(const subject *tested, void *handle, char **words) {
    run plan = {.call = find_operation(tested, words[0]),
                .source = parse_stream(words + 1),
                .count = number(words[4], 1, UINT32_MAX),
                .batch = number(words[5], 1, UINT32_MAX),
                .begin = number(words[6], 0, UINT32_MAX),
                .limit_ms = number(words[7], 1, UINT32_MAX)};
    timing took = time_run(&plan, handle, wait_for_go);
    printf("{\"items\":%" PRIu64 ",\"fresh\":%" PRIu64 ",\"reported_new\":%" PRIu64
           ",\"started_ns\":%" PRIu64 ",\"elapsed_ns\":%" PRIu64 ",\"longest_ns\":%" PRIu64 "}\n",
           took.items, took.fresh, took.reported_new, took.started_ns, took.elapsed_ns,
           took.longest_ns);
}

static void answer(const subject *tested, void *handle, char *request) {
    char *words[RUN_WORDS];
    size_t count = 0;
    while (request != NULL && count < RUN_WORDS) {
        words[count++] = strsep(&request, " \n");
    }
    if (count == RUN_WORDS) {
        answer_run(tested, handle, words);
    } else if (count > 0 && strcmp(words[0], "footprint") == 0 && tested->measure != NULL) {
        footprint size = tested->measure(handle);
        printf("{\"bytes\":%" PRIu64 ",\"layers\":%" PRIu32 "}\n", size.bytes, size.layers);
    } else {
        die(tested->name, "cannot answer that request");
    }
    flush_output();
}

static void drive(const subject *tested, char **words) {
    seen_options options = {.size = sizeof options,
                            .capacity = number(words[1], 1, INT64_MAX),
                            .error_rate = strtod(words[2], NULL),
                            .flags = SEEN_CREATE |
                                     (uint32_t)number(words[3], 0, SEEN_GROW | SEEN_MIRRORED),
                            .window_ms = number(words[4], 0, INT64_MAX),
                            .type = SEEN_TYPE_INFOHASH};
    void *handle = tested->open(words[0], &options);
    puts("{}"); /* ready */
    flush_output();

    char request[256];
    while (fgets(request, sizeof request, stdin) != NULL) {
        answer(tested, handle, request);
    }
    tested->close(handle);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "subjects") == 0) {
        for (const subject *const *each = subjects; *each != NULL; each++) {
            puts((*each)->name);
        }
    } else if (argc == 6 && strcmp(argv[1], "lines") == 0) {
        print_lines(parse_stream(argv + 2), number(argv[5], 0, INT64_MAX));
    } else if (argc == 5 && strcmp(argv[1], "relay") == 0) {
        relay((uint16_t)number(argv[2], 1, UINT16_MAX), (uint16_t)number(argv[3], 1, UINT16_MAX),
              number(argv[4], 0, UINT32_MAX));
    } else if (argc == 7) {
        drive(find_subject(argv[1]), argv + 2);
    } else {
        die("wrong usage", "bench/run is the command to use");
    }
    flush_output();
    return EXIT_SUCCESS;
}
