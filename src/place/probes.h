/* What the servers offer: the module, transactions, memory and replicas. */
#ifndef SEEN_PLACE_PROBES_H
#define SEEN_PLACE_PROBES_H

#include "place/place.h"

/* One command, put to every master. */
typedef struct sn_poll {
    sn_call *calls;
    size_t count;
} sn_poll;

/* An `optional` poll is brief. A master that did not answer has no reply. Free it in any case. */
seen_status sn_poll_masters(sn_place *place, bool optional, const char *command, sn_poll *poll);
void sn_poll_free(sn_poll *poll);
/* The value of a field in a reply to INFO, up to its line's end, or NULL. */
const char *sn_info_field(const sn_reply *info, const char *name);
/* 0 where there is none. */
uint64_t sn_info_number(const sn_reply *info, const char *name);

/* Each updates the traits, unless they are recent. */
void sn_probe_module(sn_place *place, uint64_t max_age_ms);
void sn_probe_load(sn_place *place);
/* Fails where the address asks for the module, and a master lacks it. */
seen_status sn_check_forced_module(const sn_location *location);

/* Finds the masters, and logs in. */
seen_status sn_reach_masters(sn_place *place, uint16_t nodes[SN_MAX_NODES], size_t *count);

/* As seen_ping. */
seen_status sn_ping(sn_place *place);

/* Returns `status`, or SEEN_ERR_UNAVAILABLE where what is missing may only have yet to reach a
 * replica. */
seen_status sn_question_absence(sn_place *place, seen_status status);

/* seen_info's `path`. With `ask`, it may ask the servers. */
const char *sn_place_path(sn_place *place, bool ask);
/* SEEN_ERR_FULL if it is plain that so many more bytes would not fit on the servers. */
seen_status sn_check_server_room(const sn_location *location, uint64_t bytes);

#endif
