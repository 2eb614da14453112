/* Lines of JSON, as records. */
#ifndef SEEN_CLI_INPUT_RECORDS_JSON_H
#define SEEN_CLI_INPUT_RECORDS_JSON_H

#include "input/records/record.h"

enum {
    MAX_JSON_DEPTH = 256
};

/* NULL until the first line. */
typedef struct json_lines json_lines;

/* `line` is without its line end. The values are those of the members that `fields` names. */
record_kind json_read_line(json_lines **slot, const field_list *fields, seen_item line,
                           record *found);
void json_lines_free(json_lines *self);

bool is_json_object(seen_item line);

#endif
