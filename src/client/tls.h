/* TLS over a non-blocking socket. */
#ifndef SEEN_CLIENT_TLS_H
#define SEEN_CLIENT_TLS_H

#include "address/address.h"

/* The certificates that all of a client's connections share. */
typedef struct sn_tls sn_tls;
typedef struct ssl_st sn_tls_session;

seen_status sn_tls_new(const sn_address *address, sn_tls **tls);
void sn_tls_free(sn_tls *tls);

/* Shakes hands on `*fd`, which must outlive the session, and verifies the server's name. */
seen_status sn_tls_start(const sn_tls *tls, int *fd, const char *host, uint64_t deadline,
                         sn_tls_session **session);
/* Sends nothing, so it is safe after a fork. */
void sn_tls_end(sn_tls_session *session);

/* `moved` is 0 where the socket would block. */
seen_status sn_tls_send(sn_tls_session *session, const void *bytes, size_t size, size_t *moved);
seen_status sn_tls_receive(sn_tls_session *session, void *bytes, size_t size, size_t *moved);
/* Whether bytes wait that poll cannot see. */
bool sn_tls_pending(const sn_tls_session *session);

#endif
