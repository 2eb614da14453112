/* This file holds the commands with which workers offer items to a queue, and take and end its
 * tasks. Those that have an answer for each item leave their reply to items.c.
 *
 * A command's options stand between its key and its first number. A number always comes before the
 * items, so no item can be mistaken for an option. A number of 0 leaves a value to the queue's
 * stored policy. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "commands/commands.h"
#include "commands/cursor.h"

enum {
    /* A token travels as a string of hex digits, because JavaScript would round a 64-bit number. */
    TOKEN_DIGITS = 16
};

/* ---- Reading arguments ---- */

/* Reads the two words `attempts backoff-ms`. */
static void read_retry_policy(cursor *in, seen_terms *terms) {
    terms->attempts = (uint32_t)cursor_integer(in, "attempts", 0, SEEN_MAX_ATTEMPTS);
    terms->backoff_ms = cursor_at_least(in, "backoff-ms", 0);
}

static uint64_t read_token(cursor *in) {
    seen_item word = cursor_word(in, "token");
    char digits[TOKEN_DIGITS + 1] = "";
    if (word.size == TOKEN_DIGITS) {
        memcpy(digits, word.data, word.size);
    }
    if (strspn(digits, "0123456789abcdef") != TOKEN_DIGITS) {
        cursor_refuse(in, "token", word, "the one that SEEN.TAKE gave");
    }
    return strtoull(digits, NULL, 16);
}

/* ---- The commands on items ---- */

/* Sets up the operation from the remaining words, which come in pairs. Each pair is an item, and
 * then its payload for an offer, or its token for any other verb. */
static void gather_pairs(session *self, arguments asked, cursor *in) {
    item_batch *gathered = &self->operation.batch;
    bool is_offer = asked.verb == SEEN_VERB_OFFER;
    size_t count = in->left / 2;
    if (in->left % 2 != 0) {
        reply_error(&self->out, "ERR each item needs a %s", is_offer ? "payload" : "token");
        return;
    }
    do {
        seen_item item = cursor_word(in, "item");
        buffer_append(&gathered->items, &item, sizeof item);
        if (is_offer) {
            seen_item payload = cursor_word(in, "payload");
            buffer_append(&gathered->payloads, &payload, sizeof payload);
        } else {
            uint64_t token = read_token(in);
            buffer_append(&gathered->tokens, &token, sizeof token);
        }
    } while (in->left > 0);
    if (in->failed) {
        /* These commands never join an earlier request, so the batch holds only this one. */
        item_batch_clear(gathered);
    } else {
        items_await_answers(self, asked, (pending_reply){.item_count = count, .is_array = true});
    }
}

/* SEEN.OFFER key [PRIORITY n] [DELAY ms] [FORCE] max-waiting item payload [item payload]... */
void run_offer(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_OFFER, words[1]);
    seen_terms *terms = &asked.terms;
    cursor in = cursor_after_key(&self->out, words, count);
    for (bool has_options = true; has_options;) {
        if (cursor_accept(&in, "priority")) {
            terms->priority = (int32_t)cursor_integer(&in, "priority", INT32_MIN, INT32_MAX);
        } else if (cursor_accept(&in, "delay")) {
            terms->delay_ms = cursor_at_least(&in, "delay", 0);
        } else if (cursor_accept(&in, "force")) {
            terms->flags |= SEEN_FORCE;
        } else {
            has_options = false;
        }
    }
    terms->max_waiting =
        cursor_accept(&in, "none") ? SEEN_NO_BOUND : cursor_at_least(&in, "max-waiting", 0);
    gather_pairs(self, asked, &in);
}

/* SEEN.EXTEND key lease-ms item token [item token]... */
void run_extend(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_EXTEND, words[1]);
    cursor in = cursor_after_key(&self->out, words, count);
    asked.terms.lease_ms = cursor_at_least(&in, "lease-ms", 0);
    gather_pairs(self, asked, &in);
}

