/* An orderly end on SIGINT, SIGTERM and SIGHUP.
 *
 * A thread of its own takes those signals, and from then on keeps interrupting the main thread's
 * system calls. So a blocking call needs only to look at signals_stop() when it gets EINTR, and no
 * signal can slip in between the look and the call. */
#ifndef SEEN_CLI_BASE_SIGNALS_H
#define SEEN_CLI_BASE_SIGNALS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Call once, from the main thread. Also turns SIGPIPE and SIGXFSZ into errors of write(). */
bool signals_watch(void);

/* Starts a thread that leaves every signal to the others, but for a fault of its own. */
bool signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context);

/* The signal that asked the command to stop, or 0. */
int signals_stop(void);

/* A library call cannot be interrupted. If one between these two outlasts a signal by `grace_ms`,
 * or meets a second signal, `abandon` runs, perhaps on another thread, and the process ends.
 * Ctrl-Z waits for such a call. */
void signals_enter_call(void (*abandon)(void *context), void *context, uint64_t grace_ms);
void signals_leave_call(void);

/* For a thread that cannot go on. It counts as a SIGBUS to stop, which gives a call no grace. */
_Noreturn void signals_stop_for_fault(void);

/* Ends the process as that signal does by default, so that a calling shell stops too. For SIGBUS,
 * it exits as after any other failure of the store. */
_Noreturn void signals_die(int number);

#endif
