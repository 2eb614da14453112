/* The Java RedisBloomFilter class's key, used as it stands: one string with no header. */
#ifndef SEEN_SET_JAVA_JAVA_H
#define SEEN_SET_JAVA_JAVA_H

#include "set/set.h"

sn_open_fn sn_java_open;

#endif
