/* Work that must go on while the main thread is blocked reading its input. A poll() with a time-out
 * before each read would do, but it made answering line by line a fifth slower. */
#ifndef SEEN_CLI_PIPELINE_IDLE_H
#define SEEN_CLI_PIPELINE_IDLE_H

#include <stdint.h>

/* Does what is due, and returns when it should be called again, or UINT64_MAX for never. */
typedef uint64_t (*idle_fn)(void *context);

/* Calls `work` now, and until idle_end lets another thread call it as it asks. The main thread must
 * not touch what `work` uses meanwhile. Calling idle_end twice does no harm. */
void idle_begin(idle_fn work, void *context);
void idle_end(void);

#endif
