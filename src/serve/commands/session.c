/* This file runs a session: it holds the table of commands, and the loop that takes requests to
 * them.
 *
 * A command that needs a filter sets up the session's operation. The loop does not stop there:
 * while the following requests are adds, checks or forgets of the same kind on the same key, their
 * items join that operation. The first request that cannot join waits until the operation has
 * replied. */
#include "commands/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"

enum {
    MAX_REQUEST_BEFORE_AUTH = 32 << 10
};

/* ---- The table of commands ---- */

enum {
    BEFORE_AUTH = 1 << 0,  /* it may run before the client has given the password */
    NEVER_QUEUED = 1 << 1, /* it runs at once, even after MULTI */
    NOT_IN_MULTI = 1 << 2, /* it is refused after MULTI */
    JOINS_ADD = 1 << 3,    /* its items may join an operation that adds */
    JOINS_CHECK = 1 << 4,  /* its items may join an operation that checks */
    JOINS_FORGET = 1 << 5, /* its items may join an operation that forgets */

    /* Only COMMAND's reply uses these. */
    READS = 1 << 6,
    WRITES = 1 << 7,
    ALL_KEYS = 1 << 8 /* every argument is a key */
};

typedef struct command {
    const char *name;
    int arity; /* the number of words, with the name; -N means at least N */
    unsigned flags;
    handler *run;
} command;

static handler run_command;

/* The table is searched in order, so the commonest commands come first. */
static const command commands[] = {
    {"bf.add", 3, WRITES | JOINS_ADD, run_bf_add},
    {"bf.madd", -3, WRITES | JOINS_ADD, run_bf_madd},
    {"bf.exists", 3, READS | JOINS_CHECK, run_bf_exists},
    {"bf.mexists", -3, READS | JOINS_CHECK, run_bf_mexists},
    {"bf.insert", -4, WRITES, run_bf_insert},
    {"bf.reserve", -4, WRITES, run_bf_reserve},
    {"bf.info", -2, READS, run_bf_info},
    {"bf.card", 2, READS, run_bf_card},
    {"seen.forget", -3, WRITES | JOINS_FORGET, run_forget},
    {"seen.claim", -5, WRITES, run_claim},
    {"seen.release", -5, WRITES, run_release},
    {"seen.offer", -5, WRITES, run_offer},
    {"seen.take", 6, WRITES, run_take},
    {"seen.extend", -5, WRITES, run_extend},
    {"seen.done", -3, WRITES, run_done},
    {"seen.fail", -6, WRITES, run_fail},
    {"seen.queue", 2, READS, run_queue},
    {"seen.policy", -2, WRITES, run_policy},
    {"seen.list", -3, READS, run_list},
    {"seen.retry", -2, WRITES, run_retry},
    {"seen.remove", -4, WRITES, run_remove},
    {"seen.empty", 2, WRITES, run_remove},
    {"exists", -2, READS | ALL_KEYS, run_exists},
    {"del", -2, WRITES | ALL_KEYS, run_del},
    {"flushdb", -1, 0, run_flush},
    {"flushall", -1, 0, run_flush},
    {"multi", 1, NEVER_QUEUED, run_multi},
    {"exec", 1, NEVER_QUEUED, run_exec},
    {"discard", 1, NEVER_QUEUED, run_discard},
    {"hello", -1, BEFORE_AUTH | NOT_IN_MULTI, run_hello},
    {"auth", -2, BEFORE_AUTH, run_auth},
    {"quit", -1, BEFORE_AUTH | NEVER_QUEUED, run_quit},
    {"reset", 1, BEFORE_AUTH | NEVER_QUEUED, run_reset},
    {"ping", -1, 0, run_ping},
    {"echo", 2, 0, run_echo},
    {"select", 2, 0, run_select},
    {"client", -2, 0, run_client},
    {"command", -1, 0, run_command},
    {"info", -1, 0, run_info},
};

enum {
    COMMAND_COUNT = sizeof commands / sizeof *commands
};

/* Returns NULL for an unknown command. */
static const command *find_command(seen_item name) {
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (word_is(name, commands[i].name)) {
            return &commands[i];
        }
    }
    return NULL;
}

static bool has_arity(const command *chosen, size_t count) {
    return chosen->arity < 0 ? count >= (size_t)-chosen->arity : count == (size_t)chosen->arity;
}

/* Writes COMMAND INFO's description of a command, or a null if `chosen` is NULL. */
static void describe_command(replies *out, const command *chosen) {
    if (chosen == NULL) {
        reply_null(out);
        return;
    }
    reply_array(out, 10);
    reply_text(out, chosen->name);
    reply_integer(out, chosen->arity);
    int first_key = 0;
    if ((chosen->flags & (READS | WRITES)) != 0) {
        first_key = 1;
        reply_array(out, 1); /* the flags */
        reply_status(out, (chosen->flags & WRITES) != 0 ? "write" : "readonly");
    } else {
        reply_array(out, 0);
    }
    int last_key = (chosen->flags & ALL_KEYS) != 0 ? -1 : first_key;
    int key_step = first_key;
    reply_integer(out, first_key);
    reply_integer(out, last_key);
    reply_integer(out, key_step);
    for (int i = 0; i < 4; i++) { /* ACL categories, tips, key specifications and subcommands */
        reply_array(out, 0);
    }
}

