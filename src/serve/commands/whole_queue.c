/* This file holds the commands with which an operator looks at a queue and steers it: its counts,
 * its policy, and listing, retrying and removing its entries. */
#include "commands/commands.h"
#include "commands/cursor.h"

enum {
    DEFAULT_PAGE_ENTRIES = 100
};

bool reply_if_queue_failed(session *self) {
    const outcome *result = &self->operation.outcome;
    bool has_failed = result->status != SEEN_OK && result->status != SEEN_ERR_NOT_FOUND;
    if (has_failed) {
        reply_error(&self->out, "%s", result->error);
    }
    return has_failed;
}

static void reply_field(replies *out, const char *name, uint64_t value) {
    reply_status(out, name);
    reply_count(out, value);
}

/* ---- The counts ---- */

static command_progress reply_with_counts(session *self) {
    if (reply_if_queue_failed(self)) {
        return COMMAND_REPLIED;
    }
    const seen_queue_info *info = &self->operation.outcome.queue;
    const struct {
        const char *name;
        uint64_t value;
    } fields[] = {{"waiting", info->waiting},
                  {"delayed", info->delayed},
                  {"running", info->running},
                  {"given_up", info->given_up},
                  {"unrecorded", info->unrecorded},
                  {"oldest_ms", info->oldest_ms},
                  {"offered", info->offered},
                  {"refused", info->refused},
                  {"dropped", info->dropped},
                  {"done", info->done},
                  {"failed", info->failed},
                  {"idle_ms", info->idle_ms},
                  {"bytes", info->bytes}};
    reply_map(&self->out, sizeof fields / sizeof *fields);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        reply_field(&self->out, fields[i].name, fields[i].value);
    }
    return COMMAND_REPLIED;
}

/* SEEN.QUEUE key */
void run_queue(session *self, const seen_item *words, size_t count) {
    (void)count;
    session_set_operation(self, (arguments){.action = &count_queue_action, .key = words[1]},
                          reply_with_counts);
}

/* ---- The policy ---- */

static command_progress reply_with_policy(session *self) {
    const outcome *result = &self->operation.outcome;
    const seen_terms *policy = &result->policy;
    replies *out = &self->out;
    if (result->status != SEEN_OK) {
        reply_error(out, "%s", result->error);
        return COMMAND_REPLIED;
    }
    reply_map(out, 5);
    reply_status(out, "order");
    reply_status(out, policy->order == SEEN_HOTTEST ? "hottest" : "oldest");
    reply_status(out, "max_waiting");
    if (policy->max_waiting == SEEN_NO_BOUND) {
        reply_null(out);
    } else {
        reply_count(out, policy->max_waiting);
    }
    reply_field(out, "attempts", policy->attempts);
    reply_field(out, "backoff_ms", policy->backoff_ms);
    reply_field(out, "lease_ms", policy->lease_ms);
    return COMMAND_REPLIED;
}

static seen_order read_order(cursor *in) {
    if (cursor_accept(in, "hottest")) {
        return SEEN_HOTTEST;
    }
    if (!cursor_accept(in, "oldest")) {
        cursor_refuse(in, "order", cursor_word(in, "order"), "oldest or hottest");
    }
    return SEEN_OLDEST;
}

/* SEEN.POLICY key [ORDER order] [MAXWAITING n] [ATTEMPTS n] [BACKOFF ms] [LEASE ms] */
void run_policy(session *self, const seen_item *words, size_t count) {
    arguments asked = {.action = count > 2 ? &set_policy_action : &count_queue_action,
                       .key = words[1],
                       .terms.size = sizeof(seen_terms)};
    seen_terms *policy = &asked.terms;
    cursor in = cursor_after_key(&self->out, words, count);
    for (bool has_options = true; has_options;) {
        if (cursor_accept(&in, "order")) {
            policy->order = read_order(&in);
        } else if (cursor_accept(&in, "maxwaiting")) {
            policy->max_waiting =
                cursor_accept(&in, "none") ? SEEN_NO_BOUND : cursor_at_least(&in, "maxwaiting", 1);
        } else if (cursor_accept(&in, "attempts")) {
            policy->attempts = (uint32_t)cursor_integer(&in, "attempts", 1, SEEN_MAX_ATTEMPTS);
        } else if (cursor_accept(&in, "backoff")) {
            policy->backoff_ms = cursor_at_least(&in, "backoff", 1);
        } else if (cursor_accept(&in, "lease")) {
            policy->lease_ms = cursor_at_least(&in, "lease", 1);
        } else {
            has_options = false;
        }
    }
    if (cursor_finish(&in)) {
        session_set_operation(self, asked, reply_with_policy);
    }
}

/* ---- Choosing entries ---- */

static const struct {
    const char *name;
    uint32_t bit;
} states[] = {{"waiting", SEEN_WAITING},
              {"delayed", SEEN_DELAYED},
              {"running", SEEN_RUNNING},
              {"given_up", SEEN_GIVEN_UP},
              {"unrecorded", SEEN_UNRECORDED}};

enum {
    STATE_COUNT = sizeof states / sizeof *states
};

static const char *name_of_state(uint32_t bit) {
    for (size_t i = 0; i < STATE_COUNT; i++) {
        if (states[i].bit == bit) {
            return states[i].name;
        }
    }
    return "unknown";
}

