/* The string that names a filter, taken apart. */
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

/* ?path=auto|plain|bulk|module */
typedef enum sn_path {
    SN_PATH_AUTO,
    SN_PATH_PLAIN,
    SN_PATH_BULK,
    SN_PATH_MODULE
} sn_path;

typedef struct sn_endpoint {
    char host[256]; /* a name, an IP address without brackets, or a Unix socket's path */
    uint16_t port;  /* 0 for a Unix socket */
} sn_endpoint;

typedef struct sn_credentials {
    char *user;
    char *password;
} sn_credentials;

/* Strings are decoded, owned by the struct, and NULL where absent. */
typedef struct sn_address {
    sn_address_kind kind;
    char *display; /* for messages: the path, or the URL without credentials and options */
    char *file;

    sn_endpoint endpoints[SN_MAX_ENDPOINTS]; /* servers, or sentinels */
    size_t endpoint_count;
    char *name; /* the fragment, or "default" */
    bool named; /* there was a fragment */
    sn_credentials credentials;
    uint32_t database; /* /N, or ?db=N */
    bool proxy;        /* ?proxy=yes: send only what twemproxy carries */
    sn_path path;

    char *sentinel_master;
    sn_credentials sentinel_credentials; /* ?sentinel_user= and ?sentinel_password= */

    bool tls;
    bool tls_insecure; /* ?verify=no */
    char *cacert;      /* ?cacert=, ?cert= and ?key= name PEM files */
    char *cert;
    char *key;         /* the same as `cert` if only that was given */
    char *server_name; /* ?sni=: the name to send and verify, in place of each host's */

    bool java; /* ?layout=java, with ?bits= and ?seeds= */
    uint64_t java_bits;
    int32_t java_seeds[SN_MAX_JAVA_SEEDS];
    size_t java_seed_count;
} sn_address;

/* A URL with no password takes `password`, else $SEEN_PASSWORD, else $REDISCLI_AUTH; sentinels with
 * none take $SEEN_SENTINEL_PASSWORD. On failure there is nothing to free.
 *
 * A raw '@' belongs only before the host: anywhere else it could end an unescaped password, so it
 * is refused. The first '#' always starts the name, even inside a sentinel_password. */
seen_status sn_address_parse(const char *text, const char *password, sn_address *address);
void sn_address_free(sn_address *address);

#endif
