/* The description of a command, and the two things that are driven by it: the parsing of the
 * command line, and --help. The man page and the shell completions are generated from it too. */
#ifndef SEEN_CLI_ARGS_COMMAND_H
#define SEEN_CLI_ARGS_COMMAND_H

#include "base/message.h"
#include "base/settings.h"

/* An option that a command takes, and what it means for that command. */
typedef struct command_option {
    const char *name; /* without the dashes; it must be in the table in options.c */
    /* A phrase for --help, which wraps it. If this is NULL, the option has no effect on the
     * command: it is accepted for the sake of existing scripts, and is listed nowhere. */
    const char *help;
} command_option;

/* `seen run` has two modes, and some of its options belong to only one of them. */
typedef enum group_condition {
    IN_ANY_MODE,
    ONLY_WITH_QUEUE,
    ONLY_WITHOUT_QUEUE
} group_condition;

/* Options that --help lists under one heading. Several commands may share a group, if its wording
 * is right for them all. */
typedef struct option_group {
    const char *heading;
    const command_option *options; /* ends with a NULL name */
    group_condition condition;
} option_group;

/* These write the `options` of a group and the `option_groups` of a command, with their ends. */
#define OPTIONS(...) ((const command_option[]){__VA_ARGS__, {NULL, NULL}})
#define GROUPS(...) ((const option_group *const[]){__VA_ARGS__, &general_options, NULL})

typedef struct command {
    const char *name;     /* one word, or two for a subcommand such as "queue list" */
    const char *operands; /* as the usage line shows them */
    size_t min_operands;
    size_t max_operands;
    bool ends_with_command; /* the operands after the first are another program's command line */
    bool waits_by_default;  /* it waits out an outage even without --retry-for */
    const option_group *const *option_groups; /* all that it accepts; ends with NULL */
    exit_status (*run)(const settings *given);
    const char *summary;     /* a phrase for the list of commands */
    const char *description; /* whole lines of at most 80 columns, and so are the examples */
    const char *examples;
} command;

/* The commands folder defines these three. */
extern const option_group general_options; /* --help and --version, which GROUPS adds */
extern const command *const command_table[];
extern const size_t command_count;

/* Parses `argv` into the command that it names and that command's settings. On wrong usage it says
 * what is wrong and returns false. `*chosen` can be NULL only with --help or --version. The
 * operands are moved to the front of `argv`, and `given` points to them there. */
bool parse_command_line(int argc, char **argv, const command **chosen, settings *given);

/* Prints the help for one command, or the overview of all commands if `chosen` is NULL. */
void print_help(const command *chosen);

#endif
