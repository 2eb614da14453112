/* This file holds the commands that create, describe and delete whole filters. A command's handler
 * sets up an operation, and names the function that later replies with the operation's result. */
#include <sys/param.h>

#include "commands/commands.h"
#include "filters/call.h"

#define QUOTED(value) #value
#define TEXT_OF(macro) QUOTED(macro)

/* If the operation has failed, replies with its error and returns true. */
static bool reply_if_failed(session *self) {
    const outcome *result = &self->operation.outcome;
    if (result->status == SEEN_OK) {
        return false;
    }
    reply_error(&self->out, "%s", result->error);
    return true;
}

/* ---- The options for a new filter ---- */

/* Each of these readers returns BF.RESERVE's error for a bad value, or NULL. The errors are worded
 * as RedisBloom words them, since clients may match on the text. BF.INSERT words the same mistakes
 * differently. */

static const char *read_error_rate(seen_item word, arguments *asked) {
    double rate = 0;
    if (!word_to_real(word, &rate)) {
        return "ERR bad error rate";
    }
    if (rate <= 0 || rate >= 1) {
        return "ERR error rate must be in the range (0.000000, 1.000000)";
    }
    if (rate < SEEN_MIN_ERROR_RATE) {
        return "ERR error rate must be at least " TEXT_OF(SEEN_MIN_ERROR_RATE);
    }
    asked->error_rate = MIN(rate, SEEN_MAX_ERROR_RATE);
    return NULL;
}

static const char *read_capacity(seen_item word, arguments *asked) {
    int64_t capacity = 0;
    if (!word_to_integer(word, &capacity)) {
        return "ERR bad capacity";
    }
    if (capacity < 1 || capacity > SEEN_MAX_CAPACITY) {
        return "ERR capacity must be in the range [1, " TEXT_OF(SEEN_MAX_CAPACITY) "]";
    }
    asked->capacity = (uint64_t)capacity;
    return NULL;
}

/* An expansion of 0 means NONSCALING. */
static const char *read_expansion(seen_item word, arguments *asked) {
    int64_t expansion = 0;
    if (!word_to_integer(word, &expansion)) {
        return "ERR bad expansion";
    }
    if (expansion < 0 || expansion > SEEN_MAX_EXPANSION) {
        return "ERR expansion must be in the range [0, " TEXT_OF(SEEN_MAX_EXPANSION) "]";
    }
    asked->nonscaling |= expansion == 0;
    asked->expansion = (uint64_t)expansion;
    return NULL;
}

/* ---- BF.RESERVE ---- */

/* Fills in `asked` from the whole request. Returns the error to reply with, or NULL. */
static const char *read_reserve_options(const seen_item *words, size_t count, arguments *asked) {
    const char *error = read_error_rate(words[2], asked);
    if (error == NULL) {
        error = read_capacity(words[3], asked);
    }
    bool says_nonscaling = false;
    bool says_expand = false;
    for (size_t i = 4; i < count && error == NULL; i++) {
        if (word_is(words[i], "nonscaling")) {
            says_nonscaling = true;
        } else if (!word_is(words[i], "expansion")) {
            error = "ERR syntax error";
        } else if (i + 1 == count) {
            error = "ERR no expansion";
        } else {
            error = read_expansion(words[++i], asked);
            says_expand = !asked->nonscaling;
        }
    }
    if (error == NULL && says_nonscaling && says_expand) {
        return "Nonscaling filters cannot expand";
    }
    asked->nonscaling |= says_nonscaling;
    return error;
}

static command_progress reply_to_reserve(session *self) {
    if (!reply_if_failed(self)) {
        reply_status(&self->out, "OK");
    }
    return COMMAND_REPLIED;
}

/* BF.RESERVE key error-rate capacity [EXPANSION n] [NONSCALING] */
void run_bf_reserve(session *self, const seen_item *words, size_t count) {
    arguments asked = {.action = &reserve_action, .key = words[1]};
    const char *error = read_reserve_options(words, count, &asked);
    if (count > 7) {
        reply_wrong_arity(&self->out, "bf.reserve");
    } else if (error != NULL) {
        reply_error(&self->out, "%s", error);
    } else {
        session_set_operation(self, asked, reply_to_reserve);
    }
}

/* ---- BF.INSERT, which is BF.MADD with options for a missing filter ---- */

/* Describes an option that is followed by a value. */
typedef struct valued_option {
    const char *name;
    const char *(*read)(seen_item word, arguments *asked);
    const char *error; /* for any bad value */
} valued_option;

