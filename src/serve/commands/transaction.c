/* This file implements MULTI, EXEC and DISCARD, which redis-py's pipelines send by default. Unlike
 * in Redis, a transaction's commands run in order but not alone: other clients' may come between.
 *
 * After MULTI, commands are queued. EXEC makes them the session's input, so they run, and share
 * operations, exactly as a pipeline's commands do. Their replies make up EXEC's array.
 *
 * redis-py and node-redis raise any error that they find inside that array, and their caller then
 * never sees the wins beside it. So the replies are *held* back, and if the store fails, one error
 * replaces the whole array. Holding stops early if the replies grow large, if the client has waited
 * too long, or if a reply hands out tasks. */
#include "commands/commands.h"

/* ---- Queuing ---- */

void run_multi(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    if (transaction_is_open(&self->transaction)) {
        reply_error(&self->out, "ERR MULTI calls can not be nested");
    } else {
        self->transaction.state = TRANSACTION_QUEUING;
        reply_status(&self->out, "OK");
    }
}

void transaction_queue(session *self, const seen_item *words, size_t count) {
    replies *queued = &self->transaction.queued;
    if (self->transaction.state == TRANSACTION_QUEUING) {
        /* A request is an array of bulk strings, so the functions for replies can encode it. */
        reply_array(queued, count);
        for (size_t i = 0; i < count; i++) {
            reply_word(queued, words[i]);
        }
        self->transaction.queued_count++;
    }
    if (queued->bytes.size > self->config->max_request || queued->bytes.failed) {
        self->transaction.state = TRANSACTION_REJECTED;
        buffer_free(&queued->bytes);
        reply_error(&self->out, "ERR the transaction is larger than --max-request");
    } else {
        reply_status(&self->out, "QUEUED");
    }
}

void transaction_discard(transaction *self) {
    self->state = TRANSACTION_NONE;
    self->queued_count = 0;
    buffer_free(&self->queued.bytes);
}

void run_discard(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    if (transaction_is_open(&self->transaction)) {
        transaction_discard(&self->transaction);
        reply_status(&self->out, "OK");
    } else {
        reply_error(&self->out, "ERR DISCARD without MULTI");
    }
}

/* ---- Running ---- */

void run_exec(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    transaction *open = &self->transaction;
    if (!transaction_is_open(open)) {
        reply_error(&self->out, "ERR EXEC without MULTI");
    } else if (open->state == TRANSACTION_REJECTED) {
        transaction_discard(open);
        reply_error(&self->out, "EXECABORT Transaction discarded because of previous errors.");
    } else {
        open->state = TRANSACTION_HELD;
        open->reply_start = session_position(self);
        open->began_at = uv_now(self->loop);
        reply_array(&self->out, open->queued_count);
        buffer_free(&open->running.bytes);
        open->running = (input){.bytes = open->queued.bytes};
        open->queued.bytes = (buffer){0};
        open->queued_count = 0;
    }
}

void transaction_stop_holding(transaction *self) {
    if (self->state == TRANSACTION_HELD) {
        self->state = TRANSACTION_STREAMING;
    }
}

/* Returns whether `list`, which may be NULL, holds wins of the running transaction. */
static bool is_in_transaction(const session *self, const win_list *list) {
    return list != NULL && list->replies_start >= self->transaction.reply_start;
}

void transaction_finish(session *self) {
    for (win_list *each = TAILQ_LAST(&self->wins, win_lists); is_in_transaction(self, each);
         each = TAILQ_PREV(each, win_lists, link)) {
        each->transaction_end = session_position(self);
    }
    self->transaction.state = TRANSACTION_NONE;
}

void transaction_fail(session *self, const char *error) {
    for (win_list *each = TAILQ_LAST(&self->wins, win_lists); is_in_transaction(self, each);
         each = TAILQ_LAST(&self->wins, win_lists)) {
        session_remove_wins(self, each);
        kept_add(self->kept, each);
    }
    /* Nothing of EXEC's reply has been sent yet, so it can be taken back. */
    self->out.bytes.size = self->transaction.reply_start - self->out_start;
    reply_error(&self->out, "%s (some of the transaction's commands may have run)", error);
    self->transaction.running.used = self->transaction.running.bytes.size;
    self->transaction.state = TRANSACTION_NONE;
    self->is_request_waiting = false; /* a waiting request is one of the transaction's commands */
}
