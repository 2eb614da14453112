#include "network/endpoint.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_port(const char *text) {
    return *text != '\0' && text[strspn(text, "0123456789")] == '\0' &&
           strtoul(text, NULL, 10) <= 65535;
}

const char *endpoint_resolve(const char *text, struct sockaddr_storage *address) {
    const char *colon = strrchr(text, ':');
    if (colon == NULL || colon == text || colon - text >= NI_MAXHOST || !is_port(colon + 1)) {
        return "expected HOST:PORT, such as 127.0.0.1:6390 or [::1]:6390";
    }
    int brackets = text[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    (void)snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int error = getaddrinfo(host, colon + 1, &hints, &found);
    if (error != 0) {
        return gai_strerror(error);
    }
    /* Given "localhost", every client tries 127.0.0.1, and only some try ::1. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next != NULL) {
        chosen = chosen->ai_next;
    }
    memcpy(address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return NULL;
}

bool endpoint_is_loopback(const struct sockaddr_storage *address) {
    if (address->ss_family == AF_INET6) {
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    }
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

void endpoint_format(const struct sockaddr_storage *address, char text[ENDPOINT_SIZE]) {
    char host[64] = "";
    char port[8] = "";
    (void)getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                      sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(text, ENDPOINT_SIZE, address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
                   port);
}
