/* This file holds the commands that add, check, forget, claim and release items. It also writes the
 * replies of every command that has an answer for each item, including the queue's.
 *
 * Several requests may share the session's operation. Each leaves a pending_reply, which says how
 * many of the operation's items are that request's. */
#include <stdio.h>
#include <string.h>

#include "commands/commands.h"

enum {
    /* A pipeline's operation stops growing at this size, so that other clients get their turn. */
    MAX_JOINED_ITEMS = 1 << 14
};

/* ---- Replying ---- */

static const char *offer_word(seen_answer answer) {
    switch (answer) {
    case SEEN_NEW:
        return "queued";
    case SEEN_OLD:
        return "seen";
    default:
        return "known";
    }
}

static const char *claim_word(seen_answer answer) {
    switch (answer) {
    case SEEN_NEW:
        return "claimed";
    case SEEN_YOURS:
        return "extended";
    case SEEN_OLD:
        return "seen";
    default:
        return "busy";
    }
}

static void reply_answer(replies *out, const operation *finished, seen_answer answer) {
    switch (finished->arguments.verb) {
    case SEEN_VERB_ADD:
    case SEEN_VERB_DONE: /* SEEN_YOURS is 1 too: the queue records the item when there is room */
        reply_boolean(out, answer != SEEN_OLD);
        break;
    case SEEN_VERB_CHECK:
    case SEEN_VERB_FORGET:
        reply_boolean(out, answer == SEEN_OLD);
        break;
    case SEEN_VERB_CLAIM:
        reply_status(out, claim_word(answer));
        break;
    case SEEN_VERB_OFFER:
        reply_status(out, offer_word(answer));
        break;
    case SEEN_VERB_EXTEND: /* a client that left the lease to the stored policy is told its length
                            */
        if (finished->arguments.terms.lease_ms == 0) {
            reply_count(out, answer == SEEN_YOURS ? finished->outcome.policy.lease_ms : 0);
        } else {
            reply_boolean(out, answer == SEEN_YOURS);
        }
        break;
    default: /* a release or a fail */
        reply_boolean(out, answer == SEEN_YOURS);
    }
}

/* Replies with the reason why the operation's item at `index` is SEEN_INVALID. `where` is text for
 * the end of the message, which tells the client which of its items is meant. */
static void reply_invalid_item(session *self, size_t index, const char *where) {
    const operation *finished = &self->operation;
    const seen_item *items = finished->batch.items.data;
    const seen_item *payloads = finished->batch.payloads.data;
    if (finished->arguments.verb == SEEN_VERB_OFFER &&
        (items[index].size > SEEN_MAX_PAYLOAD || payloads[index].size > SEEN_MAX_PAYLOAD)) {
        reply_error(&self->out, "ERR an item and its payload may each have at most %d bytes%s",
                    SEEN_MAX_PAYLOAD, where);
    } else if (finished->outcome.filter.type == SEEN_TYPE_INFOHASH) {
        reply_error(&self->out, "ERR not an infohash%s", where);
    } else {
        reply_error(&self->out, "ERR not UTF-8%s", where);
    }
}

/* If any of the `count` items from index `first` has no proper answer, or if `must_fail` is set,
 * replies with one error for the whole request and returns true.
 *
 * The error is not put inside an array, because redis-py and node-redis would take it for a true
 * value, and go-redis and Jedis would stop reading there. */
