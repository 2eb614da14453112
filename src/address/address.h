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

/* ?layout=: whose way of storing a filter it is. */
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

/* Strings are decoded, owned by the struct, and NULL where absent. */
typedef struct sn_address {
    sn_address_kind kind;
    char *display; /* for messages: the path, or the URL without credentials and options */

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

    sn_layout layout;
    uint64_t java_bits; /* ?bits= and ?seeds= */
    int32_t java_seeds[SN_MAX_JAVA_SEEDS];
    size_t java_seed_count;
} sn_address;

#endif
