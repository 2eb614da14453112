#include "commands/dispatch.h"

#include <stdio.h>
#include <string.h>

#include "commands/commands.h"

enum {
    MAX_REQUEST_BEFORE_AUTH = 32 << 10
};

/* A web page can make a browser post to loopback, with commands in the body. */
static bool is_http(const seen_item *words, size_t count) {
    seen_item last = words[count - 1];
    return word_is(words[0], "post") || word_is(words[0], "host:") ||
           (count > 2 && last.size > 5 && memcmp(last.data, "HTTP/", 5) == 0);
}

static void reply_unknown(session *self, const seen_item *words, size_t count) {
    char quoted[300] = "";
    int size = 0;
    for (size_t i = 1; i < count && size < 128; i++) {
        size +=
            snprintf(quoted + size, sizeof quoted - (size_t)size, "'%.*s' ", WORD_QUOTED(words[i]));
    }
    reply_error(&self->out, "ERR unknown command '%.*s'%s%s", WORD_QUOTED(words[0]),
                count > 1 ? ", with args beginning with: " : "", quoted);
}

/* Replies with the reason, if the command may not run. */
static bool admit(session *self, const command *chosen, const seen_item *words, size_t count) {
    if (chosen == NULL && is_http(words, count)) {
        self->ending = true;
    } else if (chosen == NULL) {
        reply_unknown(self, words, count);
    } else if (!has_arity(chosen, count)) {
        reply_wrong_arity(&self->out, chosen->name);
    } else if (!self->authenticated && (chosen->flags & BEFORE_AUTH) == 0) {
        reply_error(&self->out, "NOAUTH Authentication required.");
    } else if (self->transaction.open && (chosen->flags & NOT_IN_MULTI) != 0) {
        reply_error(&self->out, "ERR Command not allowed inside a transaction");
    } else {
        return true;
    }
    return false;
}

/* Returns false if the request must wait for the task that is being gathered. */
static bool dispatch(session *self, const seen_item *words, size_t count) {
    const command *chosen = find_command(words[0]);
    if (self->conclude != NULL &&
        (chosen == NULL || chosen->joins == NULL || !has_arity(chosen, count) ||
         !chosen->joins(self, words, count))) {
        return false;
    }
    if (!admit(self, chosen, words, count) || chosen == NULL) {
        self->transaction.spoilt = self->transaction.open;
    } else if (self->transaction.open && (chosen->flags & NEVER_QUEUED) == 0) {
        transaction_queue(self, words, count);
    } else {
        self->statistics->commands++;
        chosen->run(self, words, count);
        self->introduced |= self->authenticated;
    }
    return true;
}

static parse_result read_request(session *self) {
    input *from = is_executing(self) ? &self->transaction.running : &self->received;
    size_t size = from->bytes.size - from->used;
    size_t limit = self->config->max_request;
    if (!self->authenticated && limit > MAX_REQUEST_BEFORE_AUTH) {
        limit = MAX_REQUEST_BEFORE_AUTH;
    }
    if (size == 0) {
        return PARSE_PARTIAL;
    }
    parse_result result =
        request_parse(&self->request, (char *)from->bytes.data + from->used, size, limit);
    if (result == PARSE_WHOLE) {
        from->used += self->request.size;
        self->request_count++;
    }
    return result;
}

static bool is_out_of_memory(const session *self) {
    return self->out.bytes.failed || self->task.items.failed || self->task.answers.failed ||
           self->task.details.failed || self->parts.failed || self->keys.failed ||
           self->received.bytes.failed || self->new_wins.failed;
}

/* Returns false, and sets `need`, if no request can be taken now. */
static bool read_next(session *self, size_t output_limit, session_need *need) {
    if (self->transaction.replying && !is_executing(self)) {
        if (self->conclude != NULL) { /* a later request must not join the transaction's task */
            *need = NEED_TASK;
            return false;
        }
        transaction_finish(self);
    }
    if (self->ending && !is_executing(self)) {
        *need = NEED_NOTHING;
        return false;
    }
    if (self->out.bytes.size >= output_limit) {
        self->transaction.held = false;
        *need = NEED_OUTPUT;
        return false;
    }
    parse_result result = read_request(self);
    *need = NEED_INPUT;
    /* After the task, a bad request is met again, and its error comes in turn. */
    if (result == PARSE_BAD && self->conclude == NULL) {
        reply_error(&self->out, "ERR Protocol error: %s", self->request.problem);
        self->ending = true;
        *need = NEED_NOTHING;
    }
    return result == PARSE_WHOLE;
}

/* Takes requests until there is none to take, or one has to wait. */
static session_need take_requests(session *self, size_t output_limit) {
    request *next = &self->request;
    while (!is_out_of_memory(self)) {
        if (!self->request_waits) {
            session_need need = NEED_NOTHING;
            if (!read_next(self, output_limit, &need)) {
                return need;
            }
        }
        self->request_waits = next->count > 0 && !dispatch(self, next->words, next->count);
        if (self->request_waits) {
            return NEED_TASK;
        }
    }
    return NEED_NOTHING;
}

session_need session_advance(session *self, size_t output_limit) {
    session_need need = take_requests(self, output_limit);
    return self->conclude != NULL && !is_out_of_memory(self) ? NEED_TASK : need;
}

bool session_conclude(session *self) {
    uint64_t errors_before = self->out.error_count;
    if (!self->conclude(self)) {
        return false;
    }
    bool had_items = self->parts.size > 0;
    self->conclude = NULL;
    self->task.items.size = self->task.details.size = self->task.answers.size = 0;
    self->parts.size = self->keys.size = 0;
    bool has_error = self->out.error_count > errors_before;
    bool store_failed = has_error && is_store_failure(&self->task.outcome);
    if (store_failed && self->transaction.held) {
        transaction_fail(self, self->task.outcome.error);
        return false;
    }
    return store_failed || (has_error && had_items);
}
