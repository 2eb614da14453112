/* Tests the parser of addresses: what it accepts, and that its errors never show a password. */
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "address/address.h"

static sn_address address;

static void parse_with(const char *text, const char *password) {
    sn_address_free(&address);
    if (sn_address_parse(text, password, &address) != SEEN_OK) {
        fail_msg("%s was refused: %s", text, seen_last_error());
    }
}

static void parse(const char *text) {
    parse_with(text, NULL);
}

/* The passwords in these tests are made of the letter Z, which no message has. So a Z in a message
 * means that a password has leaked. */
static void assert_refused(const char *text, const char *cause) {
    sn_address refused;
    if (sn_address_parse(text, NULL, &refused) != SEEN_ERR_ARGUMENT) {
        fail_msg("%s was not refused", text);
    }
    if (strstr(seen_last_error(), cause) == NULL || strchr(seen_last_error(), 'Z') != NULL) {
        fail_msg("%s gave: %s", text, seen_last_error());
    }
}

static void assert_all_refused(const char *const cases[][2], size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_refused(cases[i][0], cases[i][1]);
    }
}

static void assert_endpoint(size_t index, const char *host, int port) {
    assert_in_range(address.endpoint_count, index + 1, SN_MAX_ENDPOINTS);
    assert_string_equal(address.endpoints[index].host, host);
    assert_int_equal(address.endpoints[index].port, port);
}

static int reset(void **state) {
    (void)state;
    sn_address_free(&address);
    return unsetenv("SEEN_PASSWORD") | unsetenv("REDISCLI_AUTH") |
           unsetenv("SEEN_SENTINEL_PASSWORD");
}

static void takes_paths_as_typed(void **state) {
    (void)state;
    static const char *const paths[] = {"crawl.seen", "redis",          "redis/crawl",
                                        "/data/a:1",  "./redis:host#x", "a%20b#c?d",
                                        "me@x.seen",  "at-12:30.seen"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        parse_with(paths[i], "unused");
        assert_int_equal(address.kind, SN_ADDRESS_FILE);
        assert_string_equal(address.display, paths[i]);
        assert_null(address.credentials.password);
    }
    parse(":memory:");
    assert_int_equal(address.kind, SN_ADDRESS_MEMORY);
    assert_string_equal(address.display, ":memory:");
}

static void makes_no_file_of_a_near_miss(void **state) {
    (void)state;
    static const char *const misses[] = {
        "redis:/host",  "redis:host#x",   "REDIS:host", "redis//host", "redis;//host",
        "unix:/a.sock", "localhost:6379", "h:6379#x",   "[::1]:6379",  "user:Z@host",
        ":Z@host",      ":memory",        "reds:/host"};
    for (size_t i = 0; i < COUNT_OF(misses); i++) {
        assert_refused(misses[i], "redis://host:port#name");
    }
}

static void has_defaults(void **state) {
    (void)state;
    parse("redis://host");
    assert_int_equal(address.kind, SN_ADDRESS_REDIS);
    assert_endpoint(0, "host", 6379);
    assert_string_equal(address.name, "default");
    assert_string_equal(address.display, "redis://host");
    assert_false(address.named || address.tls || address.proxy ||
                 (address.layout == SN_LAYOUT_JAVA));
    assert_true(address.database == 0 && address.path == SN_PATH_AUTO);
    assert_true(address.credentials.password == NULL && address.sentinel_master == NULL);
}

static void decodes_every_part(void **state) {
    (void)state;
    parse("Valkey://m%65:Z%40%23%2f:+%25@a,10.0.0.2:7001,[::1],[fe80::1%25eth0]:65535/12"
          "?path=%62ulk&proxy=no#my%20crawl/1");
    assert_string_equal(address.credentials.user, "me");
    assert_string_equal(address.credentials.password, "Z@#/:+%");
    assert_int_equal(address.endpoint_count, 4);
    assert_endpoint(0, "a", 6379);
    assert_endpoint(1, "10.0.0.2", 7001);
    assert_endpoint(2, "::1", 6379);
    assert_endpoint(3, "fe80::1%eth0", 65535);
    assert_int_equal(address.database, 12);
    assert_true(address.path == SN_PATH_BULK && !address.proxy && address.named);
    assert_string_equal(address.name, "my crawl/1");
    assert_string_equal(address.display,
                        "valkey://a,10.0.0.2:7001,[::1],[fe80::1%25eth0]:65535/12#my%20crawl/1");
    parse("redis://h/?proxy=yes&path=plain&");
    assert_true(address.proxy && address.path == SN_PATH_PLAIN);
}

