/* Puts a request's items in the session's task, and replies with an answer for each. */
#ifndef SEEN_SERVE_COMMANDS_ANSWERS_H
#define SEEN_SERVE_COMMANDS_ANSWERS_H

#include "commands/session.h"

/* One request's share of a task. */
typedef struct part {
    size_t count;
    bool is_array;
} part;

/* With NULL for `items`, the caller has put them there. */
void gather(session *self, order asked, const seen_item *items, part share);

#endif
