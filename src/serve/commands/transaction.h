/* These functions are what the rest of the server needs of MULTI and EXEC; see transaction.c. */
#ifndef SEEN_SERVE_COMMANDS_TRANSACTION_H
#define SEEN_SERVE_COMMANDS_TRANSACTION_H

#include "commands/session.h"

/* Returns whether the client has sent MULTI, and not yet EXEC or DISCARD. */
static inline bool transaction_is_open(const transaction *self) {
    return self->state == TRANSACTION_QUEUING || self->state == TRANSACTION_REJECTED;
}

/* Returns whether EXEC's reply has begun, and is not whole yet. */
static inline bool transaction_is_running(const transaction *self) {
    return self->state == TRANSACTION_HELD || self->state == TRANSACTION_STREAMING;
}

/* Lets the replies of a running EXEC go out. The transaction can then no longer fail as a whole. */
void transaction_stop_holding(transaction *self);

/* Queues a command for EXEC, and replies to it. */
void transaction_queue(session *self, const seen_item *words, size_t count);

/* Ends an open transaction, and throws its queued commands away. */
void transaction_discard(transaction *self);

/* Ends a running transaction, once its last command has replied. */
void transaction_finish(session *self);

/* Ends a held transaction with one error in the place of all its replies. Its wins are kept for a
 * retry, and its remaining commands are skipped. */
void transaction_fail(session *self, const char *error);

#endif
