/* The Bloom filter's part of seen_doctor. */
#ifndef SEEN_SET_BLOOM_DOCTOR_H
#define SEEN_SET_BLOOM_DOCTOR_H

#include "set/set.h"

/* The `doctor` entry of the set's table. */
seen_status sn_bloom_doctor(sn_set *set, bool repair, const sn_reporter *reporter);

#endif
