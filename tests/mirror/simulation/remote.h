/* A store with a log, which does to the simulated server what store/redis does to a real server. */
#ifndef SIMULATION_REMOTE_H
#define SIMULATION_REMOTE_H

#include "store/store.h"

/* A filter that is opened at this location gets the simulated store. */
extern sn_location remote_location;

/* Gives a layer room for few items in a few shards, but enough bits that there are no false
 * positives. */
void make_small(sn_layer *layer);

#endif
