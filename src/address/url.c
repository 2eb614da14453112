/* Parses a Redis URL, which has one of these forms. options.c parses the options.
 *
 *     redis://[credentials@]hosts[/database][?options][#name]
 *     redis+sentinel://[credentials@]hosts/master[/database][?options][#name]
 *     unix://[credentials@]/path[?options][#name]
 */
#include "address/url.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "address/address.h"
#include "util/error.h"

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379
};

/* ---- The scheme ---- */

typedef enum transport {
    DIRECT,
    SENTINEL,
    UNIX_SOCKET
} transport;

typedef struct url_scheme {
    const char *name;
    transport via;
    bool tls;
} url_scheme;

static const url_scheme schemes[] = {
    {"redis", DIRECT, false},
    {"rediss", DIRECT, true},
    {"valkey", DIRECT, false},
    {"valkeys", DIRECT, true},
    {"redis+sentinel", SENTINEL, false},
    {"rediss+sentinel", SENTINEL, true},
    {"valkey+sentinel", SENTINEL, false},
    {"valkeys+sentinel", SENTINEL, true},
    {"unix", UNIX_SOCKET, false},
};

static const url_scheme *find_scheme(sn_span name) {
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++) {
        if (name.size == strlen(schemes[i].name) &&
            strncasecmp(name.at, schemes[i].name, name.size) == 0) {
            return &schemes[i];
        }
    }
    return NULL;
}

bool sn_url_is_scheme(sn_span name) {
    return find_scheme(name) != NULL;
}

static seen_status refuse_scheme(sn_span name) {
    static const char known[] = "redis://, rediss://, redis+sentinel:// or unix://";
    if (!sn_span_is_word(name, "+-.")) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a URL must start with its scheme: %s", known);
    }
    return sn_fail(SEEN_ERR_ARGUMENT, "unknown scheme '%.*s': use %s, or a file's path",
                   SN_SPAN_ARGS(name), known);
}

/* ---- The credentials ---- */

static seen_status refuse_delimiters(sn_span credentials) {
    for (size_t i = 0; i < credentials.size; i++) {
        char c = credentials.at[i];
        if (strchr("#/?@", c) != NULL) {
            return sn_fail(SEEN_ERR_ARGUMENT,
                           "the address is ambiguous: write '%c' in a password as %%%02X, and any "
                           "'@' but the one before the host as %%40",
                           c, (unsigned)c);
        }
    }
    return SEEN_OK;
}

/* Takes "user:password@" from the start of `rest`. The credentials run to the last '@' of the URL.
 * The standard ends them at the first '/', '?' or '#', but that would take pieces of an unescaped
 * password for the host and the name, and then print those pieces in messages. */
static seen_status take_credentials(sn_span *rest, sn_credentials *credentials) {
    const char *end = memrchr(rest->at, '@', rest->size);
    if (end == NULL) {
        return SEEN_OK;
    }
    sn_span password = {rest->at, (size_t)(end - rest->at)};
    *rest = (sn_span){end + 1, rest->size - password.size - 1};
    SN_TRY(refuse_delimiters(password));
    sn_span user = sn_span_cut(&password, ':');
    if (password.at == NULL && user.size > 0) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "the address is ambiguous, as one word before '@' may be a user or a "
                       "password: write :PASSWORD@, USER:PASSWORD@ or USER:@");
    }
    if (user.size > 0) {
        SN_TRY(sn_span_decode(user, "the user", &credentials->user));
    }
    if (password.size > 0) {
        SN_TRY(sn_span_decode(password, "the password", &credentials->password));
    }
    return SEEN_OK;
}

/* ---- The servers ---- */

static const char host_punctuation[] = ".-_";

/* Takes "[address]" or "[address%25zone]" from the start of `text`. Afterwards `text` is the port
 * that follows, or is absent. */
static seen_status take_ipv6(sn_span *text, sn_endpoint *endpoint) {
    sn_span zone = sn_span_cut(text, ']');
    sn_span ip = sn_span_cut(&zone, '%');
    bool closed = text->at != NULL && sn_span_cut(text, ':').size == 0;
    /* "%25" is an escaped '%', but a bare '%' may start the zone too. */
    if (zone.size > 2 && memcmp(zone.at, "25", 2) == 0) {
        zone = (sn_span){zone.at + 2, zone.size - 2};
    }
    struct in6_addr binary;
    int size = snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)ip.size - 1, ip.at + 1);
    if (!closed || inet_pton(AF_INET6, endpoint->host, &binary) != 1 ||
        ip.size + zone.size >= sizeof endpoint->host ||
        (zone.at != NULL && !sn_span_is_word(zone, host_punctuation))) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a host in brackets must be IPv6, as in [::1]:6379");
    }
    if (zone.at != NULL) {
        endpoint->host[size] = '%';
        memcpy(endpoint->host + size + 1, zone.at, zone.size);
    }
    return SEEN_OK;
}

/* Takes a name or an IPv4 address from the start of `text`. Afterwards `text` is the port that
 * follows, or is absent. */
static seen_status take_host(sn_span *text, sn_endpoint *endpoint) {
    sn_span host = sn_span_cut(text, ':');
    if (sn_span_has(*text, ':')) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a host in the address has two ':'; IPv6 goes in "
                                          "brackets, as in [::1]:6379");
    }
    if (host.size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a host is missing from the address");
    }
    if (host.size >= sizeof endpoint->host) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a host in the address is longer than %zu bytes",
                       sizeof endpoint->host - 1);
    }
    if (!sn_span_is_word(host, host_punctuation)) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a host in the address may have only letters, digits, '.', '-' and '_'");
    }
    memcpy(endpoint->host, host.at, host.size);
    return SEEN_OK;
}

