/* What each verb asks of the library. */
#ifndef SEEN_SERVE_FILTERS_VERBS_H
#define SEEN_SERVE_FILTERS_VERBS_H

#include "filters/call.h"

/* Carries out any verb but a drop or a list, and opens the filter if it is closed. */
seen_status use_filter(batch *self);

/* A filter that does not exist yet knows what its fallback knows. */
seen_status check_missing(batch *self);

seen_status drop_filter(batch *self);

#endif
