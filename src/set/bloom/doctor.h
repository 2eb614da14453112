/* The Bloom filter's part of seen_doctor. */
#ifndef SEEN_SET_BLOOM_DOCTOR_H
#define SEEN_SET_BLOOM_DOCTOR_H

#include "set/bloom/state.h"

/* The `doctor` entry of the set's table. */
seen_status sn_bloom_doctor(sn_set *set, bool repair, const sn_reporter *reporter);

/* Does the same for a chain that never grows, and may have no layers. `*changed` says whether a
 * repair has replaced a shard. */
seen_status sn_doctor_layers(sn_bloom *filter, bool repair, const sn_reporter *reporter,
                             bool *changed);

#endif
