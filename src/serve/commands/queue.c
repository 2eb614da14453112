/* This file holds the commands on a filter's queue. Those that have an answer for each item leave
 * their reply to items.c. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "commands/commands.h"

enum {
    /* A token travels as a string of hex digits, because JavaScript would round a 64-bit number. */
    TOKEN_DIGITS = 16
};

/* ---- Reading arguments. A reader that returns false has replied with an error. ---- */

static bool read_positive(session *self, seen_item word, const char *name, uint64_t *value) {
    int64_t number = 0;
    if (!word_to_integer(word, &number) || number < 1) {
        reply_error(&self->out, "ERR bad %s: expected a whole number, 1 or more", name);
        return false;
    }
    *value = (uint64_t)number;
    return true;
}

/* Reads the two words `attempts backoff-ms`. */
static bool read_retry_policy(session *self, const seen_item *words, seen_terms *terms) {
    uint64_t attempts = 0;
    if (!read_positive(self, words[0], "attempts", &attempts)) {
        return false;
    }
    terms->attempts = (uint32_t)MIN(attempts, UINT32_MAX);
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

/* ---- The commands on items ---- */

/* Sets up the operation from `count` words in pairs. Each pair is an item, and then its payload for
 * an offer, or its token for any other verb. */
static void gather_pairs(session *self, arguments asked, const seen_item *words, size_t count) {
    item_batch *gathered = &self->operation.batch;
    bool is_offer = asked.verb == SEEN_VERB_OFFER;
    if (count % 2 != 0) {
        reply_error(&self->out, "ERR each item needs a %s", is_offer ? "payload" : "token");
        return;
    }
    for (size_t i = 0; i < count; i += 2) {
        uint64_t token = 0;
        buffer_append(&gathered->items, &words[i], sizeof *words);
        if (is_offer) {
            buffer_append(&gathered->payloads, &words[i + 1], sizeof *words);
        } else if (read_token(self, words[i + 1], &token)) {
            buffer_append(&gathered->tokens, &token, sizeof token);
        } else {
            /* These commands never join an earlier request, so the batch holds only this one. */
            item_batch_clear(gathered);
            return;
        }
    }
    items_await_answers(self, asked, (pending_reply){.item_count = count / 2, .is_array = true});
}

/* SEEN.OFFER key max-waiting item payload [item payload]... */
void run_offer(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_OFFER, words[1]);
    if (read_positive(self, words[2], "max-waiting", &asked.terms.max_waiting)) {
        gather_pairs(self, asked, words + 3, count - 3);
    }
}

/* SEEN.EXTEND key lease-ms item token [item token]... */
void run_extend(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_EXTEND, words[1]);
    if (read_positive(self, words[2], "lease-ms", &asked.terms.lease_ms)) {
        gather_pairs(self, asked, words + 3, count - 3);
    }
}

/* SEEN.FAIL key attempts backoff-ms item token [item token]... */
void run_fail(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_FAIL, words[1]);
    if (read_retry_policy(self, words + 2, &asked.terms)) {
        gather_pairs(self, asked, words + 4, count - 4);
    }
}

/* SEEN.DONE key item... */
void run_done(session *self, const seen_item *words, size_t count) {
    items_gather(self, arguments_for(SEEN_VERB_DONE, words[1]), words + 2, count - 2);
}

/* ---- The commands on the whole queue ---- */

/* A worker may start before the first offer, so a key with no filter counts as an empty queue. */
static bool has_failed(const outcome *result) {
    return result->status != SEEN_OK && result->status != SEEN_ERR_NOT_FOUND;
}

static void reply_task(replies *out, const seen_task *task) {
    char token[TOKEN_DIGITS + 1];
    (void)snprintf(token, sizeof token, "%016" PRIx64, task->token);
    reply_array(out, 5);
    reply_word(out, task->item);
    reply_word(out, task->payload);
    reply_text(out, token);
    reply_integer(out, task->attempt);
    reply_integer(out, task->sightings);
}

/* A task that the client never hears of costs its entry an attempt. So any tasks that were taken
 * are sent even if the call then failed, and no later error in a transaction may replace them. */
static command_progress reply_to_take(session *self) {
    operation *finished = &self->operation;
    taken_tasks *taken = &finished->taken;
    if (finished->arguments.action == &put_back_action) {
        reply_error(&self->out, "ERR the connection must stay open until SEEN.TAKE has replied");
    } else if (taken->count == 0 && has_failed(&finished->outcome)) {
        reply_error(&self->out, "%s", finished->outcome.error);
    } else {
        if (taken->count > 0) {
            transaction_stop_holding(&self->transaction);
        }
        reply_array(&self->out, taken->count);
        for (size_t i = 0; i < taken->count; i++) {
            reply_task(&self->out, &taken->tasks[i]);
        }
    }
    free(taken->tasks);
    *taken = (taken_tasks){0};
    return COMMAND_REPLIED;
}

/* SEEN.TAKE key attempts backoff-ms lease-ms count */
void run_take(session *self, const seen_item *words, size_t count) {
    (void)count;
    arguments asked = {.action = &take_action, .key = words[1], .terms.size = sizeof(seen_terms)};
    if (read_retry_policy(self, words + 2, &asked.terms) &&
        read_positive(self, words[4], "lease-ms", &asked.terms.lease_ms) &&
        read_positive(self, words[5], "count", &asked.max_tasks)) {
        session_set_operation(self, asked, reply_to_take);
    }
}

static command_progress reply_with_queue_counts(session *self) {
    const outcome *result = &self->operation.outcome;
    if (has_failed(result)) {
        reply_error(&self->out, "%s", result->error);
        return COMMAND_REPLIED;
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
    return COMMAND_REPLIED;
}

/* SEEN.QUEUE key */
void run_queue(session *self, const seen_item *words, size_t count) {
    (void)count;
    session_set_operation(self, (arguments){.action = &count_queue_action, .key = words[1]},
                          reply_with_queue_counts);
}
