/* The Java RedisBloomFilter class's key, used as it stands: one string with no header. */
#ifndef SEEN_LEGACY_JAVA_H
#define SEEN_LEGACY_JAVA_H

#include "address/address.h"

typedef struct sn_java sn_java;

/* `address` must outlive it. Even on failure, close what it leaves in `java`. */
seen_status sn_java_open(const sn_address *address, const seen_options *options, sn_java **java);
void sn_java_close(sn_java *java);

/* `answers` start as SEEN_SKIPPED. */
seen_status sn_java_visit(sn_java *java, const seen_item *items, size_t count, bool add,
                          seen_answer *answers);

/* With `measure`, it counts the bits again. */
seen_status sn_java_describe(sn_java *java, bool measure, seen_info *info);

#endif
