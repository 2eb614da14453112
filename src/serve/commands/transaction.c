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
        reply_array(&self->out, self->transaction.count);
        buffer_swap(&self->transaction.running.bytes, &self->transaction.queued.bytes);
        self->transaction.running.used = 0;
    }
    transaction_close(self);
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