/* SEEN.FAIL key [REASON text] [RETRYAFTER ms] [GIVEUP] attempts backoff-ms item token... */
void run_fail(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_FAIL, words[1]);
    cursor in = cursor_after_key(&self->out, words, count);
    for (bool has_options = true; has_options;) {
        if (cursor_accept(&in, "reason")) {
            asked.reason = cursor_word(&in, "reason");
            asked.reason.size = MIN(asked.reason.size, MAX_REASON);
        } else if (cursor_accept(&in, "retryafter")) {
            /* The time may come from a web server, so no number is refused. To the library a delay
             * of 0 means the back-off, but the client means "at once". */
            const int64_t year_ms = (int64_t)365 * 24 * 3600 * 1000;
            int64_t ms = cursor_integer(&in, "retryafter", INT64_MIN, INT64_MAX);
            asked.terms.delay_ms = (uint64_t)MAX(1, MIN(ms, year_ms));
        } else if (cursor_accept(&in, "giveup")) {
            asked.terms.flags |= SEEN_GIVE_UP;
        } else {
            has_options = false;
        }
    }
    read_retry_policy(&in, &asked.terms);
    gather_pairs(self, asked, &in);
}

/* SEEN.DONE key item... */
void run_done(session *self, const seen_item *words, size_t count) {
    items_gather(self, arguments_for(SEEN_VERB_DONE, words[1]), words + 2, count - 2);
}

/* ---- Taking tasks ---- */

/* Returns the seen_terms.worker of the client, which is never 0.
 *
 * All the connections of a process must count as one worker, or a task that kills the process would
 * get the tasks of its other connections given up. To count several processes as one worker only
 * makes them wait for each other's suspect tasks. So where the kernel cannot name the process, the
 * client's whole host counts as one, unless its processes give their connections a name. */
static uint64_t worker_of(const session *self) {
    uint64_t hash = XXH3_64bits(&self->peer, sizeof self->peer);
    if (self->peer.process == 0 && self->name.size > 0) {
        hash = XXH3_64bits_withSeed(self->name.data, self->name.size, hash);
    }
    return hash | 1;
}

/* A client that left the lease to the stored policy is told its length, as a last element. */
static void reply_task(replies *out, const operation *finished, const seen_task *task) {
    bool tells_lease = finished->arguments.terms.lease_ms == 0;
    char token[TOKEN_DIGITS + 1];
    (void)snprintf(token, sizeof token, "%016" PRIx64, task->token);
    reply_array(out, tells_lease ? 6 : 5);
    reply_word(out, task->item);
    reply_word(out, task->payload);
    reply_text(out, token);
    reply_integer(out, task->attempt);
    reply_integer(out, task->sightings);
    if (tells_lease) {
        reply_count(out, finished->outcome.policy.lease_ms);
    }
}

/* A task that the client never hears of is held up until its lease ends. So any tasks that were
 * taken are sent even if the call then failed, and no later error in a transaction may replace
 * them. */
static command_progress reply_to_take(session *self) {
    operation *finished = &self->operation;
    const seen_task *tasks = finished->taken.tasks.data;
    size_t count = taken_tasks_count(&finished->taken);
    if (finished->arguments.action == &put_back_action) {
        reply_error(&self->out, "ERR the connection must stay open until SEEN.TAKE has replied");
    } else if (count > 0 || !reply_if_queue_failed(self)) {
        if (count > 0) {
            transaction_stop_holding(&self->transaction);
        }
        reply_array(&self->out, count);
        for (size_t i = 0; i < count; i++) {
            reply_task(&self->out, finished, &tasks[i]);
        }
    }
    taken_tasks_free(&finished->taken);
    return COMMAND_REPLIED;
}

/* SEEN.TAKE key attempts backoff-ms lease-ms count */
void run_take(session *self, const seen_item *words, size_t count) {
    arguments asked = {.action = &take_action,
                       .key = words[1],
                       .terms = {.size = sizeof(seen_terms), .worker = worker_of(self)}};
    cursor in = cursor_after_key(&self->out, words, count);
    read_retry_policy(&in, &asked.terms);
    asked.terms.lease_ms = cursor_at_least(&in, "lease-ms", 0);
    asked.count = cursor_at_least(&in, "count", 1);
    if (cursor_finish(&in)) {
        session_set_operation(self, asked, reply_to_take);
    }
}
