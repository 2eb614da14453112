/* Defines the event counts of each thread, which events.h describes. */
#include "util/events.h"

_Thread_local sn_events sn_thread_events;
