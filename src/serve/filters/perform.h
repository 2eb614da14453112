/* Carries out a call, and recovers from a lost filter. This is all that runs off the event loop. */
#ifndef SEEN_SERVE_FILTERS_PERFORM_H
#define SEEN_SERVE_FILTERS_PERFORM_H

#include "filters/call.h"

/* Fills in each task's answers. */
void perform_call(call *self);

#endif
