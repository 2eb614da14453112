/* The commands on a filter's queue. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands/answers.h"
#include "commands/commands.h"

enum {
    TOKEN_DIGITS = 16 /* in hex, and no number, which JavaScript would round */
};

static order order_for(verb action, const seen_item *words) {
    return (order){.verb = action, .key = words[1], .terms.size = sizeof(seen_terms)};
}

/* The readers reply with an error where they return false. */

static bool read_positive(session *self, seen_item word, const char *name, uint64_t *value) {
    int64_t number = 0;
    if (!word_to_integer(word, &number) || number < 1) {
        reply_error(&self->out, "ERR bad %s: expected a whole number, 1 or more", name);
        return false;
    }
    *value = (uint64_t)number;
    return true;
}

/* attempts backoff-ms */
static bool read_retries(session *self, const seen_item *words, seen_terms *terms) {
    uint64_t attempts = 0;
    if (!read_positive(self, words[0], "attempts", &attempts)) {
        return false;
    }
    terms->attempts = attempts < UINT32_MAX ? (uint32_t)attempts : UINT32_MAX;
    return read_positive(self, words[1], "backoff-ms", &terms->backoff_ms);
}

static bool read_token(session *self, seen_item word, uint64_t *token) {
    char digits[TOKEN_DIGITS + 1] = "";
    if (word.size == TOKEN_DIGITS) {
        memcpy(digits, word.data, word.size);
    }
    if (strspn(digits, "0123456789abcdef") != TOKEN_DIGITS) {
        reply_error(&self->out, "ERR bad token '%.*s': expected the one that SEEN.TAKE gave",
                    WORD_QUOTED(word));
        return false;
    }
    *token = strtoull(digits, NULL, 16);
    return true;
}

static void append(task *work, const seen_task *detail) {
    buffer_append(&work->items, &detail->item, sizeof detail->item);
    buffer_append(&work->details, detail, sizeof *detail);
}

/* Each item is followed by its payload or its token. */
static void gather_pairs(session *self, order asked, const seen_item *words, size_t count) {
    bool offers = asked.verb == VERB_OFFER;
    if (count % 2 != 0) {
        reply_error(&self->out, "ERR each item needs a %s", offers ? "payload" : "token");
        return;
    }
    for (size_t i = 0; i < count; i += 2) {
        seen_task detail = {.item = words[i], .payload = words[i + 1]};
        if (!offers && !read_token(self, words[i + 1], &detail.token)) {
            self->task.items.size = self->task.details.size = 0;
            return;
        }
        append(&self->task, &detail);
    }
    gather(self, asked, NULL, (part){count / 2, true});
}

void run_offer(session *self, const seen_item *words, size_t count) {
    order asked = order_for(VERB_OFFER, words);
    if (read_positive(self, words[2], "max-waiting", &asked.terms.max_waiting)) {
        gather_pairs(self, asked, words + 3, count - 3);
    }
}

void run_extend(session *self, const seen_item *words, size_t count) {
    order asked = order_for(VERB_EXTEND, words);
    if (read_positive(self, words[2], "lease-ms", &asked.terms.lease_ms)) {
        gather_pairs(self, asked, words + 3, count - 3);
    }
}

void run_fail(session *self, const seen_item *words, size_t count) {
    order asked = order_for(VERB_FAIL, words);
    if (read_retries(self, words + 2, &asked.terms)) {
        gather_pairs(self, asked, words + 4, count - 4);
    }
}

void run_done(session *self, const seen_item *words, size_t count) {
    for (size_t i = 2; i < count; i++) {
        append(&self->task, &(seen_task){.item = words[i]});
    }
    gather(self, order_for(VERB_DONE, words), NULL, (part){count - 2, true});
}

static void reply_attempt(replies *out, const seen_task *attempt) {
    char token[TOKEN_DIGITS + 1];
    (void)snprintf(token, sizeof token, "%016" PRIx64, attempt->token);
    reply_array(out, 5);
    reply_word(out, attempt->item);
    reply_word(out, attempt->payload);
    reply_text(out, token);
    reply_integer(out, attempt->attempt);
    reply_integer(out, attempt->sightings);
}

/* A worker may start before the first offer, so a key with no filter has an empty queue. */
static bool has_failed(const outcome *result) {
    return result->status != SEEN_OK && result->status != SEEN_ERR_NOT_FOUND;
}

/* What was taken is told even if the call then failed, or it would lose an attempt. */
static bool conclude_take(session *self) {
    task *work = &self->task;
    if (work->order.verb == VERB_PUT_BACK) {
        reply_error(&self->out, "ERR the connection must stay open until SEEN.TAKE has replied");
    } else if (work->taken.count == 0 && has_failed(&work->outcome)) {
        reply_error(&self->out, "%s", work->outcome.error);
    } else {
        self->transaction.held &= work->taken.count == 0;
        reply_array(&self->out, work->taken.count);
        for (size_t i = 0; i < work->taken.count; i++) {
            reply_attempt(&self->out, &work->taken.attempts[i]);
        }
    }
    free(work->taken.attempts);
    work->taken = (taken){0};
    return true;
}

void run_take(session *self, const seen_item *words, size_t count) {
    order asked = order_for(VERB_TAKE, words);
    if (read_retries(self, words + 2, &asked.terms) &&
        read_positive(self, words[4], "lease-ms", &asked.terms.lease_ms) &&
        read_positive(self, words[count - 1], "count", &asked.most)) {
        self->task.order = asked;
        self->conclude = conclude_take;
    }
}

static bool conclude_queue(session *self) {
    const outcome *result = &self->task.outcome;
    if (has_failed(result)) {
        reply_error(&self->out, "%s", result->error);
        return true;
    }
    const seen_queue_info *info = &result->queue;
    const struct {
        const char *name;
        uint64_t value;
    } fields[] = {{"waiting", info->waiting},       {"delayed", info->delayed},
                  {"running", info->running},       {"given_up", info->given_up},
                  {"unrecorded", info->unrecorded}, {"oldest_ms", info->oldest_ms}};
    reply_map(&self->out, sizeof fields / sizeof *fields);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        reply_status(&self->out, fields[i].name);
        reply_integer(&self->out, (int64_t)fields[i].value);
    }
    return true;
}

void run_queue(session *self, const seen_item *words, size_t count) {
    (void)count;
    self->task.order = order_for(VERB_COUNT_QUEUE, words);
    self->conclude = conclude_queue;
}
