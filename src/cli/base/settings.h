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

    char line_end;
    uint64_t memory;
    const char *save_dir;
    bool bulk;
    bool absent;
    bool quiet;
    bool stats;

    bool json;
    bool yes;
    bool help;
    bool version;
} settings;

#endif
