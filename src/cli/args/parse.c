/* Turns argv into a command and its settings.
 *
 * Options may stand anywhere, even before the name of the command. So the parser first reads every
 * option that any command has, and only then checks that the chosen command takes them. */
#include <ctype.h>
#include <getopt.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "args/command.h"
#include "args/options.h"

/* ---- Suggestions for a mistyped command or option ---- */

enum {
    MOST_EDITS = 2,
    SHORTEST_ABBREVIATION = 3
};

/* A search for the known word that is nearest to a mistyped word. It starts with only
 * `typed` set. */
typedef struct suggestion {
    const char *typed;
    const char *best; /* NULL until a word is near enough */
    size_t edits;     /* between `typed` and `best` */
} suggestion;

/* Returns whether at most `edits` edits turn `typed` into `known`. An edit adds, drops or changes a
 * letter, or swaps two neighbours. The recursion is no deeper than `edits`. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool is_within_edits(const char *typed, const char *known, size_t edits) {
    for (; *typed != '\0' && tolower((unsigned char)*typed) == *known; typed++) {
        known++;
    }
    if (*typed == '\0' || *known == '\0' || edits == 0) {
        return strlen(typed) + strlen(known) <= edits;
    }
    bool swapped = typed[0] == known[1] && typed[1] == known[0];
    size_t replaced = swapped ? 2 : 1;
    return is_within_edits(typed + 1, known, edits - 1) ||
           is_within_edits(typed, known + 1, edits - 1) ||
           is_within_edits(typed + replaced, known + replaced, edits - 1);
}

/* Makes `known` the suggestion if it is the nearest word so far. A word qualifies if it is a few
 * edits away, or if one of the two words starts with the other. */
static void suggestion_consider(suggestion *self, const char *known) {
    size_t size = strlen(self->typed);
    size_t edits = 0;
    while (edits <= MOST_EDITS && !is_within_edits(self->typed, known, edits)) {
        edits++;
    }
    bool is_near = edits <= MOST_EDITS && 2 * edits < size;
    bool is_prefix =
        size >= SHORTEST_ABBREVIATION && (strncasecmp(self->typed, known, size) == 0 ||
                                          strncasecmp(self->typed, known, strlen(known)) == 0);
    if ((is_near || is_prefix) && (self->best == NULL || edits < self->edits)) {
        self->best = known;
        self->edits = edits;
    }
}

/* Returns "; did you mean ...?", or nothing if no word qualified. */
static message suggestion_text(const suggestion *self, const char *prefix) {
    return self->best != NULL ? message_of("; did you mean %s%s?", prefix, self->best)
                              : (message){{0}};
}

/* ---- Reading the arguments ---- */

enum {
    OPERAND = 1,            /* what getopt returns for an operand */
    FIRST_LONG_CODE = 256,  /* for a long option it returns this, plus the index in option_table */
    COMMAND_AND_ADDRESS = 2 /* the operands of `seen run` that are its own */
};

typedef struct parser {
    struct option names[MAX_OPTIONS + 1]; /* the long options, for getopt */
    char letters[2 * MAX_OPTIONS + 3];    /* the short options, for getopt */
    bool used[MAX_OPTIONS];               /* which rows of option_table were given */
    /* These two count the name of the command as an operand. */
    size_t operands_before_option; /* before the last option */
    size_t operands_before_dashes; /* before "--", or 0 if there is no "--" */
    settings *given;
} parser;

