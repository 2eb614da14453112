/* Tests the sizing of layers and the schedule of growth, against simulations and stated bounds. */
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

#include "core/kernel.h"
#include "core/schedule.h"
#include "core/sizing.h"

static const double rates[] = {0.5, 0.1, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9};
static const uint64_t windows[] = {1000, 1001, 1019, 60000, 2592000000, SN_MAX_DURATION_MS};

static void assert_near(double actual, double expected, double tolerance) {
    if (!(fabs(actual - expected) <= tolerance)) {
        fail_msg("%g is not within %g of %g", actual, tolerance, expected);
    }
}

/* Runs the kernel on `count` random hashes, and returns how many were absent. */
static size_t run_random(const sn_bitmap *bitmap, size_t count, bool add, uint64_t *seed) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t place = next_random(seed);
        uint8_t absent;
        total += sn_kernel_run(bitmap, &(sn_hash){place, next_random(seed)}, 1, add, &absent);
    }
    return total;
}

/* Each load gives 4,000 false positives or more, so 10% is over four standard deviations. */
static void model_matches_a_simulation(void **state) {
    (void)state;
    enum {
        PROBES = 400000
    };
    static const struct {
        sn_geometry geometry;
        size_t items;
    } cases[] = {{{1, 1000, 64, 1}, 300000},
                 {{4, 1000, 64, 6}, 220000},
                 {{4, 1000, 128, 10}, 420000},
                 {{1, 1000, 512, 20}, 340000}};
    uint64_t seed = 1;
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        const sn_geometry *geometry = &cases[c].geometry;
        double items = (double)cases[c].items;
        size_t size = geometry->shards * sn_blocks_size(geometry);
        sn_bitmap bitmap = {*geometry, calloc(1, size), sn_blocks_size(geometry)};
        assert_non_null(bitmap.blocks);
        run_random(&bitmap, cases[c].items, true, &seed);

        double rate = 1 - (double)run_random(&bitmap, PROBES, false, &seed) / PROBES;
        assert_near(sn_error_rate(geometry, items), rate, rate / 10);
        uint64_t set_bits = sn_count_bits(bitmap.blocks, size);
        assert_near(sn_items_from_bits(geometry, set_bits), items, items / 100);
        assert_near(sn_fill_from_items(geometry, items), (double)set_bits / 8 / (double)size, 0.01);
        free(bitmap.blocks);
    }
}

static void empty_and_saturated_layers_have_finite_estimates(void **state) {
    (void)state;
    sn_geometry geometry = {1, 4, 64, 8};
    assert_near(sn_error_rate(&geometry, 0), 0, 0);
    assert_near(sn_error_rate(&geometry, 1e18), 1, 1e-9);
    assert_near(sn_items_from_bits(&geometry, 0), 0, 0);
    assert_true(isfinite(sn_items_from_bits(&geometry, 4 * 512)));
}

static void check_size(uint64_t capacity, double rate) {
    sn_geometry geometry = sn_size_layer(capacity, rate);
    assert_true(sn_geometry_valid(&geometry));
    assert_true(sn_error_rate(&geometry, (double)capacity) <= rate);
    double excess = 8 * (double)sn_layer_size(&geometry) / (double)capacity / sn_classic_bits(rate);
    if (capacity >= 1000000 && rate <= 1e-2 && excess > 1.15) {
        fail_msg("%g items at %g take %g times the optimum", (double)capacity, rate, excess);
    }
}

static void every_size_holds_its_rate_near_the_optimum(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (size_t r = 0; r < COUNT_OF(rates); r++) {
        for (uint64_t capacity = 1; capacity <= SEEN_MAX_CAPACITY; capacity *= 10) {
            check_size(capacity, rates[r]);
        }
    }
    for (int i = 0; i < 500; i++) {
        double capacity = pow(10, 6 + (double)(next_random(&seed) % 3000) / 1000);
        check_size((uint64_t)capacity, pow(10, -2 - (double)(next_random(&seed) % 7000) / 1000));
    }
}

/* Returns the error rate of one generation that has grown as far as it can. */
static double total_rate(const sn_root *root) {
    double total = 0;
    uint64_t capacity = 0;
    for (uint32_t level = 0; level <= SN_MAX_LEVEL; level++) {
        sn_layer layer = sn_version_1_layer(root, 0, level);
        assert_true(layer.capacity >= capacity && sn_geometry_valid(&layer.geometry));
        assert_true(sn_error_rate(&layer.geometry, (double)layer.capacity) <= layer.error_rate);
        capacity = layer.capacity;
        total += layer.error_rate;
    }
    return total;
}

static void error_shares_sum_below_one(void **state) {
    (void)state;
    static const double extremes[] = {SEEN_MAX_ERROR_RATE, 1e-4, SEEN_MIN_ERROR_RATE};
    for (size_t r = 0; r < COUNT_OF(extremes); r++) {
        sn_root root = {.capacity = 1000, .error_rate = extremes[r], .grows = true};
        assert_true(total_rate(&root) < root.error_rate);
        root.window_ms = 1000;
        assert_true(SN_LIVE_GENERATIONS * total_rate(&root) < root.error_rate);
    }
}

