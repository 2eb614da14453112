/* Hosts, ports and socket paths. */
#include "address/url.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "util/error.h"

static const char host_punctuation[] = ".-_";

/* Takes "[address]" or "[address%25zone]", and leaves what follows a ':' after it. */
static seen_status take_ipv6(sn_span *text, sn_endpoint *endpoint) {
    sn_span zone = sn_span_cut(text, ']');
    sn_span ip = sn_span_cut(&zone, '%');
    bool closed = text->at != NULL && sn_span_cut(text, ':').size == 0;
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

/* Takes a name or an IPv4 address, and leaves what follows a ':' after it. */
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

static seen_status parse_endpoint(sn_span text, uint32_t port, sn_endpoint *endpoint) {
    bool bracketed = text.size > 0 && text.at[0] == '[';
    SN_TRY(bracketed ? take_ipv6(&text, endpoint) : take_host(&text, endpoint));
    if (text.at != NULL && (!sn_span_number(text, UINT16_MAX, &port) || port == 0)) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a port in the address is not a number from 1 to 65535");
    }
    endpoint->port = (uint16_t)port;
    return SEEN_OK;
}

seen_status sn_url_parse_hosts(sn_span hosts, uint16_t default_port, sn_address *address) {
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

seen_status sn_url_parse_socket(sn_span path, sn_address *address) {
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
