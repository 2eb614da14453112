/* Opens a call's filter, and creates it where that is allowed. */
#ifndef SEEN_SERVE_FILTERS_OPENING_H
#define SEEN_SERVE_FILTERS_OPENING_H

#include "filters/call.h"

/* With no options, any filter matches. */
seen_status open_key(const batch *self, const seen_options *options, seen_filter **handle);

seen_status open_fallback(const batch *self, seen_filter **older);

seen_status open_filter(batch *self);

/* The library would load a mirror by itself, but then a long load would look like a stalled store.
 * Does nothing for a filter that is not mirrored. */
seen_status load_mirror(batch *self);

void close_filter(call *self);

#endif