static bool reply_if_failed(session *self, size_t first, size_t count, bool must_fail) {
    const outcome *result = &self->operation.outcome;
    const seen_answer *answers = (seen_answer *)self->operation.batch.answers.data + first;
    bool has_unknown = memchr(answers, SEEN_UNKNOWN, count) != NULL;
    bool has_skipped = !result->is_nonscaling_full && memchr(answers, SEEN_SKIPPED, count) != NULL;
    if (must_fail || has_unknown || has_skipped) {
        reply_error(&self->out, "%s%s", result->error, has_unknown ? " (outcome unknown)" : "");
        return true;
    }
    const seen_answer *refused = memchr(answers, SEEN_INVALID, count);
    if (refused == NULL && self->operation.arguments.verb == SEEN_VERB_FORGET) {
        refused = memchr(answers, SEEN_BUSY, count);
    }
    if (refused == NULL) {
        return false;
    }
    size_t index = (size_t)(refused - answers);
    char where[32] = "";
    if (count > 1) {
        (void)snprintf(where, sizeof where, " (item %zu)", index + 1);
    }
    if (*refused == SEEN_BUSY) {
        reply_error(&self->out, "%s%s", result->error, where);
    } else {
        reply_invalid_item(self, first + index, where);
    }
    return true;
}

/* Replies to one request, whose items start at index `first` of the operation. The wins that the
 * reply tells of are collected, and any other wins are kept for a retry. `replies_start` is the
 * position of the operation's first reply. */
static void reply_to_request(session *self, pending_reply reply, size_t first,
                             uint64_t replies_start, bool must_fail) {
    operation *finished = &self->operation;
    const seen_answer *answers = (seen_answer *)finished->batch.answers.data + first;
    /* As in RedisBloom, the reply ends with an error at the first item that did not fit. */
    const seen_answer *refused = finished->outcome.is_nonscaling_full
                                     ? memchr(answers, SEEN_SKIPPED, reply.item_count)
                                     : NULL;
    size_t answered = refused != NULL ? (size_t)(refused - answers) : reply.item_count;
    size_t elements = refused != NULL ? answered + 1 : answered;

    kept_correct_answers(self->kept, finished, first, elements);
    if (reply_if_failed(self, first, elements, must_fail)) {
        kept_add_from(self->kept, finished, first, reply.item_count);
        return;
    }
    if (reply.is_array) {
        reply_array(&self->out, elements);
    }
    for (size_t i = 0; i < answered; i++) {
        reply_answer(&self->out, finished, answers[i]);
    }
    if (refused != NULL) {
        reply_error(&self->out, "%s", finished->outcome.error);
        kept_add_from(self->kept, finished, first + answered, reply.item_count - answered);
    }
    wins_collect(&self->new_wins, finished, first, answered,
                 session_position(self) - replies_start);
}

/* Returns whether all the operation's requests must fail because the store failed some of them.
 * redis-py raises a pipeline's first error, so its caller would never see the other replies.
 * Failing those requests too means that their wins are kept for the retry. */
static bool must_fail_together(const session *self) {
    const operation *finished = &self->operation;
    return self->library == LIBRARY_REDIS_PY && outcome_is_store_failure(&finished->outcome) &&
           (item_batch_has_answer(&finished->batch, SEEN_SKIPPED) ||
            item_batch_has_answer(&finished->batch, SEEN_UNKNOWN));
}

/* Replies to each request of the operation, and holds the wins until the client has read them. */
static command_progress reply_with_answers(session *self) {
    const pending_reply *pending = self->pending_replies.data;
    size_t request_count = self->pending_replies.size / sizeof *pending;
    uint64_t replies_start = session_position(self);
    bool must_fail = must_fail_together(self);
    size_t first = 0;
    for (size_t i = 0; i < request_count; i++) {
        reply_to_request(self, pending[i], first, replies_start, must_fail);
        first += pending[i].item_count;
    }
    win_list *wins = win_list_make(&self->new_wins, &self->operation, uv_now(self->loop));
    if (wins != NULL) {
        wins->replies_start = replies_start;
        wins->replies_end = session_position(self);
        wins->transaction_end = transaction_is_running(&self->transaction) ? UINT64_MAX : 0;
        TAILQ_INSERT_TAIL(&self->wins, wins, link);
        self->wins_memory += wins->memory;
    }
    return COMMAND_REPLIED;
}

/* ---- Gathering items ---- */

arguments arguments_for(seen_verb verb, seen_item key) {
    return (arguments){
        .action = &items_action, .verb = verb, .key = key, .terms.size = sizeof(seen_terms)};
}

