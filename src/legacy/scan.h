/* Reads a Redis hash, set or sorted set, so that it can be imported. */
#ifndef SEEN_LEGACY_SCAN_H
#define SEEN_LEGACY_SCAN_H

#include "address/address.h"

seen_status sn_scan_key(const sn_address *address, uint32_t timeout_ms, seen_page_fn each_page,
                        void *context);

#endif
