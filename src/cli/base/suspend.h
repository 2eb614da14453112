/* Ctrl-Z. A process that is suspended with a file's lock blocks all who share the file, so SIGTSTP,
 * SIGTTIN and SIGTTOU take effect only while no thread is inside the library. */
#ifndef SEEN_CLI_BASE_SUSPEND_H
#define SEEN_CLI_BASE_SUSPEND_H

#include "seen.h"

/* Call once, before any filter is opened. */
void suspend_watch(void);

/* Any thread puts these around the calls that may lock a file. They do not nest. */
void suspend_defer(void);
void suspend_allow(void);

/* Between those two, at a moment when this thread holds no lock. */
static inline void suspend_if_asked(void) {
    suspend_allow();
    suspend_defer();
}

static inline seen_status suspend_allow_after(seen_status status) {
    suspend_allow();
    return status;
}

/* The same for one call, whose status it gives. */
#define UNSUSPENDED(call) (suspend_defer(), suspend_allow_after(call))

#endif