bool items_can_join(const session *self, seen_verb verb, seen_item key, size_t count) {
    arguments asked = arguments_for(verb, key);
    return item_batch_count(&self->operation.batch) + count <= MAX_JOINED_ITEMS &&
           arguments_can_merge(&self->operation.arguments, &asked);
}

void items_await_answers(session *self, arguments asked, pending_reply reply) {
    if (!session_has_operation(self)) { /* a request that joins has the same arguments */
        session_set_operation(self, asked, reply_with_answers);
    }
    buffer_append(&self->pending_replies, &reply, sizeof reply);
    seen_answer *answers = buffer_extend(&self->operation.batch.answers, reply.item_count);
    if (answers != NULL) {
        memset(answers, SEEN_SKIPPED, reply.item_count);
    }
}

/* Adds one item to the operation, for a reply that is a single answer. */
static void gather_one(session *self, arguments asked, seen_item item) {
    buffer_append(&self->operation.batch.items, &item, sizeof item);
    items_await_answers(self, asked, (pending_reply){.item_count = 1});
}

void items_gather(session *self, arguments asked, const seen_item *items, size_t count) {
    buffer_append(&self->operation.batch.items, items, count * sizeof *items);
    items_await_answers(self, asked, (pending_reply){.item_count = count, .is_array = true});
}

/* ---- The commands ---- */

/* BF.ADD key item */
void run_bf_add(session *self, const seen_item *words, size_t count) {
    (void)count;
    gather_one(self, arguments_for(SEEN_VERB_ADD, words[1]), words[2]);
}

/* BF.MADD key item... */
void run_bf_madd(session *self, const seen_item *words, size_t count) {
    items_gather(self, arguments_for(SEEN_VERB_ADD, words[1]), words + 2, count - 2);
}

/* BF.EXISTS key item */
void run_bf_exists(session *self, const seen_item *words, size_t count) {
    (void)count;
    gather_one(self, arguments_for(SEEN_VERB_CHECK, words[1]), words[2]);
}

/* BF.MEXISTS key item... */
void run_bf_mexists(session *self, const seen_item *words, size_t count) {
    items_gather(self, arguments_for(SEEN_VERB_CHECK, words[1]), words + 2, count - 2);
}

/* SEEN.FORGET key item... */
void run_forget(session *self, const seen_item *words, size_t count) {
    items_gather(self, arguments_for(SEEN_VERB_FORGET, words[1]), words + 2, count - 2);
}

/* Runs a claim or a release. A lease must last at least 1 ms, but a cooldown may be 0. */
static void run_lease_command(session *self, seen_verb verb, const seen_item *words, size_t count) {
    bool is_claim = verb == SEEN_VERB_CLAIM;
    seen_item owner = words[2];
    int64_t ms = 0;
    if (owner.size == 0 || owner.size > MAX_OWNER || memchr(owner.data, 0, owner.size) != NULL) {
        reply_error(&self->out, "ERR an owner must have 1 to %d bytes, and no NUL", MAX_OWNER);
    } else if (!word_to_integer(words[3], &ms) || ms < (is_claim ? 1 : 0)) {
        reply_error(&self->out, "ERR bad %s: expected a number of milliseconds",
                    is_claim ? "lease" : "cooldown");
    } else {
        arguments asked = arguments_for(verb, words[1]);
        asked.owner = owner;
        asked.duration_ms = (uint64_t)ms;
        items_gather(self, asked, words + 4, count - 4);
    }
}

/* SEEN.CLAIM key owner lease-ms item... */
void run_claim(session *self, const seen_item *words, size_t count) {
    run_lease_command(self, SEEN_VERB_CLAIM, words, count);
}

/* SEEN.RELEASE key owner cooldown-ms item... */
void run_release(session *self, const seen_item *words, size_t count) {
    run_lease_command(self, SEEN_VERB_RELEASE, words, count);
}
