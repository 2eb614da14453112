/* Redis Cluster's mapping of keys to slots. */
#ifndef SEEN_CLIENT_SLOT_H
#define SEEN_CLIENT_SLOT_H

#include <stddef.h>
#include <stdint.h>

enum {
    SN_SLOTS = 16384
};

uint16_t sn_key_slot(const char *key, size_t size);

/* The smallest number that, in decimal between braces, puts a key in this slot. */
uint32_t sn_slot_tag(uint16_t slot);

#endif
