/* How the command handles signals. There are three kinds, and signals.c explains each.
 *
 *   Stopping     SIGINT, SIGTERM and SIGHUP end the command, after it has saved its lines.
 *   Suspending   Ctrl-Z waits until no thread is inside the library.
 *   Faults       SIGBUS means that a filter's file was truncated while it was mapped.
 */
#ifndef SEEN_CLI_BASE_SIGNALS_H
#define SEEN_CLI_BASE_SIGNALS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "seen.h"

/* ---- Suspending ---- */

/* Installs the handlers for SIGTSTP, SIGTTIN and SIGTTOU. Call it once, before opening a filter. */
void suspend_watch(void);

/* Any thread puts these two around a library call that may lock a file. The process is not
 * suspended between them. The pairs do not nest. */
void suspend_defer(void);
void suspend_allow(void);

/* Lets a pending suspension happen in the middle of a long call. The thread must be between
 * suspend_defer and suspend_allow, and must hold no lock. */
static inline void suspend_if_asked(void) {
    suspend_allow();
    suspend_defer();
}

static inline seen_status suspend_allow_after(seen_status status) {
    suspend_allow();
    return status;
}

/* Makes one library call between suspend_defer and suspend_allow, and gives the call's status. */
#define UNSUSPENDED(call) (suspend_defer(), suspend_allow_after(call))

/* ---- Stopping ---- */

/* Starts to catch SIGINT, SIGTERM and SIGHUP, and turns SIGPIPE and SIGXFSZ into errors of write().
 * Call it once, from the main thread. On failure it says why and returns false.
 *
 * After a signal, every blocking system call of the main thread soon fails with EINTR. The caller
 * of a system call therefore needs to look at signals_received() only after EINTR. */
bool signals_watch(void);

/* Does what signals_watch does, but lets a first SIGTERM begin a warm stop, in which the command
 * finishes its work. Nothing is interrupted, and signals_received() stays 0, until `limit_ms` has
 * passed or another signal comes. With a `limit_ms` of 0 there is no warm stop. */
bool signals_watch_with_warm_stop(uint64_t limit_ms);

/* Returns whether a warm stop has begun. It stays true when the warm stop is over. */
bool signals_warm_stop_began(void);

/* Returns a descriptor that is readable from the first signal on, whether or not that began a warm
 * stop. It is -1 without signals_watch_with_warm_stop. */
int signals_stop_event(void);

/* Returns the signal that asked the command to stop, or 0 if none has come. */
int signals_received(void);

/* The main thread puts these two around a library call, which cannot be interrupted. If the call is
 * still running `grace_ms` after a signal, or when a second signal comes, then `abandon` is called,
 * perhaps on another thread, and the process ends. They also defer Ctrl-Z. */
void signals_enter_call(void (*abandon)(void *context), void *context, uint64_t grace_ms);
void signals_leave_call(void);

/* Ends the process by the signal `number`, so that a calling shell stops too. For SIGBUS it exits
 * with EXIT_FAILED instead, as after any other failure of the store. */
_Noreturn void signals_die(int number);

/* Starts a thread in which every signal is blocked, except SIGBUS. */
bool signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context);

/* ---- Faults ---- */

/* Installs the handler for SIGBUS, which names the file and ends the command with EXIT_FAILED. */
void fault_watch(void);

/* Lets the calling thread survive a fault in a writable filter: the file's mapping is replaced by
 * zeros, and the library call goes on. If no other thread shares this thread's handles
 * (`owns_handles`), it also survives a fault in a read-only filter. */
void fault_tolerate(bool owns_handles);

/* Returns whether this thread has survived a fault since it last called fault_tolerate. If it has,
 * it must discard the answers of its call and close the handle. */
bool fault_happened(void);

#endif
