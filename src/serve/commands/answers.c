#include "commands/answers.h"

#include <string.h>

static bool is_settled(seen_answer answer) {
    return answer != SEEN_SKIPPED && answer != SEEN_UNKNOWN;
}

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

static void reply_invalid(session *self, size_t index) {
    const seen_task *offered = self->task.order.verb == VERB_OFFER ? self->task.details.data : NULL;
    if (offered != NULL && (offered[index].item.size > SEEN_MAX_PAYLOAD ||
                            offered[index].payload.size > SEEN_MAX_PAYLOAD)) {
        reply_error(&self->out, "ERR an item and its payload may each have at most %d bytes",
                    SEEN_MAX_PAYLOAD);
    } else {
        reply_error(&self->out, "ERR not %s",
                    self->task.outcome.info.type == SEEN_TYPE_TEXT ? "UTF-8" : "an infohash");
    }
}

static void reply_unsettled(session *self, bool unknown, const char *error) {
    reply_error(&self->out, "%s%s", error, unknown ? " (outcome unknown)" : "");
}

/* An item that was won is told even if the call then failed, or no one would ever have it. */
static void reply_answers(session *self, const seen_answer *answers, size_t count) {
    verb action = self->task.order.verb;
    const char *error = self->task.outcome.error;
    for (size_t i = 0; i < count; i++) {
        if (!is_settled(answers[i])) {
            reply_unsettled(self, answers[i] == SEEN_UNKNOWN, error);
            error = strlen(error) < 40 ? error : "ERR as above";
        } else if (answers[i] == ANSWER_FULL) {
            reply_error(&self->out, FULL_ERROR);
        } else if (answers[i] == SEEN_INVALID) {
            reply_invalid(self, (size_t)(answers - (seen_answer *)self->task.answers.data) + i);
        } else {
            reply_settled(&self->out, action, answers[i]);
        }
    }
}

static void reply_part(session *self, part share, const seen_answer *answers) {
    /* RedisBloom's array ends there. None of the items after it was recorded. */
    const seen_answer *refused = memchr(answers, ANSWER_FULL, share.count);
    share.count = refused != NULL ? (size_t)(refused - answers) + 1 : share.count;
    size_t first_settled = 0;
    while (first_settled < share.count && !is_settled(answers[first_settled])) {
        first_settled++;
    }
    if (first_settled == share.count) {
        reply_unsettled(self, memchr(answers, SEEN_UNKNOWN, share.count) != NULL,
                        self->task.outcome.error);
        return;
    }
    if (share.is_array) {
        reply_array(&self->out, share.count);
    }
    reply_answers(self, answers, share.count);
}

static bool conclude_items(session *self) {
    const part *parts = self->parts.data;
    const seen_answer *answers = self->task.answers.data;
    for (size_t i = 0; i < self->parts.size / sizeof *parts; i++) {
        reply_part(self, parts[i], answers);
        answers += parts[i].count;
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
