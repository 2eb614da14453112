/* How the library reports errors. A function returns a seen_status, and leaves a message for
 * seen_last_error() in a variable of the calling thread. */
#ifndef SEEN_UTIL_ERROR_H
#define SEEN_UTIL_ERROR_H

#include <stdarg.h>

#include "seen.h"

enum {
    SN_MESSAGE_SIZE = 512
};

/* Formats a message as vsnprintf does, and replaces its control characters with '?'. */
void sn_format_message(char message[SN_MESSAGE_SIZE], const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* Sets the thread's message. The arguments may include seen_last_error(), to wrap the
 * old message. */
void sn_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets the message and evaluates to `status`, as in `return sn_fail(...)`. It is a macro so that
 * static analysis sees which status is returned. */
#define sn_fail(status, ...) (sn_set_message(__VA_ARGS__), (seen_status)(status))

#define sn_out_of_memory() sn_fail(SEEN_ERR_MEMORY, "out of memory")

/* Fails with "cannot <action> <path>: <reason>", and the status that fits `error_number`. */
seen_status sn_fail_errno(int error_number, const char *action, const char *path);

/* A saved status and message. It keeps the first failure while other work, such as cleaning up,
 * goes on and perhaps overwrites the message. It starts zeroed. */
typedef struct sn_failure {
    seen_status status;
    char message[SN_MESSAGE_SIZE];
} sn_failure;

/* Saves `status` and the current message, if `status` is the first failure. */
void sn_failure_keep(sn_failure *failure, seen_status status);

/* Makes the saved message current again, and returns the saved status, or SEEN_OK if there
 * is none. */
seen_status sn_failure_restore(const sn_failure *failure);

/* If `call` fails, returns its status from the calling function. Use it only where that function
 * has nothing to clean up. */
#define SN_TRY(call)                                                                               \
    do {                                                                                           \
        seen_status sn_tried = (call);                                                             \
        if (sn_tried != SEEN_OK) {                                                                 \
            return sn_tried;                                                                       \
        }                                                                                          \
    } while (0)

#endif
