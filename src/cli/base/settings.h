/* The command line, parsed. */
#ifndef SEEN_CLI_BASE_SETTINGS_H
#define SEEN_CLI_BASE_SETTINGS_H

#include <stdbool.h>

#include "seen.h"

typedef struct settings {
    char **operands; /* those after the command's name */
    size_t operand_count;

    seen_options filter;
    bool create;
    const char *password_file;
    uint64_t retry_for_ms;
    seen_answer on_error; /* what to guess in an outage; SEEN_SKIPPED to fail */

    char line_end;
    const char *field; /* a column's number or a name, as typed; NULL for the whole line */
    char delimiter;    /* 0 if none was given */
    const char *from;  /* where add reads items instead of files */
    uint64_t memory;
    const char *save_dir;
    bool bulk;
    bool absent;
    bool quiet;
    bool stats;

    const char *into;
    bool overwrite;
    bool force;

    const char *owner;
    uint64_t lease_ms;
    uint64_t cooldown_ms;
    uint64_t jobs;
    uint64_t job_timeout_ms; /* 0 for no limit */

    const char *listen;
    const char *auth_file;
    uint64_t max_clients; /* 0 if not given, and so is max_request */
    uint64_t max_request;
    bool allow_drop;
    bool no_create;

    bool json;
    bool repair;
    bool yes;
    bool help;
    bool version;
} settings;

#endif
