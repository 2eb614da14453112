/* SIGBUS, which comes when a mapped file is cut short under the library, as `cp` onto it does. */
#ifndef SEEN_CLI_BASE_FAULT_H
#define SEEN_CLI_BASE_FAULT_H

#include <stdbool.h>

/* From now on a fault is told, and ends the command as a failure of the store does. */
void fault_watch(void);

/* Lets this thread live through a fault in a filter that it may write, or in any if it is `alone`
 * with its handles: zeros take the file's place. If that has happened since, the caller must throw
 * away its answers and close the handle. */
void fault_tolerate(bool alone);
bool fault_happened(void);

#endif
