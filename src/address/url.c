/* Splits scheme://credentials@hosts/path?options#name. */
#include "address/url.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "util/error.h"

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379
};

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

static seen_status refuse_control_characters(sn_span text) {
    for (size_t i = 0; i < text.size; i++) {
        if ((unsigned char)text.at[i] < ' ' || text.at[i] == 0x7f) {
            return sn_fail(SEEN_ERR_ARGUMENT,
                           "the address has a line ending or another control character");
        }
    }
    return SEEN_OK;
}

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

/* Credentials run to the URL's last '@', wherever it is. Stopping at the first '/', '?' or '#', as
 * the standard does, would take pieces of an unescaped password for the host and the name. */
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

/* Reads where the server is, and leaves in `location` the part that names a database. */
static seen_status take_server(transport via, sn_span *location, sn_address *address) {
    if (via == UNIX_SOCKET) {
        sn_span path = *location;
        *location = (sn_span){NULL, 0};
        return sn_url_parse_socket(path, address);
    }
    sn_span hosts = sn_span_cut(location, '/');
    if (via == DIRECT) {
        return sn_url_parse_hosts(hosts, REDIS_PORT, address);
    }
    SN_TRY(sn_url_parse_hosts(hosts, SENTINEL_PORT, address));
    sn_span master = sn_span_cut(location, '/');
    if (master.size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a Sentinel address needs the master's name, as in "
                                          "redis+sentinel://host/mymaster");
    }
    return sn_span_decode_public(master, "the master's name", &address->sentinel_master);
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

    sn_span fragment = rest;
    sn_span query = sn_span_cut(&fragment, '#');
    sn_span location = sn_span_cut(&query, '?');
    sn_span database = location;
    SN_TRY(take_server(scheme->via, &database, address));
    SN_TRY(sn_url_parse_options(database, query, address));
    SN_TRY(parse_name(fragment, address));
    return set_display(scheme, location, fragment, address);
}
