/* A place: a server, a Cluster, a folder or memory. It has all that its filters can share, and
 * knows nothing of their contents. Threads may share one. */
#ifndef SEEN_PLACE_PLACE_H
#define SEEN_PLACE_PLACE_H

#include <stdatomic.h>

#include "client/client.h"

/* What one server was last found to offer. */
typedef struct sn_traits {
    atomic_bool module;
    atomic_bool transactions;
    atomic_bool short_of_memory;
    _Atomic uint8_t replicas;
    _Atomic uint32_t carried_size; /* of the largest shards that passed whole, since the last cut */
    _Atomic uint64_t tight_until;  /* its buffers had no room for them */
    _Atomic uint64_t bulk_refused_until;
    _Atomic uint64_t module_refused_until;
    _Atomic uint64_t joins_refused_until; /* its module takes one shard in a command */
} sn_traits;

typedef struct sn_place {
    sn_address address;
    uint32_t timeout_ms;
    uint32_t wait_replicas;
    bool fail_fast;
    sn_client *client; /* NULL outside Redis */

    /* For probes.c. */
    _Atomic uint64_t module_probed_at;
    _Atomic uint8_t module_reach; /* 0, 1 or 2: no master has the module, some do, or all */
    _Atomic uint64_t load_probed_at;
    _Atomic uint64_t unprobed_items;
    sn_traits traits[SN_MAX_NODES];
} sn_place;

/* Does no I/O. `place` starts zeroed, and is to be freed even on failure. */
seen_status sn_place_init(sn_place *place, const char *address, const seen_options *options);
/* The same for a place whose address has been filled in. */
seen_status sn_place_start(sn_place *place, const seen_options *options);
void sn_place_free(sn_place *place);

static inline sn_traits *sn_traits_at(sn_place *place, uint16_t slot) {
    return &place->traits[sn_client_node_of(place->client, slot)];
}

seen_status sn_proxy_cannot(const sn_place *place, const char *feature);

/* Where one filter is. */
typedef struct sn_location {
    sn_place *place;
    char *name;    /* on the server, or the file's path */
    bool named;    /* it is not the default name */
    char *display; /* for messages */
} sn_location;

/* A NULL `name` is that of the place's address. Free the location even on failure. */
seen_status sn_locate(sn_place *place, const char *name, size_t size, sn_location *location);
void sn_location_free(sn_location *location);

/* Refuses what only a filter in our own layout can do. */
seen_status sn_foreign_cannot(const sn_location *location);

#endif
