/* TLS by OpenSSL, with its errors turned into messages that say what to change. OpenSSL keeps a
 * queue of errors for each thread, which must be emptied before each call that can fail. */
#include "client/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/error.h"

struct sn_tls {
    SSL_CTX *context;
    BIO_METHOD *transport;
    const char *server_name; /* from ?sni=, or NULL to expect each server's own host name */
};

/* ---- The transport ---- */

/* OpenSSL reads and writes the socket through these three functions, because its own socket
 * transport would raise SIGPIPE. A transport's data is a pointer to the file descriptor. */
static int transport_write(BIO *bio, const char *bytes, int size) {
    BIO_clear_retry_flags(bio);
    ssize_t moved = send(*(int *)BIO_get_data(bio), bytes, (size_t)size, MSG_NOSIGNAL);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
        BIO_set_retry_write(bio);
    }
    return (int)moved;
}

static int transport_read(BIO *bio, char *bytes, int size) {
    BIO_clear_retry_flags(bio);
    ssize_t moved = recv(*(int *)BIO_get_data(bio), bytes, (size_t)size, 0);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
        BIO_set_retry_read(bio);
    }
    return (int)moved;
}

/* Nothing is buffered here, so a flush succeeds. No other request is supported. */
static long transport_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* ---- Errors ---- */

/* Returns the text of OpenSSL's latest error, and empties the queue of errors. */
static const char *take_error_text(void) {
    const char *text = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return text != NULL ? text : "no reason given";
}

/* Fails for a PEM file that OpenSSL did not load. `what` says what the file should hold. */
static seen_status fail_for_file(const char *what, const char *path) {
    if (access(path, R_OK) != 0) {
        ERR_clear_error();
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot read the %s %s: %m", what, path);
    }
    return sn_fail(SEEN_ERR_ARGUMENT, "cannot use the %s %s: %s", what, path, take_error_text());
}

/* Whether OpenSSL's latest error says that the server rejects or misses our certificate. */
static bool server_refused_certificate(void) {
    switch (ERR_GET_REASON(ERR_peek_last_error())) {
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_TLSV1_ALERT_ACCESS_DENIED:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
        return true;
    default:
        return false;
    }
}

/* The status for an OpenSSL call that did not complete. It is SEEN_OK if the call only has to be
 * repeated when the socket is ready. */
static seen_status status_of_call(const SSL *session, int result) {
    int error = SSL_get_error(session, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
        return SEEN_OK;
    }
    if (error != SSL_ERROR_SSL) {
        ERR_clear_error();
        return sn_fail(SEEN_ERR_UNAVAILABLE, "the TLS connection was closed");
    }
    if (server_refused_certificate()) {
        return sn_fail(
            SEEN_ERR_DENIED,
            "the server wants a client certificate that it trusts (?cert= and ?key=): %s",
            take_error_text());
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "TLS failed: %s", take_error_text());
}

/* ---- What the connections share ---- */