/* COMMAND [INFO [name...] | COUNT | DOCS] */
static void run_command(session *self, const seen_item *words, size_t count) {
    replies *out = &self->out;
    if (count == 1 || (count == 2 && word_is(words[1], "info"))) {
        reply_array(out, COMMAND_COUNT);
        for (size_t i = 0; i < COMMAND_COUNT; i++) {
            describe_command(out, &commands[i]);
        }
    } else if (word_is(words[1], "info")) {
        reply_array(out, count - 2);
        for (size_t i = 2; i < count; i++) {
            describe_command(out, find_command(words[i]));
        }
    } else if (word_is(words[1], "count")) {
        reply_integer(out, COMMAND_COUNT);
    } else if (word_is(words[1], "docs")) {
        reply_map(out, 0);
    } else {
        reply_error(out, "ERR unknown subcommand '%.*s'", WORD_QUOTED(words[1]));
    }
}

/* ---- Running one request ---- */

/* Returns whether a request looks like a line of HTTP. A web page can make a browser post to
 * loopback with commands in the body, so such a connection is ended before its body is read. */
static bool is_http(const seen_item *words, size_t count) {
    seen_item last = words[count - 1];
    return word_is(words[0], "post") || word_is(words[0], "host:") ||
           (count > 2 && last.size > 5 && memcmp(last.data, "HTTP/", 5) == 0);
}

/* Replies as Redis does, quoting the name and about 128 bytes of the arguments. */
static void reply_unknown_command(session *self, const seen_item *words, size_t count) {
    char quoted[300] = "";
    int size = 0;
    for (size_t i = 1; i < count && size < 128; i++) {
        size +=
            snprintf(quoted + size, sizeof quoted - (size_t)size, "'%.*s' ", WORD_QUOTED(words[i]));
    }
    reply_error(&self->out, "ERR unknown command '%.*s'%s%s", WORD_QUOTED(words[0]),
                count > 1 ? ", with args beginning with: " : "", quoted);
}

/* Returns whether the command may run or be queued. If it may not, replies with the reason. */
static bool admit(session *self, const command *chosen, const seen_item *words, size_t count) {
    if (chosen == NULL && is_http(words, count)) {
        self->is_ending = true;
    } else if (chosen == NULL) {
        reply_unknown_command(self, words, count);
    } else if (!has_arity(chosen, count)) {
        reply_wrong_arity(&self->out, chosen->name);
    } else if (!self->is_authenticated && (chosen->flags & BEFORE_AUTH) == 0) {
        reply_error(&self->out, "NOAUTH Authentication required.");
    } else if (transaction_is_open(&self->transaction) && (chosen->flags & NOT_IN_MULTI) != 0) {
        reply_error(&self->out, "ERR Command not allowed inside a transaction");
    } else {
        return true;
    }
    return false;
}

/* Returns whether the request's items can join the operation that the session is gathering. */
static bool can_join(const session *self, const command *chosen, const seen_item *words,
                     size_t count) {
    if (chosen == NULL || (chosen->flags & (JOINS_ADD | JOINS_CHECK | JOINS_FORGET)) == 0 ||
        !has_arity(chosen, count)) {
        return false;
    }
    seen_verb verb = (chosen->flags & JOINS_ADD) != 0     ? SEEN_VERB_ADD
                     : (chosen->flags & JOINS_CHECK) != 0 ? SEEN_VERB_CHECK
                                                          : SEEN_VERB_FORGET;
    return items_can_join(self, verb, words[1], count - 2);
}

/* Runs, queues or refuses a request. Returns false, having done nothing, if the request must wait
 * for the session's operation. */
static bool dispatch(session *self, const seen_item *words, size_t count) {
    const command *chosen = find_command(words[0]);
    if (session_has_operation(self) && !can_join(self, chosen, words, count)) {
        return false;
    }
    bool is_after_multi = transaction_is_open(&self->transaction);
    if (!admit(self, chosen, words, count) || chosen == NULL) {
        if (is_after_multi) {
            self->transaction.state = TRANSACTION_REJECTED;
        }
    } else if (is_after_multi && (chosen->flags & NEVER_QUEUED) == 0) {
        transaction_queue(self, words, count);
    } else {
        self->statistics->commands++;
        chosen->run(self, words, count);
        self->has_run_command |= self->is_authenticated;
    }
    return true;
}

/* ---- The loop over requests ---- */

/* Parses the next request of a running EXEC, or else the next request that was received. */
static parse_result parse_next_request(session *self) {
    input *from = transaction_has_commands_left(&self->transaction) ? &self->transaction.running
                                                                    : &self->received;
    size_t size = from->bytes.size - from->used;
    if (size == 0) {
        return PARSE_PARTIAL;
    }
    size_t limit = self->config->max_request;
    if (!self->is_authenticated && limit > MAX_REQUEST_BEFORE_AUTH) {
        limit = MAX_REQUEST_BEFORE_AUTH;
    }
    parse_result result =
        request_parse(&self->request, (char *)from->bytes.data + from->used, size, limit);
    if (result == PARSE_WHOLE) {
        from->used += self->request.size;
        self->request_count++;
    }
    return result;
}

