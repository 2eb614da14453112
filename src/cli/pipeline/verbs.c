/* This file holds the pipeline's choices that follow from the verb alone; see verbs.h. */
#include "pipeline/verbs.h"

/* `check` only reads. `release` and `forget` create no filter, and `release` looks up no item. */
cli_filter filter_for_verb(const settings *given, seen_verb verb) {
    const char *address = given->operands[0];
    bool may_create = verb == SEEN_VERB_ADD || verb == SEEN_VERB_CLAIM || verb == SEEN_VERB_OFFER;
    cli_filter target =
        may_create ? cli_filter_for_worker(given, address)
                   : cli_filter_at(given, address, verb == SEEN_VERB_CHECK ? SEEN_READ_ONLY : 0);
    target.asks_items = verb != SEEN_VERB_RELEASE;
    target.forgets = verb == SEEN_VERB_FORGET;
    target.uses_queue = verb == SEEN_VERB_OFFER;
    return target;
}

void describe_spills(seen_verb verb, const char *descriptions[SPILL_KINDS]) {
    descriptions[SPILL_UNANSWERED] = "left unanswered";
    if (verb == SEEN_VERB_ADD) {
        descriptions[SPILL_UNDELIVERED] = "recorded as new but not delivered";
        descriptions[SPILL_UNANSWERED] = "of unknown outcome (recorded or not)";
        descriptions[SPILL_SKIPPED] = "not recorded (feed them again)";
    } else if (verb == SEEN_VERB_FORGET) {
        descriptions[SPILL_UNANSWERED] = "perhaps not forgotten (forget them again)";
    } else if (verb == SEEN_VERB_CLAIM) {
        descriptions[SPILL_UNDELIVERED] = "claimed but not delivered";
    } else if (verb == SEEN_VERB_OFFER) {
        descriptions[SPILL_UNANSWERED] = "of unknown outcome (offer them again)";
        descriptions[SPILL_SKIPPED] = "not queued (offer them again)";
    }
}

/* After an add or an offer, the lines that surely changed nothing are kept apart from the lines
 * that may have, because each kind has its own remedy. */
spill_kind spill_kind_for_skipped(seen_verb verb) {
    return verb == SEEN_VERB_ADD || verb == SEEN_VERB_OFFER ? SPILL_SKIPPED : SPILL_UNANSWERED;
}
