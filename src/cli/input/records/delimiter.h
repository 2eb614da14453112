/* Finds the delimiter of a line, among tab, comma, semicolon and bar. */
#ifndef SEEN_CLI_INPUT_RECORDS_DELIMITER_H
#define SEEN_CLI_INPUT_RECORDS_DELIMITER_H

#include "input/records/columns.h"

typedef struct delimiter_choice {
    reading best;
    const char *rivals; /* names two delimiters that would both do, or is NULL */
    bool unfinished;    /* under one of them, a quote is still open */
} delimiter_choice;

/* A `form` that has a delimiter keeps it. */
delimiter_choice choose_delimiter(seen_item lines, dialect form, const columns *wanted,
                                  bool hashes);

#endif
