/* The Java RedisBloomFilter class's key, used as it stands: one string with no header. */
#ifndef SEEN_SET_JAVA_JAVA_H
#define SEEN_SET_JAVA_JAVA_H

#include "set/set.h"

/* If this sets `*set`, the caller closes that even after a failure. */
seen_status sn_java_open(const sn_location *key, const seen_options *options, sn_set **set);

#endif