static void reads_tls(void **state) {
    (void)state;
    parse("rediss://h?cacert=/my%20ca.pem&cert=c.pem&key=k.pem&sni=name");
    assert_true(address.tls && !address.tls_insecure);
    assert_string_equal(address.cacert, "/my ca.pem");
    assert_string_equal(address.cert, "c.pem");
    assert_string_equal(address.key, "k.pem");
    assert_string_equal(address.server_name, "name");
    parse("valkeys://h?verify=no&cert=both.pem");
    assert_true(address.tls && address.tls_insecure);
    assert_string_equal(address.key, "both.pem");
    parse("rediss://h?verify=yes");
    assert_false(address.tls_insecure);
}

static void reads_sentinel(void **state) {
    (void)state;
    parse("rediss+sentinel://:Z@h1,h2:5000/main/3?sentinel_user=u&sentinel_password=Z%26Z=#crawl");
    assert_true(address.tls);
    assert_endpoint(0, "h1", 26379);
    assert_endpoint(1, "h2", 5000);
    assert_string_equal(address.sentinel_master, "main");
    assert_int_equal(address.database, 3);
    assert_null(address.credentials.user);
    assert_string_equal(address.sentinel_credentials.user, "u");
    assert_string_equal(address.sentinel_credentials.password, "Z&Z=");
    assert_string_equal(address.display, "rediss+sentinel://h1,h2:5000/main/3#crawl");
}

static void reads_unix_sockets(void **state) {
    (void)state;
    parse("unix://me:Z@/run/redis%401/a,b.sock?db=2#crawl");
    assert_endpoint(0, "/run/redis@1/a,b.sock", 0);
    assert_string_equal(address.credentials.password, "Z");
    assert_int_equal(address.database, 2);
    assert_string_equal(address.display, "unix:///run/redis%401/a,b.sock#crawl");
}

static void reads_the_java_layout(void **state) {
    (void)state;
    static const int32_t usual[] = {3, 7, 11, 13, 31, 37, 55};
    static const int32_t extreme[] = {INT32_MIN, -5, INT32_MAX};
    parse("redis://:Z@h?layout=java#redis:bloom:filter");
    assert_string_equal(address.name, "redis:bloom:filter");
    assert_true((address.layout == SN_LAYOUT_JAVA) && address.java_bits == 134217728 &&
                address.java_seed_count == 7);
    assert_memory_equal(address.java_seeds, usual, sizeof usual);
    parse("redis://h?seeds=-2147483648,-5,2147483647&bits=2147483648&layout=java");
    assert_true(address.java_bits == 2147483648 && address.java_seed_count == 3);
    assert_memory_equal(address.java_seeds, extreme, sizeof extreme);
}

static void takes_the_nearest_password(void **state) {
    (void)state;
    assert_int_equal(setenv("REDISCLI_AUTH", "fourth", 1) | setenv("SEEN_PASSWORD", "", 1), 0);
    parse("redis://me:@h");
    assert_string_equal(address.credentials.password, "fourth");
    assert_int_equal(setenv("SEEN_PASSWORD", "third%", 1), 0);
    parse("redis+sentinel://h/m");
    assert_string_equal(address.credentials.password, "third%");
    assert_null(address.sentinel_credentials.password);
    assert_int_equal(setenv("SEEN_SENTINEL_PASSWORD", "watch", 1), 0);
    parse_with("redis+sentinel://h/m", "second");
    assert_string_equal(address.credentials.password, "second");
    assert_string_equal(address.sentinel_credentials.password, "watch");
    parse_with("redis+sentinel://:first@h/m?sentinel_password=own", "second");
    assert_string_equal(address.credentials.password, "first");
    assert_string_equal(address.sentinel_credentials.password, "own");
}

static void hints_at_misplaced_passwords_without_showing_them(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"redis://:Z#Z@h", "%23"},
        {"redis://me:12#Z@h", "%23"},
        {"redis://me:12/3?Z@h#n", "%2F"},
        {"redis://:Z?Z@h", "%3F"},
        {"redis://:Z@Z@h", "'@' in a password as %40"},
        {"redis://:Z@Z#Z@h", "'@' in a password as %40"},
        {"unix://:Z/Z@/a.sock", "%2F"},
        {"redis://h#me@example", "%40"},
        {"redis://:Z%Z@h", "%25"},
        {"redis://:Z%4@h", "%25"},
        {"redis://:Z%00@h", "NUL"},
        {"redis://Z@h", ":PASSWORD@"},
        {"redis://:Z", "host is missing"},
        {"redis://me:Z", "port"},
        {"redis://h:1:Z", "two ':'"},
        {"redis://h/Z", "database"},
        {"redis://h,password=Z", "host"},
        {"redis://h?password=Z", "USER:PASSWORD@"},
        {"me:Z@redis://h", "must start with its scheme"},
        {"redis+sentinel://h/m?sentinel_password=Z&Z", "%26"},
        {"redis+sentinel://h/m?sentinel_password=Z&path=Z", "'path' takes"},
        {"redis+sentinel://h/m?sentinel_password=Z#Z#n", "%23"},
        {"redis+sentinel://h/m?sentinel_password=Z@Z", "%40"},
        {"redis+sentinel://h/m?sentinel_password:Z", "unknown option"},
        {"redis+sentinel://h/m#n?sentinel_password=Z", "before #name"},
        {"redis+sentinel://h/m#n&sentinel_password=Z", "runs into an option"},
        {"redis+sentinel://h/m&sentinel_password=Z", "runs into an option"},
        {"rediss+sentinel://h/m?cacert=a?sentinel_password=Z", "runs into an option"},
    };
    assert_all_refused(cases, COUNT_OF(cases));
}

