#include "commands/parameters.h"

#include "protocol/request.h"

#define QUOTED(value) #value
#define TEXT_OF(macro) QUOTED(macro)

/* Each reader returns BF.RESERVE's error; BF.INSERT has one wording for each parameter. */

static const char *read_error_rate(seen_item word, order *asked) {
    double rate = 0;
    if (!word_to_real(word, &rate)) {
        return "ERR bad error rate";
    }
    if (rate <= 0 || rate >= 1) {
        return "ERR error rate must be in the range (0.000000, 1.000000)";
    }
    asked->error_rate = rate < SEEN_MAX_ERROR_RATE ? rate : SEEN_MAX_ERROR_RATE;
    return rate < SEEN_MIN_ERROR_RATE
               ? "ERR error rate must be at least " TEXT_OF(SEEN_MIN_ERROR_RATE)
               : NULL;
}

static const char *read_capacity(seen_item word, order *asked) {
    int64_t capacity = 0;
    if (!word_to_integer(word, &capacity)) {
        return "ERR bad capacity";
    }
    asked->capacity = (uint64_t)capacity;
    return capacity < 1 || capacity > SEEN_MAX_CAPACITY
               ? "ERR capacity must be in the range [1, " TEXT_OF(SEEN_MAX_CAPACITY) "]"
               : NULL;
}

static const char *read_expansion(seen_item word, order *asked) {
    int64_t expansion = 0;
    if (!word_to_integer(word, &expansion)) {
        return "ERR bad expansion";
    }
    asked->fixed |= expansion == 0;
    asked->expansion = (uint64_t)expansion;
    return expansion < 0 || expansion > SEEN_MAX_EXPANSION
               ? "ERR expansion must be in the range [0, " TEXT_OF(SEEN_MAX_EXPANSION) "]"
               : NULL;
}

const char *read_reserve_parameters(const seen_item *words, size_t count, order *asked) {
    const char *error = read_error_rate(words[2], asked);
    error = error != NULL ? error : read_capacity(words[3], asked);
    bool nonscaling = false;
    bool expands = false;
    for (size_t i = 4; i < count && error == NULL; i++) {
        if (word_is(words[i], "nonscaling")) {
            nonscaling = true;
        } else if (word_is(words[i], "expansion")) {
            error = ++i < count ? read_expansion(words[i], asked) : "ERR no expansion";
            expands = !asked->fixed;
        } else {
            error = "ERR syntax error";
        }
    }
    asked->fixed |= nonscaling;
    return error == NULL && nonscaling && expands ? "Nonscaling filters cannot expand" : error;
}

static const struct valued_option {
    const char *name;
    const char *(*read)(seen_item word, order *asked);
    const char *error;
} valued_options[] = {
    {"capacity", read_capacity, "Bad capacity"},
    {"error", read_error_rate, "Bad error rate"},
    {"expansion", read_expansion, "Bad expansion"},
};

static const struct valued_option *find_valued_option(seen_item name) {
    for (size_t i = 0; i < sizeof valued_options / sizeof *valued_options; i++) {
        if (word_is(name, valued_options[i].name)) {
            return &valued_options[i];
        }
    }
    return NULL;
}

const char *read_insert_parameters(const seen_item *words, size_t count, order *asked,
                                   size_t *first_item) {
    size_t at = 2;
    for (; at < count && !word_is(words[at], "items"); at++) {
        const struct valued_option *option = find_valued_option(words[at]);
        if (word_is(words[at], "nocreate")) {
            asked->no_create = true;
        } else if (word_is(words[at], "nonscaling")) {
            asked->fixed = true;
        } else if (option == NULL) {
            return "Unknown argument received";
        } else if (++at < count && option->read(words[at], asked) != NULL) {
            return option->error;
        }
    }
    *first_item = at < count ? at + 1 : count;
    return NULL;
}
