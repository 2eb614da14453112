/* These functions put a request's items in the session's operation, so that the request later gets
 * an answer for each item. */
#ifndef SEEN_SERVE_COMMANDS_ITEMS_H
#define SEEN_SERVE_COMMANDS_ITEMS_H

#include "commands/session.h"

/* Returns whether `count` more items, for a plain add or check on `key`, can join the operation
 * that the session is gathering. */
bool items_can_join(const session *self, seen_verb verb, seen_item key, size_t count);

/* Makes a request part of the session's operation, whose arguments become `asked`. The caller has
 * already appended the request's items to the batch, with any payloads or tokens. */
void items_await_answers(session *self, arguments asked, pending_reply reply);

#endif
