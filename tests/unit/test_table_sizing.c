/* Tests the widths and the limits of a mirrored filter's tables, and the length of its log. */
#include "support/testing.h"

#include <math.h>

#include "core/schedule.h"
#include "set/mirror/sizing.h"

static const double rates[] = {0.5, 1e-2, 1e-4, 1e-6, 1e-9};
static const uint64_t capacities[] = {1, 1000, 123457, 100000000, 10000000000};

/* Adds items to the tables as workers would, and returns how many fit. */
static uint64_t fill(const sn_root *root, sn_tables *tables, sn_usage usage, uint64_t generation,
                     uint64_t items) {
    usage.tables = tables;
    return sn_fill_tables(root, tables, usage, generation, items);
}

static double bits_per_item(sn_root root, uint64_t items) {
    sn_tables tables = {0};
    assert_int_equal(fill(&root, &tables, (sn_usage){0}, 0, items), items);
    return 8 * (double)sn_tables_size(&tables, 0) / (double)items;
}

/* ---- Widths ---- */

static void the_usual_filters_have_the_documented_sizes(void **state) {
    (void)state;
    sn_root fixed = {.capacity = 100000000, .error_rate = 1e-4};
    sn_root no_count = {.capacity = 1000000, .error_rate = 1e-4, .grows = true};
    assert_int_equal(sn_first_table(&fixed).width, 40);
    assert_int_equal(sn_first_table(&no_count).width, 46);
    assert_true(sn_first_table(&no_count).limit >= 6000000000);
    fixed.capacity = 50000000;
    assert_true(bits_per_item(fixed, 50000000) < 16);
    assert_true(bits_per_item(no_count, 50000000) < 23);
}

static void the_first_table_is_the_narrowest_that_holds_the_capacity(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(rates) * COUNT_OF(capacities); i++) {
        sn_root root = {.error_rate = rates[i % COUNT_OF(rates)],
                        .capacity = capacities[i / COUNT_OF(rates)]};
        sn_table_info table = sn_first_table(&root);
        assert_true(table.limit >= root.capacity);
        assert_true(table.width == SN_MIN_WIDTH || table.limit / 2 < root.capacity);
    }
}

static void the_largest_capacity_needs_all_64_bits(void **state) {
    (void)state;
    sn_root root = {.error_rate = 1e-9};
    root.capacity = (uint64_t)sn_most_fingerprints(&root);
    assert_int_equal(sn_first_table(&root).width, SN_MAX_WIDTH);
    assert_int_equal(sn_first_table(&root).limit, root.capacity);
}

/* ---- The error rate ---- */

static void tables_never_spend_more_than_the_base_leaves(void **state) {
    (void)state;
    const double base_shares[] = {0, 0.5, 0.98};
    for (size_t i = 0; i < COUNT_OF(rates) * COUNT_OF(capacities) * 2; i++) {
        sn_root root = {.error_rate = rates[i % COUNT_OF(rates)],
                        .capacity = capacities[i / COUNT_OF(rates) / 2],
                        .grows = i / COUNT_OF(rates) % 2};
        for (size_t share = 0; share < COUNT_OF(base_shares); share++) {
            sn_usage usage = {.base_error_rate = base_shares[share] * root.error_rate};
            double left = root.error_rate - usage.base_error_rate;
            sn_tables tables = {0};
            uint64_t placed = fill(&root, &tables, usage, 0, 1000000000000);
            assert_true(sn_tables_error_rate(&tables, 0) <= left);
            /* It is full only once 64 bits are too few. Until then, a lookup meets few tables. */
            assert_true(placed == 1000000000000 ? tables.count <= 12
                                                : tables.each[tables.count - 1].width == 64);
        }
    }
}

static void an_overfilled_filter_goes_on_at_a_small_further_rate(void **state) {
    (void)state;
    sn_root root = {.capacity = 1000, .error_rate = 1e-4};
    sn_tables tables = {0};
    sn_usage usage = {.base_error_rate = 3e-4, .base_bytes = 2500};
    assert_int_equal(fill(&root, &tables, usage, 0, 1000000000), 1000000000);
    assert_true(sn_tables_error_rate(&tables, 0) < root.error_rate / 20);
}

static void the_live_generations_of_a_window_share_the_rate(void **state) {
    (void)state;
    sn_root root = {.capacity = 10000, .error_rate = 1e-4, .window_ms = 60000, .grows = true};
    sn_tables tables = {0};
    uint64_t random = 1;
    for (uint64_t generation = 0; generation < 20; generation++) {
        uint64_t first_live = sn_first_live(&root, sn_generation_start(&root, generation));
        uint64_t items = 1 + (next_random(&random) >> (40 + next_random(&random) % 20));
        assert_int_equal(
            fill(&root, &tables, (sn_usage){.first_live = first_live}, generation, items), items);
        double rate = 0;
        for (uint64_t live = first_live; live <= generation; live++) {
            rate += sn_tables_error_rate(&tables, live);
        }
        assert_true(rate <= root.error_rate);
    }
}

