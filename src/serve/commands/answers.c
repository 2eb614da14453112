#include "commands/answers.h"

#include <stdio.h>
#include <string.h>

static const char *offer_word(seen_answer answer) {
    if (answer == SEEN_OLD) {
        return "seen";
    }
    return answer == SEEN_NEW ? "queued" : "known";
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

static void reply_settled(replies *out, verb action, seen_answer answer) {
    switch (action) {
    case VERB_ADD:
    case VERB_DONE: /* SEEN_YOURS: the queue records it once the filter has room */
        reply_boolean(out, answer != SEEN_OLD);
        break;
    case VERB_CHECK:
        reply_boolean(out, answer == SEEN_OLD);
        break;
    case VERB_CLAIM:
        reply_status(out, claim_word(answer));
        break;
    case VERB_OFFER:
        reply_status(out, offer_word(answer));
        break;
    default:
        reply_boolean(out, answer == SEEN_YOURS);
    }
}

static void reply_invalid(session *self, size_t index, const char *which) {
    const seen_task *offered = self->task.order.verb == VERB_OFFER ? self->task.details.data : NULL;
    if (offered != NULL && (offered[index].item.size > SEEN_MAX_PAYLOAD ||
                            offered[index].payload.size > SEEN_MAX_PAYLOAD)) {
        reply_error(&self->out, "ERR an item and its payload may each have at most %d bytes%s",
                    SEEN_MAX_PAYLOAD, which);
    } else {
        reply_error(&self->out, "ERR not %s%s",
                    self->task.outcome.filter.type == SEEN_TYPE_INFOHASH ? "an infohash" : "UTF-8",
                    which);
    }
}

/* Replies with one error, if any of these items has no answer. An error inside an array would be a
 * true value to redis-py and node-redis, and go-redis and Jedis would stop reading there. */
static bool reply_failure(session *self, size_t first, size_t count, bool must_fail) {
    const seen_answer *answers = (seen_answer *)self->task.answers.data + first;
    const seen_answer *invalid = memchr(answers, SEEN_INVALID, count);
    bool unknown = memchr(answers, SEEN_UNKNOWN, count) != NULL;
    if (must_fail || unknown || memchr(answers, SEEN_SKIPPED, count) != NULL) {
        reply_error(&self->out, "%s%s", self->task.outcome.error,
                    unknown ? " (outcome unknown)" : "");
        return true;
    }
    if (invalid != NULL) {
        size_t index = (size_t)(invalid - answers);
        char which[32];
        (void)snprintf(which, sizeof which, " (item %zu)", index + 1);
        reply_invalid(self, first + index, count > 1 ? which : "");
    }
    return invalid != NULL;
}

/* `first` is the index of the part's first item, and `start` the position of the task's replies. */
static void reply_part(session *self, part share, size_t first, uint64_t start, bool must_fail) {
    task *finished = &self->task;
    const seen_answer *answers = (seen_answer *)finished->answers.data + first;
    /* RedisBloom's array ends at the first item that a full filter refuses. */
    const seen_answer *refused = memchr(answers, ANSWER_FULL, share.count);
    size_t count = refused != NULL ? (size_t)(refused - answers) + 1 : share.count;
    kept_correct(self->kept, finished, first, count);
    if (reply_failure(self, first, count, must_fail)) {
        kept_add_from(self->kept, finished, first, share.count);
        return;
    }
    if (share.is_array) {
        reply_array(&self->out, count);
    }
    for (size_t i = 0; i < count; i++) {
        if (answers[i] == ANSWER_FULL) {
            reply_error(&self->out, FULL_ERROR);
        } else {
            reply_settled(&self->out, finished->order.verb, answers[i]);
        }
    }
    wins_collect(&self->new_wins, finished, first, count, session_position(self) - start);
    if (count < share.count) {
        kept_add_from(self->kept, finished, first + count, share.count - count);
    }
}

/* redis-py raises a pipeline's first error, and the caller never sees the wins beside it. */
static bool parts_fail_together(const session *self) {
    const buffer *answers = &self->task.answers;
    return self->library == LIBRARY_REDIS_PY && is_store_failure(&self->task.outcome) &&
           (memchr(answers->data, SEEN_SKIPPED, answers->size) != NULL ||
            memchr(answers->data, SEEN_UNKNOWN, answers->size) != NULL);
}

static bool conclude_items(session *self) {
    const part *parts = self->parts.data;
    uint64_t start = session_position(self);
    bool must_fail = parts_fail_together(self);
    for (size_t i = 0, first = 0; i < self->parts.size / sizeof *parts; i++) {
        reply_part(self, parts[i], first, start, must_fail);
        first += parts[i].count;
    }
    win_list *wins = win_list_make(&self->new_wins, &self->task, uv_now(self->kept->loop));
    if (wins != NULL) {
        wins->replies_start = start;
        wins->replies_end = session_position(self);
        wins->transaction_end = self->transaction.replying ? UINT64_MAX : 0;
        TAILQ_INSERT_TAIL(&self->wins, wins, link);
        self->wins_memory += wins->memory;
    }
    return true;
}

void gather(session *self, order asked, const seen_item *items, part share) {
    self->task.order = asked;
    self->conclude = conclude_items;
    if (items != NULL) {
        buffer_append(&self->task.items, items, share.count * sizeof *items);
    }
    buffer_append(&self->parts, &share, sizeof share);
    seen_answer *answers = buffer_extend(&self->task.answers, share.count);
    if (answers != NULL) {
        memset(answers, SEEN_SKIPPED, share.count);
    }
}
