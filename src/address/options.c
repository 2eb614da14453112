/* Parses the ?name=value options of a URL, and checks that they agree. To add an option, give it a
 * value in `option`, a row in `rules` and a case in set_option.
 *
 * Throughout this file, `given` is an array that says for each option whether the URL has
 * had it. */
#include "address/url.h"

#include <stdlib.h>
#include <string.h>

#include "address/address.h"
#include "util/error.h"

typedef enum option {
    DB,
    PROXY,
    PATH,
    SENTINEL_USER,
    SENTINEL_PASSWORD,
    VERIFY,
    CACERT,
    CERT,
    KEY,
    SNI,
    LAYOUT,
    BITS,
    SEEDS,
    OPTION_COUNT
} option;

/* What the rest of the URL must have, for an option to make sense. */
typedef enum need {
    NEEDS_NOTHING,
    NEEDS_SENTINEL,
    NEEDS_TLS,
    NEEDS_JAVA
} need;

static const struct {
    const char *name;
    const char *takes; /* describes a valid value, for error messages */
    need needs;
} rules[OPTION_COUNT] = {
    [DB] = {"db", "a database number", NEEDS_NOTHING},
    [PROXY] = {"proxy", "yes or no", NEEDS_NOTHING},
    [PATH] = {"path", "auto, plain, bulk or module", NEEDS_NOTHING},
    [SENTINEL_USER] = {"sentinel_user", "a user's name", NEEDS_SENTINEL},
    [SENTINEL_PASSWORD] = {"sentinel_password", "a password", NEEDS_SENTINEL},
    [VERIFY] = {"verify", "yes or no", NEEDS_TLS},
    [CACERT] = {"cacert", "a PEM file's path", NEEDS_TLS},
    [CERT] = {"cert", "a PEM file's path", NEEDS_TLS},
    [KEY] = {"key", "a PEM file's path", NEEDS_TLS},
    [SNI] = {"sni", "a host's name", NEEDS_TLS},
    [LAYOUT] = {"layout", "java or redisbloom", NEEDS_NOTHING},
    [BITS] = {"bits", "a power of two up to 2147483648", NEEDS_JAVA},
    [SEEDS] = {"seeds", "up to 32 integers of 32 bits, with commas between", NEEDS_JAVA},
};

static const uint32_t default_java_bits = UINT32_C(1) << 27;
static const uint32_t max_java_bits = UINT32_C(1) << 31;
static const char default_java_seeds[] = "3,7,11,13,31,37,55";

/* ---- Values ---- */

/* Accepts "yes" or "no", and sets `*flag` to whether the value is `word_that_sets`. */
static bool read_yes_or_no(sn_span value, const char *word_that_sets, bool *flag) {
    *flag = sn_span_is(value, word_that_sets);
    return sn_span_is(value, "yes") || sn_span_is(value, "no");
}

static bool read_path(sn_span value, sn_path *path) {
    static const char *const names[] = {[SN_PATH_AUTO] = "auto",
                                        [SN_PATH_PLAIN] = "plain",
                                        [SN_PATH_BULK] = "bulk",
                                        [SN_PATH_MODULE] = "module"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (sn_span_is(value, names[i])) {
            *path = (sn_path)i;
            return true;
        }
    }
    return false;
}

static bool read_bits(sn_span value, sn_address *address) {
    uint32_t bits = 0;
    bool valid = sn_span_number(value, max_java_bits, &bits);
    address->java_bits = bits;
    return valid && __builtin_popcount(bits) == 1;
}

static bool read_seeds(sn_span list, sn_address *address) {
    while (list.at != NULL) {
        sn_span seed = sn_span_cut(&list, ',');
        bool negative = seed.size > 0 && seed.at[0] == '-';
        sn_span digits = negative ? (sn_span){seed.at + 1, seed.size - 1} : seed;
        uint32_t max_magnitude = negative ? (uint32_t)INT32_MAX + 1 : INT32_MAX;
        uint32_t magnitude = 0;
        if (address->java_seed_count == SN_MAX_JAVA_SEEDS ||
            !sn_span_number(digits, max_magnitude, &magnitude)) {
            return false;
        }
        address->java_seeds[address->java_seed_count++] =
            (int32_t)(negative ? -(int64_t)magnitude : magnitude);
    }
    return true;
}

/* Hands the string `*text` over to `*field`. Any text is valid, so it returns true. */
static bool move_string(char **text, char **field) {
    *field = *text;
    *text = NULL;
    return true;
}

/* Stores the decoded value `*text` in `address`, and returns whether it is valid. If the address
 * takes over the string, `*text` becomes NULL. */
static bool set_option(option which, char **text, sn_address *address) {
    sn_span value = sn_span_of(*text);
    switch (which) {
    case DB:
        return sn_span_number(value, INT32_MAX, &address->database);
    case PROXY:
        return read_yes_or_no(value, "yes", &address->proxy);
    case PATH:
        return read_path(value, &address->path);
    case SENTINEL_USER:
        return move_string(text, &address->sentinel_credentials.user);
    case SENTINEL_PASSWORD:
        return move_string(text, &address->sentinel_credentials.password);
    case VERIFY:
        return read_yes_or_no(value, "no", &address->tls_insecure);
    case CACERT:
        return move_string(text, &address->cacert);
    case CERT:
        return move_string(text, &address->cert);
    case KEY:
        return move_string(text, &address->key);
    case SNI:
        return move_string(text, &address->server_name);
    case LAYOUT:
        address->layout = sn_span_is(value, "java") ? SN_LAYOUT_JAVA : SN_LAYOUT_REDISBLOOM;
        return sn_span_is(value, "java") || sn_span_is(value, "redisbloom");
    case BITS:
        return read_bits(value, address);
    case SEEDS:
        return read_seeds(value, address);
    case OPTION_COUNT:
        break;
    }
    return false;
}

