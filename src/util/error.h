/* The calling thread's last error. */
#ifndef SEEN_UTIL_ERROR_H
#define SEEN_UTIL_ERROR_H

#include <stdarg.h>

#include "seen.h"

enum {
    SN_MESSAGE_SIZE = 512
};

/* Formats, and replaces control characters with '?'. */
void sn_format_message(char message[SN_MESSAGE_SIZE], const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* The arguments may include seen_last_error(). */
void sn_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets the message and yields `status`. A macro, so that static analysis sees the value. */
#define sn_fail(status, ...) (sn_set_message(__VA_ARGS__), (seen_status)(status))

#define sn_out_of_memory() sn_fail(SEEN_ERR_MEMORY, "out of memory")

/* Fails with "cannot <action> <path>: <reason>", and the status that fits `error_number`. */
seen_status sn_fail_errno(int error_number, const char *action, const char *path);

/* Holds a failure while clean-up, which may fail too, runs. */
typedef struct sn_failure {
    seen_status status;
    char message[SN_MESSAGE_SIZE];
} sn_failure;

/* Keeps `status` and the current message, unless a failure is kept already. */
void sn_failure_keep(sn_failure *failure, seen_status status);
seen_status sn_failure_restore(const sn_failure *failure);

/* Returns from the caller on failure. For functions that own nothing at that point. */
#define SN_TRY(call)                                                                               \
    do {                                                                                           \
        seen_status sn_tried = (call);                                                             \
        if (sn_tried != SEEN_OK) {                                                                 \
            return sn_tried;                                                                       \
        }                                                                                          \
    } while (0)

#endif
