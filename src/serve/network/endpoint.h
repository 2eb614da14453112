/* HOST:PORT, to a socket address and back. */
#ifndef SEEN_SERVE_NETWORK_ENDPOINT_H
#define SEEN_SERVE_NETWORK_ENDPOINT_H

#include <stdbool.h>
#include <sys/socket.h>

enum {
    ENDPOINT_SIZE = 80
};

/* Returns what is wrong with `text`, or NULL. */
const char *endpoint_resolve(const char *text, struct sockaddr_storage *address);

bool endpoint_is_loopback(const struct sockaddr_storage *address);
void endpoint_format(const struct sockaddr_storage *address, char text[ENDPOINT_SIZE]);

#endif
