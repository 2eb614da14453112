/* Reads a line of JSON as a record, whose values are the members that --field names. */
#ifndef SEEN_CLI_INPUT_JSON_LINES_H
#define SEEN_CLI_INPUT_JSON_LINES_H

#include "input/record.h"

/* Pass `line` without its line end. A blank line is skipped. */
record_kind json_read_line(const field_list *fields, seen_item line, record *result);

/* Whether a line that was given without --json looks like JSON, so that a message can say so. */
bool is_json_object(seen_item line);

#endif
