#include "util/events.h"

_Thread_local sn_events sn_thread_events;
