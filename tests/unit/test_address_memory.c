/* Compiles the address parser over an allocator that counts, and that fails on cue. */
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int until_failure;
static int live_blocks;

static void *counted(void *block) {
    if (until_failure-- == 0) {
        free(block);
        return NULL;
    }
    live_blocks++;
    return block;
}

static void counted_free(void *block) {
    live_blocks -= block != NULL;
    free(block);
}

static int counted_asprintf(char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(text, format, arguments);
    va_end(arguments);
    return size >= 0 && counted(*text) != NULL ? size : -1;
}

#undef asprintf
#define asprintf counted_asprintf
#define calloc(count, size) counted(calloc(count, size))
#define strdup(text) counted(strdup(text))
#define free counted_free

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "address/address.c"
#include "address/options.c"
#include "address/span.c"
#include "address/url.c"
/* NOLINTEND(bugprone-suspicious-include) */

static void any_failed_allocation_is_an_error_with_no_leak(void **state) {
    (void)state;
    static const char *const texts[] = {
        "crawl.seen", "unix://me:pw@/redis.sock#crawl",
        "rediss+sentinel://me:@h/m?sentinel_user=u&sentinel_password=p&cacert=a&cert=b&sni=c&db=1"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        seen_status status = SEEN_ERR_MEMORY;
        for (int failing = 0; status != SEEN_OK; failing++) {
            sn_address address;
            until_failure = failing;
            status = sn_address_parse(texts[i], "password", &address);
            assert_int_equal(status, until_failure < 0 ? SEEN_ERR_MEMORY : SEEN_OK);
            if (status == SEEN_OK) {
                assert_true(failing >= 1);
                sn_address_free(&address);
            }
            assert_int_equal(live_blocks, 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_failed_allocation_is_an_error_with_no_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
