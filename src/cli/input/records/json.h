/* Lines of JSON, as records.
 *
 * A line must have JSON's syntax, but only its key must be good text or a finite number. Python
 * writes NaN, Infinity, half a surrogate pair and other encodings into members that we never use.
 *
 * The scanner is our own, because no library in Debian 12 takes those lines and keeps the key as
 * it was written:
 *
 *   json-c     turns all integers past 64 bits into one, and every half pair into U+FFFD. It also
 *              hides a member that is there twice.
 *   simdjson   refuses a line that is not UTF-8 throughout, and has no static library there.
 *   RapidJSON  refuses half a pair in any member, and was last released in 2016.
 *   Jansson, cJSON and YAJL refuse NaN. jsmn checks little syntax, and decodes no escapes. */
#ifndef SEEN_CLI_INPUT_RECORDS_JSON_H
#define SEEN_CLI_INPUT_RECORDS_JSON_H

#include "input/records/record.h"

enum {
    MAX_JSON_DEPTH = 256
};

/* `line` is without its line end. The values are those of the members that `fields` names. */
record_kind json_read_line(const field_list *fields, seen_item line, record *found);

bool is_json_object(seen_item line);

#endif
