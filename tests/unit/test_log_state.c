/* Tests the count of items that readers derive from the records of a mirrored filter's log. */
#include "set/mirror/record.h"
#include "support/testing.h"

/* Applies an add of `count` hashes to a layer that takes 100 items, and returns the layer's
 * count. */
static uint64_t items_after(sn_log_state *state, uint32_t count, uint64_t surplus) {
    sn_log_record record = {
        .kind = SN_RECORD_ADD, .count = count, .surplus = surplus, .limit = 100};
    sn_log_state_advance(state, &record);
    return state->items[0];
}

static void an_outdated_add_does_not_overfill_the_count(void **unused) {
    (void)unused;
    sn_log_state state = {0};
    assert_int_equal(items_after(&state, 40, 0), 40);
    assert_int_equal(items_after(&state, 40, 0), 80); /* a racing writer sends the same items */
    assert_int_equal(items_after(&state, 0, 40), 40); /* that writer then corrects the count */
    assert_int_equal(items_after(&state, 70, 40), 100);
    assert_int_equal(items_after(&state, 40, 0), 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_outdated_add_does_not_overfill_the_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
