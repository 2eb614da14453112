/* An address is the string that names a filter: a file's path, ":memory:", or a Redis URL such as
 *
 *     rediss://user:password@host1:6380,host2/3?cacert=ca.pem#crawl
 *
 * This folder parses that string into an sn_address. docs/addresses.md describes the syntax. */
#ifndef SEEN_ADDRESS_ADDRESS_H
#define SEEN_ADDRESS_ADDRESS_H

#include <stdbool.h>

#include "seen.h"

enum {
    SN_MAX_ENDPOINTS = 16,
    SN_MAX_NAME = 200, /* bytes in a filter's name */
    SN_MAX_JAVA_SEEDS = 32
};

typedef enum sn_address_kind {
    SN_ADDRESS_FILE,
    SN_ADDRESS_MEMORY,
    SN_ADDRESS_REDIS
} sn_address_kind;

/* The option ?path=, which forces a way of talking to Redis; see docs/paths.md. */
typedef enum sn_path {
    SN_PATH_AUTO,
    SN_PATH_PLAIN,
    SN_PATH_BULK,
    SN_PATH_MODULE
} sn_path;

/* The option ?layout=, which says which program's storage format the filter has. */
typedef enum sn_layout {
    SN_LAYOUT_NATIVE,
    SN_LAYOUT_JAVA,
    SN_LAYOUT_REDISBLOOM
} sn_layout;

typedef struct sn_endpoint {
    char host[256]; /* a name, an IP address without brackets, or a Unix socket's path */
    uint16_t port;  /* 0 for a Unix socket */
} sn_endpoint;

typedef struct sn_credentials {
    char *user;
    char *password;
} sn_credentials;

/* The struct owns its strings. They are percent-decoded, and NULL where the address has none. A
 * file or :memory: has only `kind` and `display`. */
typedef struct sn_address {
    sn_address_kind kind;
    char *display; /* for messages: the path, or the URL without credentials and options */

    sn_endpoint endpoints[SN_MAX_ENDPOINTS]; /* the servers, or the sentinels */
    size_t endpoint_count;
    char *name; /* the filter's name, which follows '#', or else "default" */
    bool named; /* the URL has a '#' */
    sn_credentials credentials;
    uint32_t database; /* /N, or ?db=N */
    bool proxy;        /* ?proxy=yes: send only what twemproxy carries */
    sn_path path;

    char *sentinel_master;               /* NULL unless the endpoints are sentinels */
    sn_credentials sentinel_credentials; /* ?sentinel_user= and ?sentinel_password= */

    bool tls;
    bool tls_insecure; /* ?verify=no */
    char *cacert;      /* ?cacert=, ?cert= and ?key= name PEM files */
    char *cert;
    char *key;         /* the same as `cert` if only that was given */
    char *server_name; /* ?sni=: the name to send and verify, in place of each host's */

    sn_layout layout;
    uint64_t java_bits; /* ?bits= and ?seeds= */
    int32_t java_seeds[SN_MAX_JAVA_SEEDS];
    size_t java_seed_count;
} sn_address;

/* Parses `text`. On failure there is nothing to free.
 *
 * If a URL has no password, it gets the first that is set of `password`, $SEEN_PASSWORD and
 * $REDISCLI_AUTH. Sentinels with no password get $SEEN_SENTINEL_PASSWORD.
 *
 * An unescaped '@' is allowed only just before the host, because anywhere else it could be the end
 * of a password. The first '#' always starts the filter's name, even inside a sentinel_password. */
seen_status sn_address_parse(const char *text, const char *password, sn_address *address);

/* Frees the strings, and wipes the passwords from memory. */
void sn_address_free(sn_address *address);

/* ---- Addresses made from other addresses, so that a filter can name its fallback ---- */

/* Writes the URL of the filter `name` on the servers of a Redis address. The URL has the database
 * and the layout, but no credentials and no TLS options, so it is safe to store. Fails with
 * SEEN_ERR_ARGUMENT if it does not fit in `size` bytes. */
seen_status sn_address_format(const sn_address *address, const char *name, char *url, size_t size);

/* Returns whether two Redis addresses have a server, a Cluster node or a sentinel in common. It
 * only compares their text, and resolves no names. */
bool sn_address_same_server(const sn_address *a, const sn_address *b);

/* Replaces the servers, credentials and TLS options of `address` with those of `server`, and keeps
 * its database, layout and name. The caller must free `address` even after a failure. */
seen_status sn_address_move(sn_address *address, const sn_address *server);

#endif
