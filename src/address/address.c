/* The life of an sn_address: telling a file from a URL, freeing the result, and writing an address
 * back as text. url.c parses the URL itself. */
#include "address/address.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "address/url.h"
#include "core/percent.h"
#include "util/error.h"

enum {
    MAX_ADDRESS = 65536,
    MAX_FORMATTED_URL = 8192 /* enough for the most hosts, the longest name and the most seeds */
};

/* ---- Parsing ---- */

/* Sets `*field` to a copy of `text`, unless the field is set already or `text` is NULL or empty. */
static seen_status set_if_unset(char **field, const char *text) {
    if (*field != NULL || text == NULL || text[0] == '\0') {
        return SEEN_OK;
    }
    *field = strdup(text);
    return *field != NULL ? SEEN_OK : sn_out_of_memory();
}

static seen_status fill_passwords(const char *password, sn_address *address) {
    SN_TRY(set_if_unset(&address->credentials.password, password));
    SN_TRY(set_if_unset(&address->credentials.password, getenv("SEEN_PASSWORD")));
    SN_TRY(set_if_unset(&address->credentials.password, getenv("REDISCLI_AUTH")));
    if (address->sentinel_master == NULL) {
        return SEEN_OK;
    }
    return set_if_unset(&address->sentinel_credentials.password, getenv("SEEN_SENTINEL_PASSWORD"));
}

/* Returns whether `text`, which has no "://", looks like a mistyped URL. If such a text were taken
 * for a file, each worker would create a separate filter, and nobody would notice. */
static bool resembles_url(const char *text) {
    sn_span first_word = {text, strcspn(text, ":;/")};
    const char *rest = text + first_word.size;
    if (text[0] == '/' || text[0] == '.') {
        return false;
    }
    if (rest[0] != ':') { /* as in redis//host and redis;//host */
        return sn_url_is_scheme(first_word) &&
               (strncmp(rest, "//", 2) == 0 || strncmp(rest, ";//", 3) == 0);
    }
    size_t digits = strspn(rest + 1, "0123456789");
    bool has_port = digits > 0 && strchr("/?#,", rest[1 + digits]) != NULL;
    return sn_url_is_scheme(first_word)   /* redis:host */
           || first_word.size == 0        /* :memory */
           || has_port                    /* host:6379 */
           || rest[1] == '/'              /* reddis:/host */
           || strpbrk(rest, "@#") != NULL /* user:password@host */
           || strstr(rest, "]:") != NULL; /* [::1]:6379 */
}

static seen_status parse(const char *text, const char *password, sn_address *address) {
    if (text == NULL || text[0] == '\0') {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address is empty: give a path or a Redis URL");
    }
    if (strlen(text) > MAX_ADDRESS) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address is longer than %d bytes", MAX_ADDRESS);
    }
    const char *separator = strstr(text, "://");
    if (separator != NULL) {
        SN_TRY(sn_url_parse((sn_span){text, (size_t)(separator - text)}, sn_span_of(separator + 3),
                            address));
        return fill_passwords(password, address);
    }
    if (strcmp(text, ":memory:") == 0) {
        address->kind = SN_ADDRESS_MEMORY;
    } else if (resembles_url(text)) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "the address looks mistyped: write redis://host:port#name or :memory:, or "
                       "put ./ before a file's name");
    } else {
        address->kind = SN_ADDRESS_FILE;
    }
    return set_if_unset(&address->display, text);
}

seen_status sn_address_parse(const char *text, const char *password, sn_address *address) {
    memset(address, 0, sizeof *address);
    seen_status status = parse(text, password, address);
    if (status != SEEN_OK) {
        sn_address_free(address);
    }
    return status;
}

static void free_credentials(sn_credentials *credentials) {
    if (credentials->password != NULL) {
        explicit_bzero(credentials->password, strlen(credentials->password));
    }
    free(credentials->password);
    free(credentials->user);
}

void sn_address_free(sn_address *address) {
    free(address->display);
    free(address->name);
    free_credentials(&address->credentials);
    free(address->sentinel_master);
    free_credentials(&address->sentinel_credentials);
    free(address->cacert);
    free(address->cert);
    free(address->key);
    free(address->server_name);
    memset(address, 0, sizeof *address);
}

/* ---- Showing an address without its password ---- */

/* This works on the text and does not parse it, because the text may be a malformed address. */
void seen_show_address(const char *text, char *shown, size_t size) {
    text = text != NULL ? text : "";
    const char *slashes = strstr(text, ":/");
    if (slashes == NULL) {
        (void)snprintf(shown, size, "%s", text);
        return;
    }
    const char *host = slashes + 1 + strspn(slashes + 1, "/");
    int scheme_size = (int)(host - text);
    const char *at = strrchr(host, '@');
    const char *secret = strstr(host, "password=");
    if (at != NULL) {
        /* If the last '@' follows "password=", it may be inside that password. What follows it is
         * then no host, and must not be shown. */
        host = secret != NULL && secret < at ? "..." : at + 1;
    }
    /* For the same reason, a '#' in a URL with "password=" may be inside the password. */
    const char *name = secret == NULL ? strrchr(host, '#') : NULL;
    (void)snprintf(shown, size, "%.*s%.*s%s", scheme_size, text, (int)strcspn(host, "?#"), host,
                   name != NULL ? name : "");
}

