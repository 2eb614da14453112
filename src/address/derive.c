#include "address/derive.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "address/parse.h"
#include "core/percent.h"
#include "util/error.h"

enum {
    MAX_URL = 8192 /* more than the most hosts, the longest name and the most seeds take */
};

static void print_encoded(FILE *out, const char *text, const char *kept) {
    for (char encoded[4]; *text != '\0'; text++) {
        (void)sn_percent_encode(text, 1, (sn_percent_rule){kept, true, true}, encoded);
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
    sn_address moved = *server;
    moved.path = SN_PATH_AUTO;
    moved.database = address->database;
    moved.layout = address->layout;
    moved.java_bits = address->java_bits;
    memcpy(moved.java_seeds, address->java_seeds, sizeof moved.java_seeds);
    moved.java_seed_count = address->java_seed_count;
    moved.name = address->name;
    moved.named = true;
    char url[MAX_URL];
    SN_TRY(sn_address_format(&moved, moved.name, url, sizeof url));
    char display[MAX_URL];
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
