/* The steps of reading a Redis URL. Each may leave strings in `address` when it fails.
 *
 * A malformed URL can put a password anywhere, so messages name the part at fault and do not quote
 * it. The exceptions are an unknown scheme, option or value that is one plain word. */
#ifndef SEEN_ADDRESS_URL_H
#define SEEN_ADDRESS_URL_H

#include "address/address.h"
#include "address/span.h"

/* Whether `name` is one of our schemes, in any case. */
bool sn_url_is_scheme(sn_span name);

/* `rest` is what follows "://". */
seen_status sn_url_parse(sn_span scheme_name, sn_span rest, sn_address *address);

/* Reads host[:port][,host[:port]...]. */
seen_status sn_url_parse_hosts(sn_span hosts, uint16_t default_port, sn_address *address);
seen_status sn_url_parse_socket(sn_span path, sn_address *address);

/* Reads the database number in the path, which may be empty, and the options, which may be absent.
 * Checks that they fit each other and the scheme. */
seen_status sn_url_parse_options(sn_span database, sn_span query, sn_address *address);

#endif