/* Reads the next request into `request`. If it cannot do so now, sets `*need` and returns false. */
static bool take_next_request(session *self, size_t output_limit, session_need *need) {
    if (!transaction_has_commands_left(&self->transaction)) {
        if (transaction_is_running(&self->transaction)) {
            /* A request that came after EXEC must not join the transaction's last operation. */
            if (session_has_operation(self)) {
                *need = NEED_OPERATION;
                return false;
            }
            transaction_finish(self);
        }
        if (self->is_ending) {
            *need = NEED_CLOSE;
            return false;
        }
    }
    if (self->out.bytes.size >= output_limit) {
        transaction_stop_holding(&self->transaction);
        *need = NEED_OUTPUT;
        return false;
    }
    parse_result result = parse_next_request(self);
    *need = NEED_INPUT;
    /* If there is an operation, its replies come first. The parser then reports the error again. */
    if (result == PARSE_BAD && !session_has_operation(self)) {
        reply_error(&self->out, "ERR Protocol error: %s", self->request.problem);
        self->is_ending = true;
        *need = NEED_CLOSE;
    }
    return result == PARSE_WHOLE;
}

static bool is_out_of_memory(const session *self) {
    return self->out.bytes.failed || self->received.bytes.failed ||
           item_batch_is_out_of_memory(&self->operation.batch) || self->pending_replies.failed ||
           self->keys_left.failed || self->new_wins.wins.failed;
}

session_need session_advance(session *self, size_t output_limit) {
    const request *next = &self->request;
    while (!is_out_of_memory(self)) {
        session_need need = NEED_CLOSE;
        if (!self->is_request_waiting && !take_next_request(self, output_limit, &need)) {
            /* An operation that has been gathered runs before anything else is waited for. */
            return session_has_operation(self) ? NEED_OPERATION : need;
        }
        self->is_request_waiting = next->count > 0 && !dispatch(self, next->words, next->count);
        if (self->is_request_waiting) {
            return NEED_OPERATION;
        }
    }
    return NEED_CLOSE;
}

void session_finish_operation(session *self) {
    uint64_t errors_before = self->out.error_count;
    if (self->on_result(self) == COMMAND_CONTINUES) {
        return;
    }
    bool had_items = self->pending_replies.size > 0;
    self->on_result = NULL;
    item_batch_clear(&self->operation.batch);
    self->pending_replies.size = self->keys_left.size = 0;
    if (self->out.error_count == errors_before) {
        return;
    }
    bool store_failed = outcome_is_store_failure(&self->operation.outcome);
    if (store_failed && self->transaction.state == TRANSACTION_HELD) {
        transaction_fail(self, self->operation.outcome.error);
    } else if ((store_failed || had_items) && self->library == LIBRARY_REDIS_PY) {
        self->has_pipeline_failed = true;
    }
}

/* ---- The session's start, memory and end ---- */

/* Expands to an initializer with the address of each of a session's buffers, and then NULL. It is a
 * macro so that it serves a const session too. */
#define BUFFERS_OF(self)                                                                           \
    {                                                                                              \
        &(self)->name, &(self)->received.bytes, &(self)->request.storage, &(self)->out.bytes,      \
            &(self)->transaction.queued.bytes, &(self)->transaction.running.bytes,                 \
            &(self)->operation.batch.items, &(self)->operation.batch.payloads,                     \
            &(self)->operation.batch.tokens, &(self)->operation.batch.answers,                     \
            &(self)->operation.names, &(self)->pending_replies, &(self)->keys_left,                \
            &(self)->new_wins.wins, NULL                                                           \
    }

void session_start(session *self, const serve_config *config, uv_loop_t *loop, statistics *counts,
                   kept_wins *kept) {
    *self = (session){.config = config,
                      .loop = loop,
                      .statistics = counts,
                      .kept = kept,
                      .id = ++counts->connections,
                      .is_authenticated = config->password == NULL};
    TAILQ_INIT(&self->wins);
}

size_t session_memory(const session *self) {
    const buffer *all[] = BUFFERS_OF(self);
    size_t total = self->wins_memory;
    for (const buffer **each = all; *each != NULL; each++) {
        total += (*each)->capacity;
    }
    return total;
}

void session_trim(session *self) {
    if (!transaction_has_commands_left(&self->transaction)) {
        self->transaction.running.bytes.size = self->transaction.running.used = 0;
    }
    self->request.storage.size = 0;
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        if ((*each)->size == 0 && !(*each)->failed) { /* freeing would forget a failure */
            buffer_free(*each);
        }
    }
}

void session_free(session *self) {
    taken_tasks_free(&self->operation.taken);
    buffer *all[] = BUFFERS_OF(self);
    for (buffer **each = all; *each != NULL; each++) {
        buffer_free(*each);
    }
}
