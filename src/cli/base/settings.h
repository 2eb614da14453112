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
    uint64_t memory;
    const char *save_dir;
    bool bulk;
    bool absent;
    bool quiet;
    bool stats;

    bool json;
    bool repair;
    bool yes;
    bool help;
    bool version;
} settings;

#endif
