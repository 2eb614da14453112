/* Connecting and waiting, within a deadline. Deadlines are sn_steady_ms times. */
#ifndef SEEN_CLIENT_SOCKET_H
#define SEEN_CLIENT_SOCKET_H

#include "address/address.h"

/* A non-blocking socket. */
seen_status sn_socket_connect(const sn_endpoint *endpoint, uint64_t deadline, int *fd);

/* Starts to connect, and returns the socket at once; only a name's look-up is waited for. Returns
 * -1 on failure, and for a name with several addresses, of which the first may be the wrong one. */
int sn_socket_start(const sn_endpoint *endpoint, uint64_t deadline);

/* `events` are poll's. */
seen_status sn_socket_wait(int fd, short events, uint64_t deadline);

/* The time left, as poll takes it. */
int sn_ms_until(uint64_t deadline);

typedef struct sn_endpoint_name {
    char text[272];
} sn_endpoint_name;

sn_endpoint_name sn_name_endpoint(const sn_endpoint *endpoint);

#endif
