/* Tells files from URLs, and owns the parsed strings. */
#ifndef SEEN_ADDRESS_PARSE_H
#define SEEN_ADDRESS_PARSE_H

#include "address/address.h"

/* A URL with no password takes `password`, else $SEEN_PASSWORD, else $REDISCLI_AUTH; sentinels with
 * none take $SEEN_SENTINEL_PASSWORD. On failure there is nothing to free.
 *
 * A raw '@' belongs only before the host: anywhere else it could end an unescaped password, so it
 * is refused. The first '#' always starts the name, even inside a sentinel_password. */
seen_status sn_address_parse(const char *text, const char *password, sn_address *address);
void sn_address_free(sn_address *address);

#endif