/* ---- One option ---- */

/* Returns whether an error message may quote `text`. Nothing after a sentinel_password may be
 * quoted, because it could be the rest of a password that has an unescaped '&'. */
static bool may_quote(sn_span text, const bool *given) {
    return !given[SENTINEL_PASSWORD] && sn_span_is_word(text, "_-.,^");
}

static seen_status refuse_name(sn_span name, const bool *given) {
    if (!may_quote(name, given)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address has an unknown option: write "
                                          "?first=1&second=2, and '&' in a password as %%26");
    }
    bool credential = sn_span_is(name, "password") || sn_span_is(name, "username");
    return sn_fail(SEEN_ERR_ARGUMENT, "unknown option '%.*s' in the address%s", SN_SPAN_ARGS(name),
                   credential ? ": write USER:PASSWORD@ before the host" : "");
}

static seen_status refuse_value(option which, sn_span value, const bool *given) {
    if (!may_quote(value, given)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the option '%s' takes %s", rules[which].name,
                       rules[which].takes);
    }
    return sn_fail(SEEN_ERR_ARGUMENT, "the option '%s' takes %s, not '%.*s'", rules[which].name,
                   rules[which].takes, SN_SPAN_ARGS(value));
}

/* Parses one "name=value". */
static seen_status parse_option(sn_span pair, bool *given, sn_address *address) {
    sn_span value = pair;
    sn_span name = sn_span_cut(&value, '=');
    option which = DB;
    while (which < OPTION_COUNT && !sn_span_is(name, rules[which].name)) {
        which++;
    }
    if (which == OPTION_COUNT) {
        return refuse_name(name, given);
    }
    if (given[which]) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address gives '%s' twice", rules[which].name);
    }
    given[which] = true;
    if (value.size == 0) {
        return refuse_value(which, value, given);
    }
    char *text = NULL;
    SN_TRY(which == SENTINEL_PASSWORD ? sn_span_decode(value, rules[which].name, &text)
                                      : sn_span_decode_public(value, rules[which].name, &text));
    bool valid = set_option(which, &text, address);
    free(text);
    return valid ? SEEN_OK : refuse_value(which, value, given);
}

/* ---- The options together ---- */

/* Returns the words for what the address lacks, or NULL if it meets the need. */
static const char *unmet_need(need needs, const sn_address *address) {
    if (needs == NEEDS_SENTINEL && address->sentinel_master == NULL) {
        return "Sentinel: use redis+sentinel://";
    }
    if (needs == NEEDS_TLS && !address->tls) {
        return "TLS: use rediss:// or rediss+sentinel://";
    }
    return needs == NEEDS_JAVA && address->layout != SN_LAYOUT_JAVA ? "layout=java" : NULL;
}

/* Returns why two of the options contradict each other, or NULL if none do. */
static const char *find_conflict(const sn_address *address) {
    bool bulk_or_module = address->path == SN_PATH_BULK || address->path == SN_PATH_MODULE;
    if (address->key != NULL && address->cert == NULL) {
        return "the option 'key' needs 'cert'";
    }
    if (address->layout == SN_LAYOUT_JAVA && bulk_or_module) {
        return "layout=java cannot use path=bulk or path=module";
    }
    if (address->layout == SN_LAYOUT_REDISBLOOM && (bulk_or_module || address->proxy)) {
        return "layout=redisbloom cannot use path=bulk, path=module or proxy=yes";
    }
    if (address->proxy && bulk_or_module) {
        return "proxy=yes cannot carry path=bulk or path=module";
    }
    if (address->proxy && address->database != 0) {
        return "proxy=yes cannot select a database: set it in the proxy";
    }
    if (address->proxy && address->sentinel_master != NULL) {
        return "proxy=yes does not fit a Sentinel address";
    }
    return NULL;
}

static seen_status check_agreement(const bool *given, const sn_address *address) {
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        const char *missing = given[i] ? unmet_need(rules[i].needs, address) : NULL;
        if (missing != NULL) {
            return sn_fail(SEEN_ERR_ARGUMENT, "the option '%s' needs %s", rules[i].name, missing);
        }
    }
    const char *reason = find_conflict(address);
    return reason == NULL ? SEEN_OK : sn_fail(SEEN_ERR_ARGUMENT, "%s", reason);
}

static seen_status fill_defaults(const bool *given, sn_address *address) {
    if (address->layout == SN_LAYOUT_JAVA && !given[BITS]) {
        address->java_bits = default_java_bits;
    }
    if (address->layout == SN_LAYOUT_JAVA && !given[SEEDS]) {
        (void)read_seeds(sn_span_of(default_java_seeds), address);
    }
    if (address->cert != NULL && address->key == NULL) {
        address->key = strdup(address->cert);
        return address->key != NULL ? SEEN_OK : sn_out_of_memory();
    }
    return SEEN_OK;
}

seen_status sn_url_parse_options(sn_span database, sn_span query, sn_address *address) {
    bool given[OPTION_COUNT] = {[DB] = database.size > 0};
    if (given[DB] && !sn_span_number(database, INT32_MAX, &address->database)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the database in the address must be a number, as in /0; "
                                          "a filter's name goes after '#'");
    }
    while (query.at != NULL) {
        sn_span pair = sn_span_cut(&query, '&');
        if (pair.size > 0) {
            SN_TRY(parse_option(pair, given, address));
        }
    }
    SN_TRY(check_agreement(given, address));
    return fill_defaults(given, address);
}