static const valued_option *find_valued_option(seen_item name) {
    static const valued_option options[] = {
        {"capacity", read_capacity, "Bad capacity"},
        {"error", read_error_rate, "Bad error rate"},
        {"expansion", read_expansion, "Bad expansion"},
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        if (word_is(name, options[i].name)) {
            return &options[i];
        }
    }
    return NULL;
}

/* Fills in `asked` from the whole request. Returns the error to reply with, or NULL. Sets
 * `*first_item` to the index of the word after ITEMS, or to `count` if there is no such word. */
static const char *read_insert_options(const seen_item *words, size_t count, arguments *asked,
                                       size_t *first_item) {
    size_t at = 2;
    for (; at < count && !word_is(words[at], "items"); at++) {
        const valued_option *option = find_valued_option(words[at]);
        if (word_is(words[at], "nocreate")) {
            asked->no_create = true;
        } else if (word_is(words[at], "nonscaling")) {
            asked->nonscaling = true;
        } else if (option == NULL) {
            return "Unknown argument received";
        } else if (++at < count && option->read(words[at], asked) != NULL) {
            return option->error;
        }
    }
    *first_item = MIN(at + 1, count);
    return NULL;
}

/* BF.INSERT key [CAPACITY n] [ERROR rate] [EXPANSION n] [NOCREATE] [NONSCALING] ITEMS item... */
void run_bf_insert(session *self, const seen_item *words, size_t count) {
    arguments asked = arguments_for(SEEN_VERB_ADD, words[1]);
    size_t first_item = count;
    const char *error = read_insert_options(words, count, &asked, &first_item);
    if (error != NULL) {
        reply_error(&self->out, "%s", error);
    } else if (first_item == count) {
        reply_wrong_arity(&self->out, "bf.insert");
    } else {
        items_gather(self, asked, words + first_item, count - first_item);
    }
}

/* ---- BF.INFO and BF.CARD ---- */

enum {
    /* The library's default growth is no whole factor, so BF.INFO gives RedisBloom's default. */
    REPORTED_DEFAULT_EXPANSION = 2
};

/* These are the fields of BF.INFO, in the order of its reply. */
enum {
    FIELD_CAPACITY,
    FIELD_SIZE,
    FIELD_FILTERS,
    FIELD_ITEMS,
    FIELD_EXPANSION,
    FIELD_COUNT
};

static const struct {
    const char *name;  /* in a request */
    const char *title; /* in a reply */
} fields[FIELD_COUNT] = {{"capacity", "Capacity"},
                         {"size", "Size"},
                         {"filters", "Number of filters"},
                         {"items", "Number of items inserted"},
                         {"expansion", "Expansion rate"}};

/* Returns FIELD_COUNT if no field has this name. */
static size_t find_field(seen_item name) {
    size_t field = 0;
    while (field < FIELD_COUNT && !word_is(name, fields[field].name)) {
        field++;
    }
    return field;
}

static void reply_field_value(replies *out, const seen_info *info, size_t field) {
    uint64_t expansion = info->expansion != 0 ? info->expansion : REPORTED_DEFAULT_EXPANSION;
    const uint64_t values[FIELD_COUNT] = {info->capacity, info->bytes + info->log_bytes,
                                          info->layers, info->items, expansion};
    if (field == FIELD_EXPANSION && is_nonscaling(info)) {
        reply_null(out);
    } else {
        reply_integer(out, (int64_t)values[field]);
    }
}

static command_progress reply_with_all_fields(session *self) {
    if (!reply_if_failed(self)) {
        reply_map(&self->out, FIELD_COUNT);
        for (size_t field = 0; field < FIELD_COUNT; field++) {
            reply_status(&self->out, fields[field].title);
            reply_field_value(&self->out, &self->operation.outcome.info, field);
        }
    }
    return COMMAND_REPLIED;
}

/* As in RedisBloom, a missing filter is reported in preference to an unknown field. */
static command_progress reply_with_one_field(session *self) {
    replies *out = &self->out;
    size_t field = self->info_field;
    if (reply_if_failed(self)) {
        return COMMAND_REPLIED;
    }
    if (field == FIELD_COUNT) {
        reply_error(out, "Invalid information value");
        return COMMAND_REPLIED;
    }
    if (out->resp3) {
        reply_map(out, 1);
        reply_status(out, fields[field].title);
    } else {
        reply_array(out, 1);
    }
    reply_field_value(out, &self->operation.outcome.info, field);
    return COMMAND_REPLIED;
}

