/* Filters merge only if their layers have one shape, so equal parameters must give these in every
 * version and on every CPU. */
#include "support/testing.h"

#include "core/schedule.h"

typedef enum kind {
    FIXED,
    GROWING,
    WINDOWED
} kind;

static const struct {
    uint64_t capacity;
    double error_rate;
    kind kind;
    uint32_t level;
    uint64_t layer_capacity;
    sn_geometry geometry;
} pinned[] = {
    {1, 0.5, FIXED, 0, 1, {1, 1, 64, 1}},
    {1000, 0.01, FIXED, 0, 1000, {1, 23, 64, 5}},
    {100000, 1e-09, FIXED, 0, 100000, {19, 63, 512, 28}},
    {1000000, 0.0001, FIXED, 0, 1000000, {41, 511, 128, 10}},
    {10000000, 0.001, FIXED, 0, 10000000, {19, 16382, 64, 8}},
    {100000000, 0.0001, FIXED, 0, 100000000, {145, 14335, 128, 10}},
    {1000000000, 1e-06, FIXED, 0, 1000000000, {944, 16383, 256, 16}},
    {1000000000000, 1e-09, FIXED, 0, 1000000000000, {1423568, 8191, 512, 28}},
    {1000, 0.0001, GROWING, 0, 1088, {1, 15, 256, 11}},
    {1000000, 0.0001, GROWING, 0, 1062500, {29, 447, 256, 11}},
    {1000000, 0.0001, GROWING, 1, 4000000, {39, 1279, 256, 11}},
    {1000000, 0.0001, GROWING, 5, 256000000, {208, 16383, 256, 13}},
    {100000000, 0.01, GROWING, 2, 400000000, {180, 65534, 64, 8}},
    {1000000, 0.0001, WINDOWED, 0, 425000, {14, 383, 256, 12}},
    {1000000, 0.0001, WINDOWED, 1, 637500, {21, 447, 256, 14}},
    {1000000, 0.0001, WINDOWED, 2, 2550000, {37, 1023, 256, 14}},
    {100000000, 1e-06, WINDOWED, 0, 42500000, {74, 5119, 512, 16}},
};

static void test_layers_have_the_shapes_of_the_first_release(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(pinned); i++) {
        sn_root root = {.capacity = pinned[i].capacity,
                        .error_rate = pinned[i].error_rate,
                        .grows = pinned[i].kind != FIXED,
                        .window_ms = pinned[i].kind == WINDOWED ? 86400000 : 0};
        sn_layer layer = sn_version_1_layer(&root, 0, pinned[i].level);
        if (layer.capacity != pinned[i].layer_capacity ||
            !sn_geometry_equal(&layer.geometry, &pinned[i].geometry)) {
            fail_msg("row %zu has changed", i);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layers_have_the_shapes_of_the_first_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
