/* Addresses that are made from other addresses, so that one filter can name another. */
#ifndef SEEN_ADDRESS_DERIVE_H
#define SEEN_ADDRESS_DERIVE_H

#include "address/address.h"

/* Writes the URL of the filter `name` at a Redis address. It has the database and the layout, and
 * no credentials or TLS options. SEEN_ERR_ARGUMENT if it does not fit in `size` bytes. */
seen_status sn_address_format(const sn_address *address, const char *name, char *url, size_t size);

/* Whether two Redis addresses are spelled with a server, a Cluster node or a sentinel in common. */
bool sn_address_same_server(const sn_address *a, const sn_address *b);

/* Keeps the database, layout and name of `address`, and replaces its servers, credentials and TLS
 * options with those of `server`. Free the address even on failure. */
seen_status sn_address_move(sn_address *address, const sn_address *server);

#endif
