/* A store with a log, which does to the simulated server what store/redis does to a real one. */
#ifndef SIMULATION_REMOTE_H
#define SIMULATION_REMOTE_H

#include "store/store.h"

/* A Bloom filter that is opened here gets such a store. */
extern sn_location remote_location;

/* Gives a layer room for few items in a few shards, and so many bits that none is mistaken. */
void make_small(sn_layer *layer);

#endif