static void a_shrunk_layer_fits_and_keeps_its_rate(void **state) {
    (void)state;
    sn_root root = {
        .capacity = 1000000, .error_rate = 1e-4, .grows = true, .version_1_growth = true};
    sn_layer first = sn_version_1_layer(&root, 0, 0);
    sn_layer layer = sn_version_1_layer(&root, 0, 1);
    uint64_t room = root.max_size = sn_layer_size(&layer.geometry) / 3;
    assert_true(sn_next_layer(&root, &first, 1, 0, 0, &layer));
    assert_in_range(sn_layer_size(&layer.geometry), room * 3 / 4, room);
    assert_true(sn_error_rate(&layer.geometry, (double)layer.capacity) <= layer.error_rate);
    assert_false(sn_next_layer(&root, &first, 1, 0, room - room / 100, &layer));
}

/* Returns the error rate of one generation with `count` layers, and checks that each layer keeps
 * its share of that rate. */
static double small_steps_rate(const sn_root *root, size_t count) {
    sn_layer layers[SN_MAX_LAYERS] = {0};
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        sn_layer *layer = &layers[i];
        assert_true(sn_next_layer(root, layers, i, 0, 0, layer));
        assert_true(sn_geometry_valid(&layer->geometry));
        assert_true(sn_error_rate(&layer->geometry, (double)layer->capacity) <= layer->error_rate);
        total += layer->error_rate;
    }
    return total;
}

static void shares_of_small_steps_sum_below_one(void **state) {
    (void)state;
    static const double extremes[] = {SEEN_MAX_ERROR_RATE, 1e-4, SEEN_MIN_ERROR_RATE};
    for (size_t r = 0; r < COUNT_OF(extremes); r++) {
        sn_root root = {.capacity = 1, .error_rate = extremes[r], .grows = true};
        assert_true(small_steps_rate(&root, 64) < root.error_rate);
        root.window_ms = 1000;
        assert_true(SN_LIVE_GENERATIONS * small_steps_rate(&root, 32) < root.error_rate);
        root.window_ms = 0;
        root.expansion = 1;
        assert_true(small_steps_rate(&root, SN_MAX_LAYERS) < root.error_rate);
    }
}

/* From 1 to 1,000 times the first capacity, on a logarithmic scale. */
static void growth_in_small_steps_takes_few_bits(void **state) {
    (void)state;
    for (uint64_t capacity = 1000; capacity <= 100000000; capacity *= 10) {
        sn_root root = {.capacity = capacity, .error_rate = 1e-4, .grows = true};
        sn_layer layers[SN_MAX_LAYERS] = {0};
        size_t count = 0;
        double held = 0;
        double bits = 0;
        double sum = 0;
        for (int step = 0; step < 3000; step++) {
            double items = (double)capacity * pow(10, step / 1000.0);
            for (; held < items; count++) {
                assert_true(sn_next_layer(&root, layers, count, 0, 0, &layers[count]));
                held += (double)sn_items_when_full(&root, &layers[count]);
                bits += 8 * (double)sn_layer_size(&layers[count].geometry);
            }
            assert_true(bits / items <= 48);
            sum += bits / items;
        }
        assert_true(sum / 3000 <= 35);
    }
}

/* An item added at `now` lasts 1 to 1.5 windows, even by a clock that is as far off as allowed. */
static void check_lifetime(const sn_root *root, uint64_t now) {
    uint64_t generation = sn_generation_at(root, now);
    uint64_t skew = sn_skew_tolerance(root);
    assert_in_range(now, sn_generation_start(root, generation),
                    sn_generation_start(root, generation + 1) - 1);
    assert_in_range(sn_generation_expiry(root, generation) - now, root->window_ms + skew,
                    root->window_ms * 3 / 2 - skew);
    assert_true(sn_generation_expiry(root, generation - SN_LIVE_GENERATIONS) <= now);
}

static void an_item_lasts_one_to_one_and_a_half_windows(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (size_t w = 0; w < COUNT_OF(windows); w++) {
        sn_root root = {.window_ms = windows[w]};
        for (int i = 0; i < 100; i++) {
            uint64_t now = 2 * SN_MAX_DURATION_MS + next_random(&seed) % SN_MAX_DURATION_MS;
            uint64_t start = sn_generation_start(&root, sn_generation_at(&root, now));
            check_lifetime(&root, now);
            check_lifetime(&root, start);
            check_lifetime(&root, start - 1);
        }
    }
}

static void without_a_window_nothing_expires(void **state) {
    (void)state;
    sn_root root = {0};
    assert_int_equal(sn_generation_at(&root, UINT64_MAX), 0);
    assert_int_equal(sn_generation_expiry(&root, 0), UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(model_matches_a_simulation),
        cmocka_unit_test(empty_and_saturated_layers_have_finite_estimates),
        cmocka_unit_test(every_size_holds_its_rate_near_the_optimum),
        cmocka_unit_test(error_shares_sum_below_one),
        cmocka_unit_test(shares_of_small_steps_sum_below_one),
        cmocka_unit_test(growth_in_small_steps_takes_few_bits),
        cmocka_unit_test(a_shrunk_layer_fits_and_keeps_its_rate),
        cmocka_unit_test(an_item_lasts_one_to_one_and_a_half_windows),
        cmocka_unit_test(without_a_window_nothing_expires),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
