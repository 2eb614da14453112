/* These functions drive a session. The caller puts bytes in the session's `received`, calls
 * session_advance, and does what that asks for. */
#ifndef SEEN_SERVE_COMMANDS_DISPATCH_H
#define SEEN_SERVE_COMMANDS_DISPATCH_H

#include "commands/session.h"

typedef enum session_need {
    NEED_INPUT, /* append more bytes to `received` */
    /* Run the session's operation, and then call session_finish_operation. The operation points
     * into `received`, so that buffer must not move meanwhile. */
    NEED_OPERATION,
    NEED_OUTPUT, /* send the replies in `out`, to make room for more */
    NEED_CLOSE   /* send the replies in `out`, and close the connection */
} session_need;

/* Runs requests until the session needs something. It takes no further request once `out` holds
 * `output_limit` bytes. */
session_need session_advance(session *self, size_t output_limit);

/* Writes the replies for the operation, which now has its outcome. */
void session_finish_operation(session *self);

#endif
