/* This file reads the options for creating a filter. The errors are worded as RedisBloom words
 * them, since clients may match on the text. BF.RESERVE and BF.INSERT word the same mistake
 * differently. */
#include "commands/creation.h"

#include <sys/param.h>

#include "protocol/request.h"

#define QUOTED(value) #value
#define TEXT_OF(macro) QUOTED(macro)

/* ---- The values. Each reader returns BF.RESERVE's error for a bad value, or NULL. ---- */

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

const char *read_reserve_options(const seen_item *words, size_t count, arguments *asked) {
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

/* ---- BF.INSERT ---- */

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

const char *read_insert_options(const seen_item *words, size_t count, arguments *asked,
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
