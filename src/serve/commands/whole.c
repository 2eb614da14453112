/* The commands on whole filters. */
#include "commands/commands.h"
#include "commands/parameters.h"
#include "filters/room.h"
#include "protocol/names.h"

enum {
    USUAL_EXPANSION = 2 /* RedisBloom's default stands for ours, which is no whole number */
};

typedef enum field {
    FIELD_CAPACITY,
    FIELD_SIZE,
    FIELD_FILTERS,
    FIELD_ITEMS,
    FIELD_EXPANSION,
    FIELD_UNKNOWN,
    FIELD_ALL
} field;

static const struct {
    const char *name;
    const char *title;
} fields[FIELD_UNKNOWN] = {{"capacity", "Capacity"},
                           {"size", "Size"},
                           {"filters", "Number of filters"},
                           {"items", "Number of items inserted"},
                           {"expansion", "Expansion rate"}};

/* Replies with the task's error, if it has one. */
static bool succeeded(session *self) {
    if (self->task.outcome.status != SEEN_OK) {
        reply_error(&self->out, "%s", self->task.outcome.error);
    }
    return self->task.outcome.status == SEEN_OK;
}

static bool conclude_reserve(session *self) {
    if (succeeded(self)) {
        reply_status(&self->out, "OK");
    }
    return true;
}

void run_reserve(session *self, const seen_item *words, size_t count) {
    order asked = {.verb = VERB_RESERVE, .key = words[1]};
    const char *error = read_reserve_parameters(words, count, &asked);
    if (count > 7) {
        reply_wrong_arity(&self->out, "bf.reserve");
    } else if (error != NULL) {
        reply_error(&self->out, "%s", error);
    } else {
        self->task.order = asked;
        self->conclude = conclude_reserve;
    }
}

static void reply_field(replies *out, const seen_info *info, size_t which, bool titled) {
    const uint64_t values[] = {info->capacity, info->bytes, info->layers, info->items,
                               info->expansion != 0 ? info->expansion : USUAL_EXPANSION};
    if (titled) {
        reply_status(out, fields[which].title);
    }
    if (which == FIELD_EXPANSION && is_nonscaling(info)) {
        reply_null(out);
    } else {
        reply_integer(out, (int64_t)values[which]);
    }
}

static bool conclude_info(session *self) {
    replies *out = &self->out;
    const seen_info *info = &self->task.outcome.info;
    if (!succeeded(self)) {
        return true;
    }
    if (self->wanted_field == FIELD_ALL) {
        reply_map(out, FIELD_UNKNOWN);
        for (size_t which = 0; which < FIELD_UNKNOWN; which++) {
            reply_field(out, info, which, true);
        }
    } else if (self->wanted_field < FIELD_UNKNOWN) {
        (out->resp3 ? reply_map : reply_array)(out, 1);
        reply_field(out, info, self->wanted_field, out->resp3);
    } else {
        reply_error(out, "Invalid information value");
    }
    return true;
}

static size_t find_field(seen_item name) {
    size_t which = 0;
    while (which < FIELD_UNKNOWN && !word_is(name, fields[which].name)) {
        which++;
    }
    return which;
}

void run_bf_info(session *self, const seen_item *words, size_t count) {
    if (count > 3) {
        reply_wrong_arity(&self->out, "bf.info");
        return;
    }
    self->wanted_field = count == 3 ? find_field(words[2]) : FIELD_ALL;
    self->task.order = (order){.verb = VERB_INSPECT, .key = words[1]};
    self->conclude = conclude_info;
}

static bool conclude_card(session *self) {
    if (self->task.outcome.status == SEEN_ERR_NOT_FOUND) {
        reply_integer(&self->out, 0);
    } else if (succeeded(self)) {
        reply_integer(&self->out, (int64_t)self->task.outcome.info.items);
    }
    return true;
}

void run_card(session *self, const seen_item *words, size_t count) {
    self->task.order = (order){.verb = VERB_INSPECT, .key = words[count - 1]};
    self->conclude = conclude_card;
}

static bool conclude_key(session *self) {
    if (self->task.outcome.status != SEEN_ERR_NOT_FOUND && !succeeded(self)) {
        return true;
    }
    self->keys_found += self->task.outcome.status == SEEN_OK;
    if (self->keys.size == 0) {
        reply_integer(&self->out, self->keys_found);
        return true;
    }
    const seen_item *keys = self->keys.data;
    self->keys.size -= sizeof *keys;
    self->task.order.key = keys[self->keys.size / sizeof *keys];
    return false;
}

/* Runs a task for each key in turn. */
static void count_keys(session *self, verb action, const seen_item *words, size_t count) {
    for (size_t i = count - 1; i > 1; i--) {
        buffer_append(&self->keys, &words[i], sizeof *words);
    }
    self->keys_found = 0;
    self->task.order = (order){.verb = action, .key = words[1]};
    self->conclude = conclude_key;
}

void run_exists(session *self, const seen_item *words, size_t count) {
    count_keys(self, VERB_FIND, words, count);
}

void run_del(session *self, const seen_item *words, size_t count) {
    if (self->config->allow_drop) {
        count_keys(self, VERB_DROP, words, count);
    } else {
        reply_error(&self->out, "ERR DEL is off: start seen serve with --allow-drop");
    }
}

/* After the listing, drops each filter in turn. What only has a filter's name is left alone. */
static bool conclude_flush(session *self) {
    task *work = &self->task;
    bool passed_over =
        work->order.verb == VERB_DROP &&
        (work->outcome.status == SEEN_ERR_NOT_FOUND || work->outcome.status == SEEN_ERR_FORMAT);
    if (!passed_over && !succeeded(self)) {
        work->names.size = 0;
        return true;
    }
    if (work->names.size == 0) {
        reply_status(&self->out, "OK");
        return true;
    }
    work->order = (order){.verb = VERB_DROP,
                          .key = names_before(&work->names, &work->names.size),
                          .spares_fallback = true};
    return false;
}

void run_flush(session *self, const seen_item *words, size_t count) {
    if (count > 2 || (count == 2 && !word_is(words[1], "sync") && !word_is(words[1], "async"))) {
        reply_error(&self->out, "ERR syntax error");
    } else if (!self->config->allow_drop) {
        reply_error(&self->out, "ERR FLUSHDB is off: start seen serve with --allow-drop");
    } else {
        self->task.order = (order){.verb = VERB_LIST};
        self->conclude = conclude_flush;
    }
}