static seen_status load_certificates(SSL_CTX *context, const sn_address *address) {
    if (address->cacert == NULL) {
        (void)SSL_CTX_set_default_verify_paths(context);
    } else if (SSL_CTX_load_verify_locations(context, address->cacert, NULL) != 1) {
        return fail_for_file("CA certificate", address->cacert);
    }
    if (address->cert == NULL) {
        return SEEN_OK;
    }
    if (SSL_CTX_use_certificate_chain_file(context, address->cert) != 1) {
        return fail_for_file("client certificate", address->cert);
    }
    /* With an empty pass phrase, an encrypted key fails rather than prompts. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_PrivateKey_file(context, address->key, SSL_FILETYPE_PEM) != 1) {
        return fail_for_file("client key", address->key);
    }
    return SEEN_OK;
}

seen_status sn_tls_new(const sn_address *address, sn_tls **tls) {
    *tls = calloc(1, sizeof **tls);
    if (*tls == NULL) {
        return sn_out_of_memory();
    }
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    BIO_METHOD *transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "seen");
    **tls = (sn_tls){context, transport, address->server_name};
    if (context == NULL || transport == NULL) {
        return sn_out_of_memory();
    }
    BIO_meth_set_write(transport, transport_write);
    BIO_meth_set_read(transport, transport_read);
    BIO_meth_set_ctrl(transport, transport_control);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_verify(context, address->tls_insecure ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    return load_certificates(context, address);
}

void sn_tls_free(sn_tls *tls) {
    if (tls != NULL) {
        SSL_CTX_free(tls->context);
        BIO_meth_free(tls->transport);
        free(tls);
    }
}

/* ---- One connection ---- */

static const char *name_to_verify(const sn_tls *tls, const char *host) {
    return tls->server_name != NULL ? tls->server_name : host;
}

/* Makes the handshake check the server's certificate against `name`, which is an IP address or a
 * host name. A host name is also sent to the server (SNI). Returns false if memory runs out. */
static bool expect_name(SSL *session, const char *name) {
    X509_VERIFY_PARAM *check = SSL_get0_param(session);
    X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (X509_VERIFY_PARAM_set1_ip_asc(check, name) == 1) {
        return true;
    }
    /* Certificates have no final dot, so it is dropped. A lone dot stays, because an empty name
     * would turn the check off. */
    size_t size = strlen(name);
    if (size > 1 && name[size - 1] == '.') {
        size--;
    }
    char *bare = strndup(name, size);
    bool set = bare != NULL && X509_VERIFY_PARAM_set1_host(check, bare, 0) == 1 &&
               SSL_set_tlsext_host_name(session, bare) == 1;
    free(bare);
    return set;
}

seen_status sn_tls_session_new(const sn_tls *tls, int *fd, const char *host,
                               sn_tls_session **session) {
    *session = SSL_new(tls->context);
    if (*session == NULL || !expect_name(*session, name_to_verify(tls, host))) {
        return sn_out_of_memory();
    }
    BIO *bio = BIO_new(tls->transport);
    if (bio == NULL) {
        return sn_out_of_memory();
    }
    BIO_set_data(bio, fd);
    BIO_set_init(bio, 1);
    SSL_set_bio(*session, bio, bio);
    return SEEN_OK;
}

void sn_tls_session_free(sn_tls_session *session) {
    SSL_free(session);
}

seen_status sn_tls_handshake(const sn_tls *tls, sn_tls_session *session, const char *host,
                             short *events) {
    ERR_clear_error();
    int result = SSL_connect(session);
    if (result == 1) {
        *events = 0;
        return SEEN_OK;
    }
    long verdict = SSL_get_verify_result(session);
    if (verdict != X509_V_OK && SSL_get_verify_mode(session) != SSL_VERIFY_NONE) {
        ERR_clear_error();
        return sn_fail(SEEN_ERR_DENIED, "the server's TLS certificate is not valid for %s: %s",
                       name_to_verify(tls, host), X509_verify_cert_error_string(verdict));
    }
    *events = SSL_want_write(session) ? POLLOUT : POLLIN;
    return status_of_call(session, result);
}

seen_status sn_tls_send(sn_tls_session *session, const void *bytes, size_t size, size_t *moved) {
    ERR_clear_error();
    *moved = 0;
    int result = SSL_write_ex(session, bytes, size, moved);
    return result == 1 ? SEEN_OK : status_of_call(session, result);
}

seen_status sn_tls_receive(sn_tls_session *session, void *bytes, size_t size, size_t *moved) {
    ERR_clear_error();
    *moved = 0;
    int result = SSL_read_ex(session, bytes, size, moved);
    return result == 1 ? SEEN_OK : status_of_call(session, result);
}

bool sn_tls_pending(const sn_tls_session *session) {
    return SSL_pending(session) > 0;
}
