#include "args/parse.h"

#include <getopt.h>
#include <string.h>

#include "args/options.h"
#include "args/suggestion.h"

enum {
    OPERAND = 1,          /* getopt's code for one */
    FIRST_LONG_CODE = 256 /* plus the index in option_table */
};

enum {
    /* At their default settings, Sentinel takes over 30 s to fail over, and a Cluster over 15 s. */
    DEFAULT_RETRY_MS = 2 * 60 * 1000,
    BRIEF_RETRY_MS = 1000
};

typedef struct parser {
    struct option names[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 3];
    bool used[MAX_OPTIONS];
    size_t operands_before_option; /* before the last one, the command's name included */
    size_t operands_before_dashes; /* likewise; 0 if there is no -- */
    settings *given;
} parser;

static void describe_options_to_getopt(parser *self) {
    /* Operands come back in order, whatever POSIXLY_CORRECT says, and errors are ours to word. */
    char *letter = stpcpy(self->letters, "-:");
    for (size_t i = 0; i < option_count; i++) {
        const option_spec *spec = &option_table[i];
        bool takes_value = spec->value->placeholder != NULL;
        self->names[i] = (struct option){spec->name, takes_value ? required_argument : no_argument,
                                         NULL, FIRST_LONG_CODE + (int)i};
        if (spec->letter != 0) {
            *letter++ = spec->letter;
            letter = stpcpy(letter, takes_value ? ":" : "");
        }
    }
}

/* Abbreviations are refused: a new option would break them, and --password is not a file's name. */
static const option_spec *find_option(int code, const char *word) {
    for (size_t i = 0; i < option_count && code != 0; i++) {
        const option_spec *spec = &option_table[i];
        if (code == spec->letter ||
            (code == FIRST_LONG_CODE + (int)i && strcspn(word + 2, "=") == strlen(spec->name))) {
            return spec;
        }
    }
    return NULL;
}

static void say_unknown_option(const char *word) {
    message typed = message_of("%.*s", (int)strcspn(word + 2, "="), word + 2);
    suggestion nearest = {.typed = typed.text};
    for (size_t i = 0; i < option_count; i++) {
        suggestion_consider(&nearest, option_table[i].name);
    }
    say("unknown option --%s%s", typed.text, suggestion_text(&nearest, "--").text);
}

static bool take_option(parser *self, int code, const char *word) {
    bool refused = code == '?' || code == ':';
    const option_spec *spec = find_option(refused ? optopt : code, word);
    if (spec == NULL && word[1] == '-') {
        say_unknown_option(word);
    } else if (spec == NULL) {
        say("unknown option -%c", optopt);
    } else if (code == ':') {
        say("--%s needs a value: %s", spec->name, spec->value->expected);
    } else if (code == '?') {
        say("--%s takes no value", spec->name);
    } else if (!spec->value->parse(optarg, (char *)self->given + spec->offset)) {
        const char *limit = seen_last_error();
        say("bad --%s '%s': expected %s%s%s", spec->name, redacted(optarg).text,
            spec->value->expected, *limit != '\0' ? "; " : "", limit);
    } else {
        self->used[spec - option_table] = true;
        self->operands_before_option = self->given->operand_count;
        return true;
    }
    return false;
}

static const command *find_command(const char *name) {
    for (size_t i = 0; i < command_count; i++) {
        if (strcmp(name, command_table[i]->name) == 0) {
            return command_table[i];
        }
    }
    return NULL;
}

static void say_where_dashes_go(const command *chosen) {
    if (chosen != NULL && chosen->ends_with_command) {
        say("put -- before the command, and the options of %s before that", chosen->name);
    }
}

static bool take_arguments(parser *self, int argc, char **argv) {
    settings *given = self->given;
    given->operands = argv; /* each operand moves down, over words that getopt has passed */
    for (;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, self->letters, self->names, NULL);
        if (code == -1) {
            self->operands_before_dashes = word != NULL ? given->operand_count : 0;
            break;
        }
        if (code == OPERAND) {
            given->operands[given->operand_count++] = optarg;
        } else if (!take_option(self, code, word)) {
            say_where_dashes_go(given->operand_count > 2 ? find_command(given->operands[0]) : NULL);
            return false;
        }
    }
    for (int i = optind; i < argc; i++) {
        given->operands[given->operand_count++] = argv[i];
    }
    return true;
}

static const char *shift_operand(settings *given) {
    if (given->operand_count == 0) {
        return NULL;
    }
    given->operand_count--;
    return *given->operands++;
}

static bool choose_command(settings *given, const command **chosen) {
    const char *name = shift_operand(given);
    if (name != NULL && strcmp(name, "help") == 0) {
        given->help = true;
        name = shift_operand(given);
    }
    if (name == NULL) {
        if (!given->help && !given->version) {
            say("name a command, as in: seen dedup crawl.seen lines.txt");
        }
        return given->help || given->version;
    }
    given->command = name;
    *chosen = find_command(name);
    if (*chosen == NULL) {
        suggestion nearest = {.typed = name};
        for (size_t i = 0; i < command_count; i++) {
            suggestion_consider(&nearest, command_table[i]->name);
        }
        say("unknown command '%s'%s", redacted(name).text, suggestion_text(&nearest, "").text);
    }
    return *chosen != NULL;
}

