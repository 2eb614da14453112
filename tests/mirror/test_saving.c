/* What seen_save_mirror does at its destination. It writes into the current folder. */
#include <stdio.h>
#include <unistd.h>

#include "support/filters.h"

static seen_filter *create_mirrored(void) {
    seen_options options = creation_options(1000, EXACT);
    options.flags |= SEEN_MIRRORED;
    seen_filter *filter;
    assert_ok(seen_open(test_address, &options, &filter));
    return filter;
}

static void with_nothing_loaded_the_destination_does_not_matter(void **state) {
    (void)state;
    seen_filter *filter = create_mirrored();
    seen_close(create_filter("taken", 1000, EXACT));
    assert_status(seen_save_mirror(filter, "taken"), SEEN_ERR_NOT_FOUND);
    seen_close(filter);
}

/* The filter that the queue belongs to may yet be restored from a backup. */
static void it_leaves_the_queue_of_a_missing_file_alone(void **state) {
    (void)state;
    const char *queue = "saved.queue-0123456789abcdef";
    FILE *file = fopen(queue, "w");
    assert_non_null(file);
    assert_int_equal(fclose(file), 0);
    seen_filter *filter = create_mirrored();
    assert_int_equal(count_new(seen_add, filter, 0, 100), 100);
    assert_ok(seen_save_mirror(filter, "saved"));
    seen_close(filter);
    assert_int_equal(access(queue, F_OK), 0);
    assert_ok(seen_open("saved", NULL, &filter));
    assert_int_equal(count_new(seen_check, filter, 0, 200), 100);
    seen_close(filter);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(with_nothing_loaded_the_destination_does_not_matter),
        filter_test(it_leaves_the_queue_of_a_missing_file_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
