/* A place is where filters are kept: a Redis server, a Cluster, a folder or memory. It holds what
 * the filters there can share, which is the client and what is known about each server. It knows
 * nothing of a filter's contents. A location is a place together with the name of one filter.
 * Threads may share both. */
#ifndef SEEN_PLACE_PLACE_H
#define SEEN_PLACE_PLACE_H

#include <stdatomic.h>

#include "client/client.h"

/* What one server was last found able to do. The Redis store chooses its commands by this. The
 * times are by sn_steady_ms. */
typedef struct sn_capabilities {
    /* probes.c finds these out by asking the server. */
    atomic_bool module;          /* it has our module, and lets this user call it */
    atomic_bool transactions;    /* it lets this user run MULTI and EXEC */
    atomic_bool short_of_memory; /* whole shards in its buffers could take it past maxmemory */
    _Atomic uint8_t replicas;

    /* The Redis store learns these from its own work. */
    /* The largest size of shard that has passed through the server's buffers whole. It is reset
     * when a connection fails during such a transfer. */
    _Atomic uint32_t largest_shard_passed;
    /* After a probe with larger shards has failed, none is sent whole until this time. */
    _Atomic uint64_t buffers_too_small_until;
    /* After the server has refused a bulk write, or a command of the module, that path is not tried
     * again until this time. */
    _Atomic uint64_t bulk_refused_until;
    _Atomic uint64_t module_refused_until;
} sn_capabilities;

/* Which masters have our module. */
typedef enum sn_module_coverage {
    SN_MODULE_ON_NONE,
    SN_MODULE_ON_SOME,
    SN_MODULE_ON_ALL
} sn_module_coverage;

typedef struct sn_place {
    sn_address address;
    uint32_t timeout_ms;
    uint32_t wait_replicas;
    bool fail_fast;
    sn_client *client; /* NULL outside Redis */

    /* What the probes found, and when; see probes.h. */
    sn_capabilities capabilities[SN_MAX_NODES]; /* for each of the client's nodes */
    _Atomic sn_module_coverage module_coverage;
    _Atomic uint64_t module_probed_at;
    _Atomic uint64_t load_probed_at;
    _Atomic uint64_t unprobed_items; /* added since the Redis store last called sn_probe_load */
} sn_place;

/* Parses the address, and makes the client with no I/O. `place` must start zeroed, and must be
 * freed even on failure. */
seen_status sn_place_init(sn_place *place, const char *address, const seen_options *options);
/* Like sn_place_init, for a place whose `address` the caller has filled in. */
seen_status sn_place_start(sn_place *place, const seen_options *options);
void sn_place_free(sn_place *place);

/* The capabilities of the slot's master. */
static inline sn_capabilities *sn_capabilities_at(sn_place *place, uint16_t slot) {
    return &place->capabilities[sn_client_node_of(place->client, slot)];
}

/* Fails with a message that `feature` does not work through a proxy. */
seen_status sn_proxy_cannot(const sn_place *place, const char *feature);

/* ---- Locations ---- */

typedef struct sn_location {
    sn_place *place;
    char *name;    /* the filter's name in Redis, or the path of its file */
    bool named;    /* the user gave a name, so this is not the default filter */
    char *display; /* for messages */
} sn_location;

/* Gives the location of the filter with this name of `size` bytes. If `name` is NULL, it is the
 * filter that the place's address names. The location must be freed even on failure. */
seen_status sn_locate(sn_place *place, const char *name, size_t size, sn_location *location);
void sn_location_free(sn_location *location);

/* Escapes a filter's name for use in Redis keys. `escaped` needs room for three times as many bytes
 * as the name has, and a terminator. */
void sn_escape_name(const char *name, char *escaped);

/* Fails with a message that says what a filter in the Java or RedisBloom layout is limited to. */
seen_status sn_foreign_cannot(const sn_location *location);

#endif