static void a_generation_is_planned_for_as_many_items_as_the_last_had(void **state) {
    (void)state;
    sn_root root = {.capacity = 1000, .error_rate = 1e-4, .window_ms = 60000, .grows = true};
    sn_tables tables = {0};
    fill(&root, &tables, (sn_usage){0}, 7, 1000000);
    size_t count = tables.count;
    assert_true(count > 1);
    fill(&root, &tables, (sn_usage){0}, 8, 1000000);
    assert_int_equal(tables.count, count + 1);
}

static void a_generation_is_live_until_it_expires(void **state) {
    (void)state;
    sn_root root = {.window_ms = 60000};
    uint64_t expiry = sn_generation_expiry(&root, 1000);
    assert_int_equal(sn_first_live(&root, expiry - 1), 1000);
    assert_int_equal(sn_first_live(&root, expiry), 1001);
    assert_int_equal(sn_first_live(&root, 0), 0);
    assert_int_equal(sn_first_live(&(sn_root){0}, expiry), 0);
}

static void a_limit_falls_to_what_a_merge_has_left(void **state) {
    (void)state;
    sn_root root = {.capacity = 1000000, .error_rate = 1e-4};
    sn_tables tables = {.count = 2, .each = {{.width = 30}, sn_first_table(&root)}};
    sn_table_info *open = &tables.each[1];
    open->items = 1000;
    sn_usage usage = {.tables = &tables};
    assert_in_range(sn_fitting_limit(&root, usage, open), open->limit - 1, open->limit);
    tables.each[0].items = (uint64_t)ldexp(root.error_rate / 4, 30);
    usage.base_error_rate = root.error_rate / 4;
    assert_in_range(sn_fitting_limit(&root, usage, open), open->limit / 2 - 100,
                    open->limit / 2 + 100);
}

/* ---- The max size ---- */

static void the_size_at_the_capacity_holds_exactly_the_capacity(void **state) {
    (void)state;
    uint64_t random = 2;
    for (size_t i = 0; i < 500; i++) {
        sn_root root = {.error_rate = rates[i % COUNT_OF(rates)],
                        .capacity = 1 + (next_random(&random) >> (31 + next_random(&random) % 33))};
        sn_tables tables = {0};
        fill(&root, &tables, (sn_usage){0}, 0, root.capacity);
        root.max_size = sn_tables_size(&tables, 0);
        tables.count = 0;
        assert_int_equal(fill(&root, &tables, (sn_usage){0}, 0, UINT64_MAX), root.capacity);
    }
}

static void tables_fill_what_the_base_leaves_of_the_max_size(void **state) {
    (void)state;
    uint64_t random = 3;
    for (size_t i = 0; i < 500; i++) {
        sn_root root = {.error_rate = rates[i % COUNT_OF(rates)],
                        .capacity = 1000,
                        .grows = i % 2,
                        .max_size = 100000 + next_random(&random) % 100000000};
        sn_usage usage = {.base_bytes = i % 3 * 20000};
        sn_tables tables = {0};
        fill(&root, &tables, usage, 0, UINT64_MAX);
        assert_in_range(usage.base_bytes + sn_tables_size(&tables, 0), root.max_size - 100,
                        root.max_size);
    }
}

/* ---- The log ---- */

static void the_log_is_a_fourteenth_of_a_large_filter(void **state) {
    (void)state;
    assert_int_equal(sn_log_policy_for(0).length, 1 << 20);
    assert_int_equal(sn_log_policy_for(1400000000).length, 100000000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_usual_filters_have_the_documented_sizes),
        cmocka_unit_test(the_first_table_is_the_narrowest_that_holds_the_capacity),
        cmocka_unit_test(the_largest_capacity_needs_all_64_bits),
        cmocka_unit_test(tables_never_spend_more_than_the_base_leaves),
        cmocka_unit_test(an_overfilled_filter_goes_on_at_a_small_further_rate),
        cmocka_unit_test(the_live_generations_of_a_window_share_the_rate),
        cmocka_unit_test(a_generation_is_planned_for_as_many_items_as_the_last_had),
        cmocka_unit_test(a_generation_is_live_until_it_expires),
        cmocka_unit_test(a_limit_falls_to_what_a_merge_has_left),
        cmocka_unit_test(the_size_at_the_capacity_holds_exactly_the_capacity),
        cmocka_unit_test(tables_fill_what_the_base_leaves_of_the_max_size),
        cmocka_unit_test(the_log_is_a_fourteenth_of_a_large_filter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
