/* The table of options. To add one, give it a field in `settings` and a row in options.c. */
#ifndef SEEN_CLI_ARGS_OPTIONS_H
#define SEEN_CLI_ARGS_OPTIONS_H

#include "base/settings.h"

/* A command takes whole groups of options. */
enum {
    OPTIONS_GENERAL = 1 << 0,
    OPTIONS_PARAMETERS = 1 << 1,
    OPTIONS_CREATE = 1 << 2,
    OPTIONS_LINES = 1 << 3,
    OPTIONS_BULK = 1 << 4,
    OPTIONS_ABSENT = 1 << 5,
    OPTIONS_QUIET = 1 << 6,
    OPTIONS_JSON = 1 << 7,
    OPTIONS_YES = 1 << 8,
    OPTIONS_CONNECT = 1 << 9,
    OPTIONS_REPLICAS = 1 << 10,
    OPTIONS_REPAIR = 1 << 11,
};

enum {
    MAX_OPTIONS = 64
};

typedef struct value_kind {
    const char *placeholder;                       /* NULL if the option takes no value */
    bool (*parse)(const char *text, void *target); /* false for a bad value */
    const char *expected;                          /* completes "expected ..." */
} value_kind;

typedef struct option_spec {
    const char *name;
    char letter; /* or 0 */
    unsigned group;
    const value_kind *value;
    size_t offset; /* of its target in `settings` */
    const char *help;
} option_spec;

extern const option_spec option_table[];
extern const size_t option_count;

settings default_settings(void);

#endif