static uint32_t read_state(cursor *in, uint32_t allowed) {
    if (cursor_accept(in, "given-up")) { /* as the command spells it */
        return SEEN_GIVEN_UP;
    }
    for (size_t i = 0; i < STATE_COUNT; i++) {
        if ((states[i].bit & allowed) != 0 && cursor_accept(in, states[i].name)) {
            return states[i].bit;
        }
    }
    cursor_refuse(in, "state", cursor_word(in, "state"),
                  allowed == SEEN_ANY_STATE ? "waiting, delayed, running, given_up or unrecorded"
                                            : "delayed or given_up");
    return 0;
}

/* Reads the words `[STATE state]... [ITEMS item...]`, and sets up the operation on those entries.
 * A listing may have `COUNT n` too. Every word after ITEMS is an item. With no STATE, the items may
 * be in any state; with no ITEMS either, the entries are those in `usual_states`. */
static void choose_entries(session *self, cursor *in, arguments asked, uint32_t usual_states,
                           result_handler *on_result) {
    uint32_t allowed =
        asked.action == &retry_entries_action ? SEEN_DELAYED | SEEN_GIVEN_UP : SEEN_ANY_STATE;
    for (bool has_options = true; has_options;) {
        if (cursor_accept(in, "state")) {
            asked.states |= read_state(in, allowed);
        } else if (asked.action == &list_entries_action && cursor_accept(in, "count")) {
            asked.count = cursor_at_least(in, "count", 1);
        } else {
            has_options = false;
        }
    }
    bool has_items = cursor_accept(in, "items");
    if (has_items) {
        do {
            seen_item item = cursor_word(in, "item");
            buffer_append(&self->operation.batch.items, &item, sizeof item);
        } while (in->left > 0);
    }
    if (asked.states == 0) {
        asked.states = has_items ? allowed : usual_states;
    }
    if (cursor_finish(in)) {
        session_set_operation(self, asked, on_result);
    } else {
        item_batch_clear(&self->operation.batch);
    }
}

/* ---- Listing entries ---- */

/* This runs on the call's thread, for each entry of the page. */
static void write_entry(replies *out, const seen_entry *entry) {
    reply_map(out, 8);
    reply_status(out, "item");
    reply_word(out, entry->item);
    reply_status(out, "state");
    reply_status(out, name_of_state(entry->state));
    reply_field(out, "attempts", entry->attempts);
    reply_field(out, "sightings", entry->sightings);
    reply_status(out, "priority");
    reply_integer(out, entry->priority);
    reply_field(out, "time_ms", entry->time_ms);
    reply_status(out, "reason");
    reply_text(out, entry->reason);
    reply_status(out, "payloads");
    reply_array(out, entry->payload_count);
    for (size_t i = 0; i < entry->payload_count; i++) {
        reply_word(out, entry->payloads[i]);
    }
}

static command_progress reply_with_page(session *self) {
    operation *finished = &self->operation;
    entry_page *page = &finished->page;
    if (!reply_if_queue_failed(self)) {
        reply_array(&self->out, 2);
        reply_count(&self->out, page->has_more ? finished->arguments.offset + page->count : 0);
        reply_array(&self->out, page->count);
        buffer_append(&self->out.bytes, page->entries.bytes.data, page->entries.bytes.size);
    }
    entry_page_free(page);
    return COMMAND_REPLIED;
}

/* SEEN.LIST key offset [STATE state]... [COUNT n] [ITEMS item...] */
void run_list(session *self, const seen_item *words, size_t count) {
    arguments asked = {.action = &list_entries_action,
                       .key = words[1],
                       .count = DEFAULT_PAGE_ENTRIES,
                       .write_entry = write_entry,
                       .resp3 = self->out.resp3};
    cursor in = cursor_after_key(&self->out, words, count);
    asked.offset = cursor_at_least(&in, "offset", 0);
    choose_entries(self, &in, asked, SEEN_ANY_STATE, reply_with_page);
}

/* ---- Retrying and removing entries ---- */

static command_progress reply_with_changed(session *self) {
    const outcome *result = &self->operation.outcome;
    if (!reply_if_queue_failed(self)) {
        reply_count(&self->out, result->changed);
    }
    return COMMAND_REPLIED;
}

/* SEEN.RETRY key [STATE state]... [ITEMS item...] */
void run_retry(session *self, const seen_item *words, size_t count) {
    cursor in = cursor_after_key(&self->out, words, count);
    arguments asked = {.action = &retry_entries_action, .key = words[1]};
    choose_entries(self, &in, asked, SEEN_GIVEN_UP, reply_with_changed);
}

/* SEEN.REMOVE key [STATE state]... [ITEMS item...]
 * SEEN.EMPTY key
 *
 * By their arities, only SEEN.EMPTY can leave out both the states and the items. It spares the
 * unrecorded entries, since each is the only record that its item is done. */
void run_remove(session *self, const seen_item *words, size_t count) {
    cursor in = cursor_after_key(&self->out, words, count);
    arguments asked = {.action = &remove_entries_action, .key = words[1]};
    choose_entries(self, &in, asked, SEEN_ANY_STATE & ~SEEN_UNRECORDED, reply_with_changed);
}
