/* The fallbacks of a place: one for all its filters, or one for each name. Each stays open as long
 * as the place does, so that its loss is never taken for its absence. */
#ifndef SEEN_API_FALLBACKS_H
#define SEEN_API_FALLBACKS_H

#include "api/handles.h"

/* The fallback of the filter `name`, to be closed; NULL if it has none. */
seen_status sn_hold_fallback(seen_place *place, seen_item name, seen_filter **older);

#endif
