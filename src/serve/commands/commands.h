/* This header declares the commands' handlers, and the functions that their files share. To add a
 * command, write its handler, declare it here, and give it a row in session.c's table. */
#ifndef SEEN_SERVE_COMMANDS_COMMANDS_H
#define SEEN_SERVE_COMMANDS_COMMANDS_H

#include "commands/session.h"

/* ---- Handlers ---- */

/* A handler either replies at once, or sets up the session's operation. `words` starts with the
 * command's name, and `count` already agrees with the arity in the table. */
typedef void handler(session *self, const seen_item *words, size_t count);

/* In handshake.c. */
handler run_hello, run_auth, run_ping, run_echo, run_select, run_client, run_info, run_quit,
    run_reset;

/* In transaction.c. */
handler run_multi, run_exec, run_discard;

/* In items.c. */
handler run_bf_add, run_bf_madd, run_bf_exists, run_bf_mexists, run_forget, run_claim, run_release;

/* In queue.c. */
handler run_offer, run_take, run_extend, run_done, run_fail;

/* In whole_queue.c. */
handler run_queue, run_policy, run_list, run_retry, run_remove;

/* In whole_filters.c. */
handler run_bf_reserve, run_bf_insert, run_bf_info, run_bf_card, run_exists, run_del, run_flush;

/* ---- Requests that get an answer for each item; see items.c ---- */

/* Returns the arguments that apply `verb` to items of the filter `key`, with no options. */
arguments arguments_for(seen_verb verb, seen_item key);

/* Returns whether `count` more items, for a plain add, check or forget on `key`, can join the
 * operation that the session is gathering. */
bool items_can_join(const session *self, seen_verb verb, seen_item key, size_t count);

/* Adds a request's items to the session's operation, whose arguments become `asked`. The request's
 * reply will be an array of answers. */
void items_gather(session *self, arguments asked, const seen_item *items, size_t count);

/* Does what items_gather does, for a caller that has already appended the request's items to the
 * batch, with their payloads or tokens. */
void items_await_answers(session *self, arguments asked, pending_reply reply);

/* ---- The queue; see whole_queue.c ---- */

/* If the session's operation has failed, replies with its error and returns true. A worker may
 * start before the first offer, so a key with no filter is no failure: it has an empty queue. */
bool reply_if_queue_failed(session *self);

/* ---- MULTI and EXEC; see transaction.c ---- */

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
