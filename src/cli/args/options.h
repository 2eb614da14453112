/* Every option of every command: its spelling, the kind of value that it takes, and the field of
 * `settings` that it sets. What an option means is said by each command that takes it.
 *
 * To add an option, give it a field in `settings` and a row in options.c, and name it in a group of
 * each command that takes it. */
#ifndef SEEN_CLI_ARGS_OPTIONS_H
#define SEEN_CLI_ARGS_OPTIONS_H

#include "args/quantities.h"
#include "base/settings.h"

enum {
    MAX_OPTIONS = 96
};

typedef struct value_kind {
    const char *placeholder; /* stands for the value in --help; NULL if the option takes no value */
    /* Stores the value in `target`, which is the option's field. Returns false for a bad value. */
    bool (*parse)(const char *text, void *target);
    const char *expected; /* follows the word "expected" in the message about a bad value */
} value_kind;

typedef struct option_spec {
    const char *name;
    char letter; /* of the short form, or 0 if there is none */
    const value_kind *value;
    size_t offset; /* of the option's field in `settings` */
} option_spec;

extern const option_spec option_table[];
extern const size_t option_count;

/* Returns the row for `name`, which must be in the table. */
const option_spec *option_named(const char *name);

/* Returns the settings of a command line that has no options. */
settings default_settings(void);

typedef struct password {
    char text[16384]; /* the tokens of cloud providers run to kilobytes */
} password;

/* Reads the file of --password-file or --auth-file. Copies its first line into `buffer` and points
 * `*found` at that line, or says why it cannot and returns false. A NULL `path` is no error, and
 * leaves `*found` as it is. */
bool load_password(const char *path, password *buffer, const char **found);

#endif
