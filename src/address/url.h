/* The parser of Redis URLs, which only this folder uses. When a function fails, it may leave
 * strings in `address` for the caller to free.
 *
 * In a malformed URL a password can be anywhere. So an error message names the part that is wrong,
 * and does not quote it. The one exception is an unknown scheme, option or value that is a single
 * plain word. */
#ifndef SEEN_ADDRESS_URL_H
#define SEEN_ADDRESS_URL_H

#include "address/span.h"

struct sn_address;

/* Returns whether `name` is a known scheme, in upper or lower case. */
bool sn_url_is_scheme(sn_span name);

/* Parses the URL whose two parts stand before and after "://". */
seen_status sn_url_parse(sn_span scheme_name, sn_span rest, struct sn_address *address);

/* Parses the database number, which may be empty, and the ?options, which may be absent. Then
 * checks that the options agree with each other and with the scheme. It is in options.c. */
seen_status sn_url_parse_options(sn_span database, sn_span query, struct sn_address *address);

#endif
