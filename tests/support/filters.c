#include "support/filters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

const char *test_address;

void take_address(int argc, char **argv) {
    if (argc != 2) {
        (void)fprintf(stderr, "usage: %s ADDRESS\n", argv[0]);
        exit(2);
    }
    test_address = argv[1];
}

bool address_is_shared(void) {
    return strcmp(test_address, ":memory:") != 0;
}

int drop_filter(void **state) {
    (void)state;
    seen_status status = address_is_shared() ? seen_drop(test_address, NULL) : SEEN_OK;
    return status == SEEN_OK || status == SEEN_ERR_NOT_FOUND ? 0 : -1;
}

void assert_status_at(seen_status status, seen_status expected, const char *file, int line) {
    if (status != expected) {
        fail_msg("%s:%d: status %d, not %d: %s", file, line, status, expected, seen_last_error());
    }
    if (status != SEEN_OK && seen_last_error()[0] == '\0') {
        fail_msg("%s:%d: status %d has no message", file, line, status);
    }
}

seen_options creation_options(uint64_t capacity, double error_rate) {
    return (seen_options){.size = sizeof(seen_options),
                          .flags = SEEN_CREATE,
                          .capacity = capacity,
                          .error_rate = error_rate};
}

seen_filter *create_filter(const char *address, uint64_t capacity, double error_rate) {
    seen_options options = creation_options(capacity, error_rate);
    seen_filter *filter = NULL;
    assert_ok(seen_open(address, &options, &filter));
    return filter;
}

seen_info inspect_filter(seen_filter *filter, seen_detail detail) {
    seen_info info = {.size = sizeof info};
    assert_ok(seen_inspect(filter, detail, &info, NULL, NULL));
    return info;
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) {
        abort();
    }
    return memory;
}

seen_status ask_numbers(batch_fn call, seen_filter *filter, const uint64_t *numbers, size_t count,
                        seen_answer *answers) {
    seen_item *items = allocate(count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        items[i] = (seen_item){&numbers[i], sizeof *numbers};
    }
    seen_status status = call(filter, items, count, answers);
    free(items);
    return status;
}

seen_status ask_range(batch_fn call, seen_filter *filter, uint64_t first, size_t count,
                      seen_answer *answers) {
    uint64_t *numbers = allocate(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = first + i;
    }
    seen_status status = ask_numbers(call, filter, numbers, count, answers);
    free(numbers);
    return status;
}

size_t count_new(batch_fn call, seen_filter *filter, uint64_t first, size_t count) {
    seen_answer *answers = allocate(count, sizeof *answers);
    assert_ok(ask_range(call, filter, first, count, answers));
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        assert_in_range(answers[i], SEEN_NEW, SEEN_OLD);
        total += answers[i] == SEEN_NEW;
    }
    free(answers);
    return total;
}

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}
