/* The command line, parsed. */
#ifndef SEEN_CLI_BASE_SETTINGS_H
#define SEEN_CLI_BASE_SETTINGS_H

#include <stdbool.h>

#include "seen.h"

enum {
    MAX_JOBS = 10000,
    MAX_FIELDS = 16
};

/* Each is a column's number, its name, or a path into JSON, as typed. */
typedef struct field_list {
    const char *names[MAX_FIELDS];
    size_t count; /* 0 if the key is the whole line */
} field_list;

/* Either may be NULL. */
typedef struct listen_addresses {
    const char *endpoint;
    const char *socket;
} listen_addresses;

typedef enum quote_style {
    QUOTE_UNSTATED, /* as double, but a row that could be read otherwise is reported */
    QUOTE_DOUBLE,
    QUOTE_BACKSLASH,
    QUOTE_NONE
} quote_style;

typedef struct settings {
    const char *command; /* its name */
    char **operands;     /* those after the command's name */
    size_t operand_count;

    seen_options filter;
    uint64_t items; /* for a plan; 0 if not given */
    const char *password_file;
    uint64_t retry_for_ms;
    bool retry_at_start;  /* --retry-for was given, so it covers a store that was never reached */
    seen_answer on_error; /* what to guess in an outage; SEEN_SKIPPED to fail */
    bool create;

    char line_end;
    field_list fields;
    char delimiter; /* 0 if none was given */
    quote_style quote;
    bool trim;
    const char *from; /* where add reads items instead of files */
    uint64_t memory;
    const char *save_dir;
    bool bulk;
    bool absent;
    bool quiet;
    bool stats;

    const char *into;
    bool overwrite;
    bool force;

    bool split;
    bool queue;
    bool drain;
    bool given_up;

    const char *owner;
    uint64_t lease_ms;
    uint64_t cooldown_ms;
    uint64_t jobs;
    uint64_t job_timeout_ms; /* 0 for no limit */
    uint64_t attempts;
    uint64_t backoff_ms; /* 0 if not given, and so is max_waiting */
    uint64_t max_waiting;

    listen_addresses listen;
    const char *metrics;
    const char *auth_file;
    uint64_t max_clients; /* 0 if not given, and so is max_request */
    uint64_t max_request;
    bool allow_drop;
    bool no_create;

    bool json;
    bool remove;
    bool repair;
    bool strict;
    bool yes;
    bool help;
    bool version;
} settings;

#endif