/* Otherwise a word of the command would be taken for the address or an option, or the reverse. */
static bool keeps_command_apart(const parser *self, const command *chosen) {
    if (self->operands_before_dashes == 1) {
        say("the address goes before --: the form is 'seen %s %s'", chosen->name, chosen->operands);
    } else if (self->operands_before_dashes > 2) {
        say("%s reads standard input, and takes only the address and options before --",
            chosen->name);
    } else if (self->operands_before_option > 2) {
        say_where_dashes_go(chosen);
    } else {
        return true;
    }
    return false;
}

static bool suits_option(const option_spec *spec, const command *chosen, const settings *given) {
    if ((spec->group & chosen->option_groups) == 0) {
        say("%s does not take --%s", chosen->name, spec->name);
    } else if ((spec->group & OPTIONS_WITH_QUEUE) != 0 && !given->queue) {
        say("--%s needs --queue", spec->name);
    } else if ((spec->group & OPTIONS_WITHOUT_QUEUE) != 0 && given->queue &&
               (chosen->option_groups & OPTIONS_WITH_QUEUE) != 0) {
        say("--%s is for lines from standard input, and --queue reads none", spec->name);
    } else {
        return true;
    }
    return false;
}

static bool input_options_agree(const settings *given) {
    const char *of_columns = given->quote != QUOTE_UNSTATED ? "--quote" : NULL;
    of_columns = given->delimiter != 0 ? "--delimiter" : of_columns;
    if (given->json && (of_columns != NULL || given->split)) {
        say("%s is for columns, and --json reads none", given->split ? "--split" : of_columns);
    } else if (given->json && given->fields.count == 0) {
        say("--json needs --field, to say which member is the key");
    } else if (of_columns != NULL && given->fields.count == 0 && !given->split) {
        say("%s needs %s", of_columns,
            given->queue ? "--split, since the queue has the keys already"
                         : "--field, to say which column is the key");
    } else if (given->fields.count > 1 && given->filter.type == SEEN_TYPE_INFOHASH) {
        say("an infohash is one value, so give one --field");
    } else {
        return true;
    }
    return false;
}

static bool suits_command(const parser *self, const command *chosen) {
    if (chosen->ends_with_command && !keeps_command_apart(self, chosen)) {
        return false;
    }
    for (size_t i = 0; i < option_count; i++) {
        if (self->used[i] && !suits_option(&option_table[i], chosen, self->given)) {
            return false;
        }
    }
    const settings *given = self->given;
    if ((chosen->option_groups & OPTIONS_INPUT) != 0 && !input_options_agree(given)) {
        return false;
    }
    if ((given->filter.flags & SEEN_PROMOTE) != 0 && given->filter.fallback == NULL) {
        say("--promote needs --fallback, to say where the items come from");
        return false;
    }
    if (given->operand_count < chosen->min_operands) {
        say("missing operand: the form is 'seen %s %s'", chosen->name, chosen->operands);
        return false;
    }
    if (given->operand_count > chosen->max_operands) {
        say("unexpected operand '%s'", redacted(given->operands[chosen->max_operands]).text);
        return false;
    }
    return true;
}

static bool was_given(const parser *self, const char *name) {
    for (size_t i = 0; i < option_count; i++) {
        if (strcmp(option_table[i].name, name) == 0) {
            return self->used[i];
        }
    }
    return false;
}

/* Someone who asks for guesses wants lines to keep moving, so guessing starts at the first
 * time-out. With --wait-replicas all, a failover leaves the writes under way unknown, and a brief
 * retry settles them. */
static uint64_t default_retry_for(const command *chosen, const settings *given) {
    if (chosen->waits_by_default && given->on_error == SEEN_SKIPPED) {
        return DEFAULT_RETRY_MS;
    }
    return given->filter.wait_replicas == SEEN_ALL_REPLICAS ? BRIEF_RETRY_MS : 0;
}

bool parse_command_line(int argc, char **argv, const command **chosen, settings *given) {
    *given = default_settings();
    *chosen = NULL;
    parser self = {.given = given};
    describe_options_to_getopt(&self);
    if (!take_arguments(&self, argc, argv) || !choose_command(given, chosen)) {
        say("try 'seen --help'");
        return false;
    }
    if (*chosen != NULL && !given->help && !given->version && !suits_command(&self, *chosen)) {
        say("try 'seen %s --help'", (*chosen)->name);
        return false;
    }
    given->retry_at_start = was_given(&self, "retry-for");
    if (*chosen != NULL && !given->retry_at_start) {
        given->retry_for_ms = default_retry_for(*chosen, given);
    }
    return true;
}
