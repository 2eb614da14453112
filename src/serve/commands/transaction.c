/* MULTI and EXEC, which redis-py's pipelines send. The commands run in order, but not alone. */
#include "commands/commands.h"

void transaction_close(session *self) {
    self->transaction.open = self->transaction.spoilt = false;
    self->transaction.count = 0;
    buffer_free(&self->transaction.queued.bytes);
}

void transaction_queue(session *self, const seen_item *words, size_t count) {
    replies *queued = &self->transaction.queued;
    if (!self->transaction.spoilt) {
        reply_array(queued, count);
        for (size_t i = 0; i < count; i++) {
            reply_word(queued, words[i]);
        }
        self->transaction.count++;
    }
    if (queued->bytes.size > self->config->max_request || queued->bytes.failed) {
        self->transaction.spoilt = true;
        buffer_free(&queued->bytes);
        reply_error(&self->out, "ERR the transaction is larger than --max-request");
    } else {
        reply_status(&self->out, "QUEUED");
    }
}

void run_multi(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    if (self->transaction.open) {
        reply_error(&self->out, "ERR MULTI calls can not be nested");
    } else {
        self->transaction.open = true;
        reply_status(&self->out, "OK");
    }
}

/* The queue becomes the session's input, so its commands merge as a pipeline's do. */
void run_exec(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    if (!self->transaction.open) {
        reply_error(&self->out, "ERR EXEC without MULTI");
    } else if (self->transaction.spoilt) {
        reply_error(&self->out, "EXECABORT Transaction discarded because of previous errors.");
    } else {
        self->transaction.replying = self->transaction.held = true;
        self->transaction.reply_start = session_position(self);
        self->transaction.began_at = uv_now(self->kept->loop);
        reply_array(&self->out, self->transaction.count);
        buffer_swap(&self->transaction.running.bytes, &self->transaction.queued.bytes);
        self->transaction.running.used = 0;
    }
    transaction_close(self);
}

void transaction_finish(session *self) {
    for (win_list *each = TAILQ_LAST(&self->wins, win_lists);
         each != NULL && each->replies_start >= self->transaction.reply_start;
         each = TAILQ_PREV(each, win_lists, link)) {
        each->transaction_end = session_position(self);
    }
    self->transaction.replying = self->transaction.held = false;
}

/* redis-py and node-redis raise an error that is inside EXEC's array, and the caller never sees the
 * wins beside it. */
void transaction_fail(session *self, const char *error) {
    for (win_list *each = TAILQ_LAST(&self->wins, win_lists), *previous = NULL;
         each != NULL && each->replies_start >= self->transaction.reply_start; each = previous) {
        previous = TAILQ_PREV(each, win_lists, link);
        session_remove_wins(self, each);
        kept_add(self->kept, each);
    }
    self->out.bytes.size = self->transaction.reply_start - self->out_start;
    reply_error(&self->out, "%s (some of the transaction's commands may have run)", error);
    self->transaction.running.used = self->transaction.running.bytes.size;
    self->transaction.replying = self->transaction.held = false;
    self->request_waits = false;
}

void run_discard(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    if (self->transaction.open) {
        reply_status(&self->out, "OK");
    } else {
        reply_error(&self->out, "ERR DISCARD without MULTI");
    }
    transaction_close(self);
}
