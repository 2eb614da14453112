/* Keeps each thread's last error message. A message may quote a file's name or a server's reply, so
 * control characters are removed before anyone can print it on a terminal. */
#include "util/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[SN_MESSAGE_SIZE];

const char *seen_last_error(void) {
    return last_message;
}

static void make_printable(char *message) {
    for (unsigned char *c = (unsigned char *)message; *c != '\0'; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f) { /* a C1 control, in UTF-8 */
            c[0] = c[1] = '?';
        } else if (*c < ' ' || *c == 0x7f) {
            *c = '?';
        }
    }
}

void sn_format_message(char message[SN_MESSAGE_SIZE], const char *format, va_list arguments) {
    (void)vsnprintf(message, SN_MESSAGE_SIZE, format, arguments);
    make_printable(message);
}

void sn_set_message(const char *format, ...) {
    char message[SN_MESSAGE_SIZE] = ""; /* an argument may point into `last_message` */
    va_list arguments;
    va_start(arguments, format);
    sn_format_message(message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, sizeof message);
}

static seen_status status_of_errno(int error_number) {
    switch (error_number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return SEEN_ERR_FULL;
    case EACCES:
    case EPERM:
    case EROFS:
        return SEEN_ERR_DENIED;
    case ENOMEM:
        return SEEN_ERR_MEMORY;
    default:
        return SEEN_ERR_IO;
    }
}

seen_status sn_fail_errno(int error_number, const char *action, const char *path) {
    errno = error_number; /* for %m */
    return sn_fail(status_of_errno(error_number), "cannot %s %s: %m", action, path);
}

void sn_failure_keep(sn_failure *failure, seen_status status) {
    if (failure->status == SEEN_OK && status != SEEN_OK) {
        failure->status = status;
        memcpy(failure->message, last_message, sizeof last_message);
    }
}

seen_status sn_failure_restore(const sn_failure *failure) {
    if (failure->status != SEEN_OK) {
        memcpy(last_message, failure->message, sizeof last_message);
    }
    return failure->status;
}