static void describe_options_to_getopt(parser *self) {
    /* With '-', getopt returns operands in order, whatever POSIXLY_CORRECT says. With ':', it
     * prints no error messages, and tells a missing value from an unknown option. */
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

/* Finds the option for which getopt returned `code` when it read `word`. Returns NULL for an
 * unknown option, and also for an abbreviation, which getopt would accept. A new option could break
 * a script that abbreviates, and `--password SECRET` must not be taken for --password-file. */
static const option_spec *find_option(int code, const char *word) {
    for (size_t i = 0; i < option_count && code != 0; i++) {
        const option_spec *spec = &option_table[i];
        if (code == spec->letter) {
            return spec;
        }
        if (code == FIRST_LONG_CODE + (int)i) {
            bool is_spelled_out = strcspn(word + 2, "=") == strlen(spec->name);
            return is_spelled_out ? spec : NULL;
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

/* Stores the value of the option that getopt has just read, or says what is wrong with it. getopt
 * returns ':' for a missing value, and '?' for an unknown option or an unwanted value. */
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

static const command *find_subcommand(const command *parent, const char *word) {
    return find_command(message_of("%s %s", parent->name, word).text);
}

/* Returns the command that the operands so far name, or NULL. */
static const command *command_so_far(const settings *given) {
    const command *named = given->operand_count > 0 ? find_command(given->operands[0]) : NULL;
    const command *inner = named != NULL && given->operand_count > 1
                               ? find_subcommand(named, given->operands[1])
                               : NULL;
    return inner != NULL ? inner : named;
}

static void say_where_help_is(const command *chosen) {
    say("try 'seen %s%s--help'", chosen != NULL ? chosen->name : "", chosen != NULL ? " " : "");
}

static void say_where_dashes_go(const command *chosen) {
    if (chosen != NULL && chosen->ends_with_command) {
        say("put -- before the command, and the options of %s before that", chosen->name);
    }
}

/* Reads all the options, and gathers the operands. The first operand is the name of the command. */
static bool take_arguments(parser *self, int argc, char **argv) {
    settings *given = self->given;
    given->operands = argv; /* the operands overwrite words that getopt has already read */
    for (;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, self->letters, self->names, NULL);
        if (code == -1) {
            /* getopt stops either at the end of the arguments or at "--". */
            self->operands_before_dashes = word != NULL ? given->operand_count : 0;
            break;
        }
        if (code == OPERAND) {
            given->operands[given->operand_count++] = optarg;
        } else if (!take_option(self, code, word)) {
            if (given->operand_count > COMMAND_AND_ADDRESS) {
                /* The option may belong to the program that `seen run` is to start. */
                say_where_dashes_go(find_command(given->operands[0]));
            }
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

/* Returns the subcommand that `word` names, or that other programs call by that word, or NULL. */
static const command *meant_subcommand(const command *parent, const char *word) {
    static const char *const synonyms[][2] = {{"clear", "empty"}, {"flush", "empty"},
                                              {"purge", "empty"}, {"delete", "remove"},
                                              {"rm", "remove"},   {"ls", "list"}};
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++) {
        if (strcmp(word, synonyms[i][0]) == 0) {
            return find_subcommand(parent, synonyms[i][1]);
        }
    }
    return find_subcommand(parent, word);
}

/* If the first operand names a subcommand of `*chosen`, takes that word off and chooses the
 * subcommand. A sole operand that names a file is the address instead, as in `seen queue list` for
 * a filter called "list". Returns false, after a message, for a mistyped or misplaced
 * subcommand. */
static bool choose_subcommand(settings *given, const command **chosen) {
    if (given->operand_count == 0 ||
        (given->operand_count == 1 && !given->help && access(given->operands[0], F_OK) == 0)) {
        return true;
    }
    message prefix = message_of("%s ", (*chosen)->name);
    size_t prefix_size = strlen(prefix.text);
    suggestion nearest = {.typed = given->operands[0]};
    for (size_t i = 0; i < command_count; i++) {
        const char *name = command_table[i]->name;
        if (strncmp(name, prefix.text, prefix_size) != 0) {
            continue;
        }
        if (strcmp(name + prefix_size, nearest.typed) == 0) {
            shift_operand(given);
            *chosen = command_table[i];
            return true;
        }
        suggestion_consider(&nearest, name + prefix_size);
    }
    if (given->operand_count == 1) {
        return true;
    }
    const command *first = meant_subcommand(*chosen, nearest.typed);
    const command *second = meant_subcommand(*chosen, given->operands[1]);
    if (first == NULL && second != NULL) {
        say("the address comes after the command: the form is 'seen %s %s'", second->name,
            second->operands);
        *chosen = second;
        return false;
    }
    nearest.best = first != NULL ? first->name + prefix_size : nearest.best;
    if (nearest.best != NULL) {
        say("unknown command '%s%s'%s", prefix.text, redacted(nearest.typed).text,
            suggestion_text(&nearest, prefix.text).text);
    }
    return nearest.best == NULL;
}

/* Takes the name of the command off the operands. `seen help NAME` means `seen NAME --help`. */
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
    *chosen = find_command(name);
    if (*chosen == NULL) {
        suggestion nearest = {.typed = name};
        for (size_t i = 0; i < command_count; i++) {
            suggestion_consider(&nearest, command_table[i]->name);
        }
        say("unknown command '%s'%s", redacted(name).text, suggestion_text(&nearest, "").text);
        return false;
    }
    bool is_known = choose_subcommand(given, chosen);
    given->command = (*chosen)->name;
    return is_known;
}

/* ---- Checking the arguments against the command ---- */

/* For `seen run`: checks that its own arguments are not mixed with those of the program to run.
 * Otherwise a word of that program could be taken for the address or an option, or the reverse. */
static bool check_dashes(const parser *self, const command *chosen) {
    if (self->operands_before_dashes == 1) {
        say("the address goes before --: the form is 'seen %s %s'", chosen->name, chosen->operands);
    } else if (self->operands_before_dashes > COMMAND_AND_ADDRESS) {
        say("%s reads standard input, and takes only the address and options before --",
            chosen->name);
    } else if (self->operands_before_option > COMMAND_AND_ADDRESS) {
        say_where_dashes_go(chosen);
    } else {
        return true;
    }
    return false;
}

/* Returns the group in which `chosen` has the option `name`, or NULL if it does not take it. */
static const option_group *find_group(const command *chosen, const char *name) {
    for (const option_group *const *group = chosen->option_groups; *group != NULL; group++) {
        for (const command_option *option = (*group)->options; option->name != NULL; option++) {
            if (strcmp(option->name, name) == 0) {
                return *group;
            }
        }
    }
    return NULL;
}

/* Checks that `chosen` takes the option `name`, in the mode that it is in. */
static bool check_option(const char *name, const command *chosen, const settings *given) {
    const option_group *group = find_group(chosen, name);
    if (group == NULL) {
        say("%s does not take --%s", chosen->name, name);
    } else if (group->condition == ONLY_WITH_QUEUE && !given->queue) {
        say("--%s needs --queue", name);
    } else if (group->condition == ONLY_WITHOUT_QUEUE && given->queue) {
        say("--%s is for lines from standard input, and --queue reads none", name);
    } else {
        return true;
    }
    return false;
}

/* Checks that the options which say how to read a line agree with each other. */
static bool check_input_options(const settings *given) {
    const char *column_option = NULL;
    if (given->delimiter != 0) {
        column_option = "--delimiter";
    } else if (given->quote != QUOTE_UNSTATED) {
        column_option = "--quote";
    }
    if (given->json && (column_option != NULL || given->split)) {
        say("%s is for columns, and --json reads none", given->split ? "--split" : column_option);
    } else if (given->json && given->fields.count == 0) {
        say("--json needs --field, to say which member is the key");
    } else if (column_option != NULL && given->fields.count == 0 && !given->split) {
        say("%s needs %s", column_option,
            given->queue ? "--split, since the queue has the keys already"
                         : "--field, to say which column is the key");
    } else if (given->fields.count > 1 && given->filter.type == SEEN_TYPE_INFOHASH) {
        say("an infohash is one value, so give one --field");
    } else {
        return true;
    }
    return false;
}

static bool check_arguments(const parser *self, const command *chosen) {
    if (chosen->ends_with_command && !check_dashes(self, chosen)) {
        return false;
    }
    for (size_t i = 0; i < option_count; i++) {
        if (self->used[i] && !check_option(option_table[i].name, chosen, self->given)) {
            return false;
        }
    }
    const settings *given = self->given;
    bool reads_lines = find_group(chosen, "field") != NULL;
    if (reads_lines && !check_input_options(given)) {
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

/* ---- The whole command line ---- */

enum {
    /* At their default settings, Sentinel takes over 30 s to fail over, and a Cluster over 15 s. */
    DEFAULT_RETRY_MS = 2 * 60 * 1000,
    BRIEF_RETRY_MS = 1000
};

/* Chooses how long to wait out an outage when --retry-for is not given.
 *
 * A user who asks for guesses with --on-error wants lines to keep moving, so the command does not
 * wait at all. With --wait-replicas all it always waits briefly, because a failover leaves the
 * outcome of the writes under way unknown, and a retry settles them. */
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
    if (!take_arguments(&self, argc, argv)) {
        say_where_help_is(command_so_far(given));
        return false;
    }
    if (!choose_command(given, chosen) ||
        (*chosen != NULL && !given->help && !given->version && !check_arguments(&self, *chosen))) {
        say_where_help_is(*chosen);
        return false;
    }
    given->lease_is_given = self.used[option_named("lease") - option_table];
    given->retry_at_start = self.used[option_named("retry-for") - option_table];
    if (*chosen != NULL && !given->retry_at_start) {
        given->retry_for_ms = default_retry_for(*chosen, given);
    }
    return true;
}