static seen_status parse_endpoint(sn_span text, uint16_t default_port, sn_endpoint *endpoint) {
    uint32_t port = default_port;
    bool bracketed = text.size > 0 && text.at[0] == '[';
    SN_TRY(bracketed ? take_ipv6(&text, endpoint) : take_host(&text, endpoint));
    if (text.at != NULL && (!sn_span_number(text, UINT16_MAX, &port) || port == 0)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a port in the address is not a number from 1 to 65535");
    }
    endpoint->port = (uint16_t)port;
    return SEEN_OK;
}

/* Parses host[:port][,host[:port]...]. */
static seen_status parse_hosts(sn_span hosts, uint16_t default_port, sn_address *address) {
    while (hosts.at != NULL) {
        if (address->endpoint_count == SN_MAX_ENDPOINTS) {
            return sn_fail(SEEN_ERR_ARGUMENT, "the address has more than %d hosts",
                           SN_MAX_ENDPOINTS);
        }
        sn_endpoint *endpoint = &address->endpoints[address->endpoint_count++];
        SN_TRY(parse_endpoint(sn_span_cut(&hosts, ','), default_port, endpoint));
    }
    return SEEN_OK;
}

static seen_status parse_socket(sn_span path, sn_address *address) {
    const size_t longest = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;
    if (path.size < 2 || path.at[0] != '/') {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a socket needs its absolute path, as in unix:///run/redis/redis.sock");
    }
    char *decoded = NULL;
    SN_TRY(sn_span_decode_public(path, "the socket's path", &decoded));
    sn_endpoint *endpoint = &address->endpoints[address->endpoint_count++];
    int size = snprintf(endpoint->host, sizeof endpoint->host, "%s", decoded);
    free(decoded);
    if ((size_t)size > longest) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the socket's path is longer than %zu bytes", longest);
    }
    return SEEN_OK;
}

/* Takes the hosts or the socket from `location`, and the name of the master after sentinels.
 * Afterwards `location` is the database number, or is absent. */
static seen_status take_server(transport via, sn_span *location, sn_address *address) {
    if (via == UNIX_SOCKET) {
        sn_span path = *location;
        *location = (sn_span){NULL, 0};
        return parse_socket(path, address);
    }
    sn_span hosts = sn_span_cut(location, '/');
    if (via == DIRECT) {
        return parse_hosts(hosts, REDIS_PORT, address);
    }
    SN_TRY(parse_hosts(hosts, SENTINEL_PORT, address));
    sn_span master = sn_span_cut(location, '/');
    if (master.size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a Sentinel address needs the master's name, as in "
                                          "redis+sentinel://host/mymaster");
    }
    return sn_span_decode_public(master, "the master's name", &address->sentinel_master);
}

/* ---- The whole URL ---- */

static seen_status refuse_control_characters(sn_span text) {
    for (size_t i = 0; i < text.size; i++) {
        if ((unsigned char)text.at[i] < ' ' || text.at[i] == 0x7f) {
            return sn_fail(SEEN_ERR_ARGUMENT,
                           "the address has a line ending or another control character");
        }
    }
    return SEEN_OK;
}

static seen_status parse_name(sn_span fragment, sn_address *address) {
    address->named = fragment.at != NULL;
    if (sn_span_has(fragment, '#')) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "the address has a second '#': in a name or a password, write it as %%23");
    }
    if (sn_span_has(fragment, '?')) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "?options go before #name; in a name or a password, write '?' as %%3F");
    }
    SN_TRY(sn_span_decode_public(address->named ? fragment : sn_span_of("default"),
                                 "the filter's name", &address->name));
    if (address->name[0] == '\0') {
        return sn_fail(SEEN_ERR_ARGUMENT, "the filter's name, after '#', is empty");
    }
    if (strlen(address->name) > SN_MAX_NAME) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the filter's name is longer than %d bytes", SN_MAX_NAME);
    }
    return SEEN_OK;
}

/* Sets the form of the URL that messages show, which has no credentials and no options. */
static seen_status set_display(const url_scheme *scheme, sn_span location, sn_span fragment,
                               sn_address *address) {
    char *display = NULL;
    if (asprintf(&display, "%s://%.*s%s%.*s", scheme->name, SN_SPAN_ARGS(location),
                 address->named ? "#" : "", SN_SPAN_ARGS(fragment)) < 0) {
        return sn_out_of_memory();
    }
    address->display = display;
    return SEEN_OK;
}

seen_status sn_url_parse(sn_span scheme_name, sn_span rest, sn_address *address) {
    const url_scheme *scheme = find_scheme(scheme_name);
    if (scheme == NULL) {
        return refuse_scheme(scheme_name);
    }
    address->kind = SN_ADDRESS_REDIS;
    address->tls = scheme->tls;
    SN_TRY(refuse_control_characters(rest));
    SN_TRY(take_credentials(&rest, &address->credentials));

    /* Each cut returns the front of its span, and leaves the back in place. */
    sn_span fragment = rest;
    sn_span query = sn_span_cut(&fragment, '#');
    sn_span location = sn_span_cut(&query, '?');
    sn_span database = location;
    SN_TRY(take_server(scheme->via, &database, address));
    SN_TRY(sn_url_parse_options(database, query, address));
    SN_TRY(parse_name(fragment, address));
    return set_display(scheme, location, fragment, address);
}