/* BF.INFO key [field] */
void run_bf_info(session *self, const seen_item *words, size_t count) {
    arguments asked = {.action = &inspect_action, .key = words[1]};
    if (count == 2) {
        session_set_operation(self, asked, reply_with_all_fields);
    } else if (count == 3) {
        self->info_field = find_field(words[2]);
        session_set_operation(self, asked, reply_with_one_field);
    } else {
        reply_wrong_arity(&self->out, "bf.info");
    }
}

static command_progress reply_with_item_count(session *self) {
    const outcome *result = &self->operation.outcome;
    if (result->status == SEEN_ERR_NOT_FOUND) {
        reply_integer(&self->out, 0);
    } else if (!reply_if_failed(self)) {
        reply_integer(&self->out, (int64_t)result->info.items);
    }
    return COMMAND_REPLIED;
}

/* BF.CARD key */
void run_bf_card(session *self, const seen_item *words, size_t count) {
    (void)count;
    session_set_operation(self, (arguments){.action = &inspect_action, .key = words[1]},
                          reply_with_item_count);
}

/* ---- EXISTS and DEL ---- */

/* Counts the key if it had a filter, and goes on to the next key. After the last key, replies with
 * the count. Any failure other than a missing filter ends the command. */
static command_progress count_key_and_continue(session *self) {
    seen_status status = self->operation.outcome.status;
    if (status != SEEN_ERR_NOT_FOUND && reply_if_failed(self)) {
        return COMMAND_REPLIED;
    }
    if (status == SEEN_OK) {
        self->keys_found++;
    }
    if (self->keys_left.size == 0) {
        reply_integer(&self->out, self->keys_found);
        return COMMAND_REPLIED;
    }
    self->operation.arguments.key = names_pop(&self->keys_left);
    return COMMAND_CONTINUES;
}

/* Runs the action on each of the request's keys in turn. */
static void run_on_each_key(session *self, const action *wanted, const seen_item *words,
                            size_t count) {
    for (size_t i = count - 1; i > 1; i--) { /* last first, so that they are popped in order */
        names_push(&self->keys_left, &words[i], 1);
    }
    self->keys_found = 0;
    session_set_operation(self, (arguments){.action = wanted, .key = words[1]},
                          count_key_and_continue);
}

/* EXISTS key... */
void run_exists(session *self, const seen_item *words, size_t count) {
    run_on_each_key(self, &exists_action, words, count);
}

/* DEL key... */
void run_del(session *self, const seen_item *words, size_t count) {
    if (self->config->allow_drop) {
        run_on_each_key(self, &drop_action, words, count);
    } else {
        reply_error(&self->out, "ERR DEL is off: start seen serve with --allow-drop");
    }
}

/* ---- FLUSHDB and FLUSHALL, which list the filters and then drop each in turn ---- */

/* Sets up the drop of the next listed filter, or replies if none is left. A name whose filter has
 * gone meanwhile, or that holds something other than a filter, is no failure. */
static command_progress drop_next_filter(session *self) {
    seen_status status = self->operation.outcome.status;
    if (status != SEEN_ERR_NOT_FOUND && status != SEEN_ERR_FORMAT && reply_if_failed(self)) {
        return COMMAND_REPLIED;
    }
    if (self->keys_left.size == 0) {
        reply_status(&self->out, "OK");
        return COMMAND_REPLIED;
    }
    arguments asked = {
        .action = &drop_action, .key = names_pop(&self->keys_left), .spare_fallback = true};
    session_set_operation(self, asked, drop_next_filter);
    return COMMAND_CONTINUES;
}

static command_progress drop_listed_filters(session *self) {
    bool failed = reply_if_failed(self);
    if (!failed) {
        buffer_swap(&self->keys_left, &self->operation.names);
    }
    buffer_free(&self->operation.names);
    return failed ? COMMAND_REPLIED : drop_next_filter(self);
}

/* FLUSHDB [SYNC | ASYNC] */
void run_flush(session *self, const seen_item *words, size_t count) {
    if (count > 2 || (count == 2 && !word_is(words[1], "sync") && !word_is(words[1], "async"))) {
        reply_error(&self->out, "ERR syntax error");
    } else if (!self->config->allow_drop) {
        reply_error(&self->out, "ERR FLUSHDB is off: start seen serve with --allow-drop");
    } else {
        session_set_operation(self, (arguments){.action = &list_action}, drop_listed_filters);
    }
}
