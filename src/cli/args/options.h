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
    OPTIONS_DOCTOR = 1 << 11,
    OPTIONS_GUESS = 1 << 12,
    OPTIONS_INPUT = 1 << 13,
    OPTIONS_FALLBACK = 1 << 14,
    OPTIONS_IMPORT = 1 << 15,
    OPTIONS_COPY = 1 << 16,
    OPTIONS_MERGE = 1 << 17,
    OPTIONS_OWNER = 1 << 18,
    OPTIONS_LEASE = 1 << 19,
    OPTIONS_COOLDOWN = 1 << 20,
    OPTIONS_RUN = 1 << 21,
    OPTIONS_SERVE = 1 << 22,
    OPTIONS_PLAN = 1 << 23,
    OPTIONS_PROMOTE = 1 << 24,
    OPTIONS_OFFER = 1 << 25,
    OPTIONS_GIVEN_UP = 1 << 26,
    OPTIONS_WITH_QUEUE = 1 << 27,    /* only with --queue */
    OPTIONS_WITHOUT_QUEUE = 1 << 28, /* a mark, which no command takes: never with --queue */
    OPTIONS_REMOVE = 1 << 29,
};

enum {
    /* What every command that reads lines takes; and what one takes that asks if they are new. */
    OPTIONS_FOR_READING = OPTIONS_INPUT | OPTIONS_CONNECT | OPTIONS_LINES | OPTIONS_QUIET,
    OPTIONS_FOR_ASKING = OPTIONS_FOR_READING | OPTIONS_PARAMETERS | OPTIONS_GUESS | OPTIONS_FALLBACK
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
    char letter;    /* or 0 */
    unsigned group; /* one or more */
    const value_kind *value;
    size_t offset; /* of its target in `settings` */
    const char *help;
} option_spec;

extern const option_spec option_table[];
extern const size_t option_count;

settings default_settings(void);

bool parse_count(const char *text, uint64_t *count);
bool parse_size(const char *text, uint64_t *bytes);
bool parse_duration(const char *text, uint64_t *ms);
bool parse_rate(const char *text, double *rate);

#endif
