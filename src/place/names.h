/* The names of the filters on a server, and how they stand in keys. */
#ifndef SEEN_PLACE_NAMES_H
#define SEEN_PLACE_NAMES_H

#include "place/place.h"

/* `escaped` needs room for three times as many bytes, and a terminator. */
void sn_escape_name(const char *name, char *escaped);

/* Each name is followed by a NUL. */
seen_status sn_list_names(sn_place *place, seen_page_fn each_page, void *context);

#endif
