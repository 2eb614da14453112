/* The bit offsets that the Java RedisBloomFilter class computes. */
#ifndef SEEN_SET_JAVA_OFFSETS_H
#define SEEN_SET_JAVA_OFFSETS_H

#include "address/address.h"

/* One offset for each of the address's seeds. False if the item is not UTF-8, and so is no string
 * that Java could have added. */
bool sn_java_offsets(const sn_address *address, const seen_item *item, uint32_t *offsets);

#endif
