/* Questions to the servers of a place that concern no particular filter: whether they answer,
 * whether they have our module, and how much memory and how many replicas they have. */
#ifndef SEEN_PLACE_PROBES_H
#define SEEN_PLACE_PROBES_H

#include "place/place.h"

/* ---- One command to every master ---- */

/* One call for each master. A call's `exchange.node` is its master, and its `reply` is NULL if that
 * master did not answer. */
typedef struct sn_broadcast {
    sn_call *calls;
    size_t count;
} sn_broadcast;

/* Sends `command` to every master, by sn_client_run. Free the broadcast even on failure. */
seen_status sn_broadcast_run(sn_place *place, const char *command, sn_broadcast *broadcast);
void sn_broadcast_free(sn_broadcast *broadcast);

/* Finds a field in a reply to INFO, and returns its value, which ends at the line's end. Returns
 * NULL if the field is missing, or if `info` is NULL or an error. */
const char *sn_info_field(const sn_reply *info, const char *name);
/* Like sn_info_field, for a number. Returns 0 if there is none. */
uint64_t sn_info_number(const sn_reply *info, const char *name);

/* ---- Capabilities ---- */

/* Updates `module` in each master's capabilities, unless that was done within `max_age_ms`. A
 * master that does not answer keeps its old value. */
void sn_probe_module(sn_place *place, uint64_t max_age_ms);

/* Likewise updates `short_of_memory`, `replicas` and `transactions`, at most once a second. */
void sn_probe_load(sn_place *place);

/* Probes for the module, and fails if the address has path=module but a master lacks the module. */
seen_status sn_check_forced_module(const sn_location *location);

/* Returns the `path` of seen_info. With `ask`, it first probes for the module afresh. */
const char *sn_place_path(sn_place *place, bool ask);

/* ---- Checks ---- */

/* Lists the masters, and makes sure that the client can log in to them. */
seen_status sn_connect_to_masters(sn_place *place, uint16_t nodes[SN_MAX_NODES], size_t *count);

/* Does the work of seen_ping. */
seen_status sn_ping(sn_place *place);

/* Takes the status of a call, and usually returns it. But SEEN_ERR_NOT_FOUND and SEEN_ERR_LOST
 * become SEEN_ERR_UNAVAILABLE if the server is a replica that has lost its master, since whatever
 * is missing may just not have reached the replica. */
seen_status sn_allow_for_stale_replica(sn_place *place, seen_status status);

/* Fails with SEEN_ERR_FULL if `bytes` more, spread over the masters, would clearly not fit. */
seen_status sn_check_server_room(const sn_location *location, uint64_t bytes);

#endif