/* ---- Addresses made from other addresses ---- */

/* Percent-encodes `text`, except for letters, digits, the characters of `kept` and
 * non-ASCII bytes. */
static void print_encoded(FILE *out, const char *text, const char *kept) {
    const sn_percent_rule rule = {.kept = kept, .keeps_high_bytes = true, .upper_case = true};
    for (char encoded[4]; *text != '\0'; text++) {
        (void)sn_percent_encode(text, 1, rule, encoded);
        (void)fputs(encoded, out);
    }
}

static void print_servers(FILE *out, const sn_address *address) {
    if (address->endpoints[0].port == 0) {
        (void)fputs("unix://", out);
        print_encoded(out, address->endpoints[0].host, "_-:./");
        return;
    }
    (void)fprintf(out, "redis%s%s://", address->tls ? "s" : "",
                  address->sentinel_master != NULL ? "+sentinel" : "");
    for (size_t i = 0; i < address->endpoint_count; i++) {
        const sn_endpoint *endpoint = &address->endpoints[i];
        bool ipv6 = strchr(endpoint->host, ':') != NULL;
        (void)fprintf(out, "%s%s", i > 0 ? "," : "", ipv6 ? "[" : "");
        print_encoded(out, endpoint->host, "_-:.");
        (void)fprintf(out, "%s:%u", ipv6 ? "]" : "", endpoint->port);
    }
    if (address->sentinel_master != NULL) {
        (void)fputc('/', out);
        print_encoded(out, address->sentinel_master, "_-:.");
    }
}

static void print_options(FILE *out, const sn_address *address) {
    const char *separator = "?";
    if (address->database != 0) {
        (void)fprintf(out, "?db=%" PRIu32, address->database);
        separator = "&";
    }
    if (address->layout == SN_LAYOUT_REDISBLOOM) {
        (void)fprintf(out, "%slayout=redisbloom", separator);
    } else if (address->layout == SN_LAYOUT_JAVA) {
        (void)fprintf(out, "%slayout=java&bits=%" PRIu64 "&seeds=", separator, address->java_bits);
        for (size_t i = 0; i < address->java_seed_count; i++) {
            (void)fprintf(out, "%s%" PRId32, i > 0 ? "," : "", address->java_seeds[i]);
        }
    }
}

seen_status sn_address_format(const sn_address *address, const char *name, char *url, size_t size) {
    FILE *out = fmemopen(url, size, "w");
    if (out == NULL) {
        return sn_out_of_memory();
    }
    print_servers(out, address);
    print_options(out, address);
    (void)fputc('#', out);
    print_encoded(out, name, "_-:.");
    bool fits = fflush(out) == 0 && !ferror(out) && (size_t)ftell(out) + 1 < size;
    (void)fclose(out);
    return fits ? SEEN_OK
                : sn_fail(SEEN_ERR_ARGUMENT, "the address %s is longer than %zu bytes",
                          address->display, size - 2);
}

bool sn_address_same_server(const sn_address *a, const sn_address *b) {
    if (a->kind != SN_ADDRESS_REDIS || b->kind != SN_ADDRESS_REDIS ||
        strcmp(a->sentinel_master != NULL ? a->sentinel_master : "",
               b->sentinel_master != NULL ? b->sentinel_master : "") != 0) {
        return false;
    }
    for (size_t i = 0; i < a->endpoint_count; i++) {
        for (size_t j = 0; j < b->endpoint_count; j++) {
            if (a->endpoints[i].port == b->endpoints[j].port &&
                strcmp(a->endpoints[i].host, b->endpoints[j].host) == 0) {
                return true;
            }
        }
    }
    return false;
}

seen_status sn_address_move(sn_address *address, const sn_address *server) {
    /* At first `moved` only borrows its strings. They are copied at the end. */
    sn_address moved = *server;
    moved.path = SN_PATH_AUTO;
    moved.database = address->database;
    moved.layout = address->layout;
    moved.java_bits = address->java_bits;
    memcpy(moved.java_seeds, address->java_seeds, sizeof moved.java_seeds);
    moved.java_seed_count = address->java_seed_count;
    moved.name = address->name;
    moved.named = true;
    char url[MAX_FORMATTED_URL];
    SN_TRY(sn_address_format(&moved, moved.name, url, sizeof url));
    char display[MAX_FORMATTED_URL];
    seen_show_address(url, display, sizeof display);
    moved.display = display;

    char **strings[] = {&moved.display,
                        &moved.name,
                        &moved.credentials.user,
                        &moved.credentials.password,
                        &moved.sentinel_master,
                        &moved.sentinel_credentials.user,
                        &moved.sentinel_credentials.password,
                        &moved.cacert,
                        &moved.cert,
                        &moved.key,
                        &moved.server_name};
    bool copied = true;
    for (size_t i = 0; i < sizeof strings / sizeof *strings; i++) {
        if (*strings[i] != NULL) {
            *strings[i] = strdup(*strings[i]);
            copied &= *strings[i] != NULL;
        }
    }
    sn_address_free(address);
    *address = moved;
    return copied ? SEEN_OK : sn_out_of_memory();
}
