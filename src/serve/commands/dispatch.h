/* Takes a session's requests to their commands. */
#ifndef SEEN_SERVE_COMMANDS_DISPATCH_H
#define SEEN_SERVE_COMMANDS_DISPATCH_H

#include "commands/session.h"

typedef enum session_need {
    NEED_INPUT,
    NEED_TASK,   /* run `task`, leave `received` where it is, and then call session_conclude */
    NEED_OUTPUT, /* send what is in `out` */
    NEED_NOTHING
} session_need;

/* Takes requests until it needs something, or `out` holds `output_limit` bytes. */
session_need session_advance(session *self, size_t output_limit);

/* Replies for the finished task. Returns whether it wrote an error for a failure of the store or
 * for a command on items. Returns false if a whole transaction has failed instead. */
bool session_conclude(session *self);

#endif
