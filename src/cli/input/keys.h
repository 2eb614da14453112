/* Makes the key that the filter is asked about, from a line or from the values of a record. */
#ifndef SEEN_CLI_INPUT_KEYS_H
#define SEEN_CLI_INPUT_KEYS_H

#include "input/batch.h"
#include "input/record.h"
#include "input/rejects.h"

/* The next two functions work on the batch's rows from `first` on, whose keys are still their whole
 * lines. Both may remove rows from the batch. */

/* For text, and for hashes under -0. With `trim`, it takes the blanks off each key. With `hashes`,
 * it rejects the keys that have a hidden_fault. */
void keys_from_items(batch *lines, size_t first, bool trim, bool hashes, rejects *bad_lines);

/* For a list of hashes. It cuts each row down to its hash or link, and skips blank lines, comments,
 * headers, and the borders and footer of a table. `*is_past_header` starts false for each file. */
void keys_from_hash_list(batch *lines, size_t first, bool *is_past_header, rejects *bad_lines);

/* Adds a parsed record, which starts at `offset` in the batch's text, with its key. The record is
 * added only if the result is RECORD_DATA. */
record_kind keys_add_record(batch *lines, size_t offset, record *parsed, const settings *given,
                            bool hashes);

#endif
