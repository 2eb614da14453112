/* TLS over a non-blocking socket. No function here waits for the socket. */
#ifndef SEEN_CLIENT_TLS_H
#define SEEN_CLIENT_TLS_H

#include "address/address.h"

/* The settings and certificates that all of a client's connections share. */
typedef struct sn_tls sn_tls;

/* The caller frees `tls` even on failure. */
seen_status sn_tls_new(const sn_address *address, sn_tls **tls);
void sn_tls_free(sn_tls *tls);

/* The TLS state of one connection. */
typedef struct ssl_st sn_tls_session;

/* `fd` must outlive the session. The caller frees the session even on failure. */
seen_status sn_tls_session_new(const sn_tls *tls, int *fd, const char *host,
                               sn_tls_session **session);
/* Sends nothing to the server, so it is safe in a forked child. */
void sn_tls_session_free(sn_tls_session *session);

/* Takes the handshake as far as it can, and verifies the server's certificate. `events` is 0 when
 * the handshake is over. Otherwise poll for those events, and call this again. */
seen_status sn_tls_handshake(const sn_tls *tls, sn_tls_session *session, const char *host,
                             short *events);

/* `moved` is 0 if the socket would block. */
seen_status sn_tls_send(sn_tls_session *session, const void *bytes, size_t size, size_t *moved);
seen_status sn_tls_receive(sn_tls_session *session, void *bytes, size_t size, size_t *moved);

/* Whether the session holds decrypted bytes, which poll cannot see. */
bool sn_tls_pending(const sn_tls_session *session);

#endif