static void names_what_is_wrong(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {NULL, "empty"},
        {"", "empty"},
        {"http://:Z@h", "unknown scheme 'http'"},
        {"redis://h#crawl\r", "line ending"},
        {"redis://", "host is missing"},
        {"redis://a,,b", "host is missing"},
        {"redis://h:", "port"},
        {"redis://h:0", "port"},
        {"redis://h:65536", "port"},
        {"redis://h:18446744073709551617", "port"},
        {"redis://::1", "brackets"},
        {"redis://[::1", "IPv6"},
        {"redis://[::1]6379", "IPv6"},
        {"redis://[name]", "IPv6"},
        {"redis://h/crawl", "after '#'"},
        {"redis://h#", "name, after '#', is empty"},
        {"redis://h#a%00", "NUL"},
        {"redis+sentinel://h", "master's name"},
        {"unix://run/redis.sock", "absolute path"},
        {"redis://h?colour=red", "unknown option 'colour'"},
        {"redis://h?path=fast", "auto, plain, bulk or module, not 'fast'"},
        {"redis://h?proxy", "'proxy' takes yes or no"},
        {"rediss://h?verify=maybe", "'verify' takes yes or no"},
        {"rediss://h?cacert=", "'cacert' takes"},
        {"redis://h?db=-1", "'db' takes"},
        {"redis://h/1?db=2", "'db' twice"},
        {"redis://h?layout=go", "'layout' takes java"},
        {"redis://h?layout=java&bits=0", "power of two"},
        {"redis://h?layout=java&bits=1000", "power of two"},
        {"redis://h?layout=java&bits=4294967296", "power of two"},
        {"redis://h?layout=java&seeds=3,", "'seeds' takes"},
        {"redis://h?layout=java&seeds=2147483648", "'seeds' takes"},
        {"redis://h?cacert=ca.pem", "'cacert' needs TLS"},
        {"rediss://h?key=k.pem", "'key' needs 'cert'"},
        {"redis://h?layout=redisbloom&bits=64", "'bits' needs layout=java"},
        {"redis://h?layout=redisbloom&proxy=yes", "layout=redisbloom cannot use"},
        {"redis://h?bits=64", "'bits' needs layout=java"},
        {"redis://h?sentinel_password=Z", "needs Sentinel"},
        {"redis://h?proxy=yes&path=bulk", "proxy=yes cannot carry"},
        {"redis://h?path=module&proxy=yes", "proxy=yes cannot carry"},
        {"redis://h/1?proxy=yes", "cannot select a database"},
        {"redis+sentinel://h/m?proxy=yes", "does not fit a Sentinel"},
        {"redis://h?layout=java&path=bulk", "layout=java cannot use"},
    };
    assert_all_refused(cases, COUNT_OF(cases));
}

static void assert_limit(const char *start, const char *piece, size_t most, const char *cause) {
    char text[1024];
    char *end = stpcpy(text, start);
    for (size_t i = 0; i < most; i++) {
        end = stpcpy(end, piece);
    }
    parse(text);
    (void)stpcpy(end, piece);
    assert_refused(text, cause);
}

static void takes_each_limit_and_no_more(void **state) {
    (void)state;
    assert_limit("redis://h#", "%41", SN_MAX_NAME, "longer than 200");
    assert_limit("redis://", "h", 255, "longer than 255");
    assert_limit("redis://[::1]", ",h", SN_MAX_ENDPOINTS - 1, "more than 16 hosts");
    assert_limit("unix:///", "s", 106, "longer than 107");
    assert_limit("redis://h?layout=java&seeds=1", ",2", SN_MAX_JAVA_SEEDS - 1, "up to 32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_paths_as_typed),
        cmocka_unit_test(makes_no_file_of_a_near_miss),
        cmocka_unit_test(has_defaults),
        cmocka_unit_test(decodes_every_part),
        cmocka_unit_test(reads_tls),
        cmocka_unit_test(reads_sentinel),
        cmocka_unit_test(reads_unix_sockets),
        cmocka_unit_test(reads_the_java_layout),
        cmocka_unit_test_teardown(takes_the_nearest_password, reset),
        cmocka_unit_test(hints_at_misplaced_passwords_without_showing_them),
        cmocka_unit_test(names_what_is_wrong),
        cmocka_unit_test(takes_each_limit_and_no_more),
    };
    return cmocka_run_group_tests(tests, reset, reset);
}
