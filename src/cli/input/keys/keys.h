/* The last stage: from a line, or the values of a record, to the key that the filter is asked. */
#ifndef SEEN_CLI_INPUT_KEYS_KEYS_H
#define SEEN_CLI_INPUT_KEYS_KEYS_H

#include "input/batch.h"
#include "input/records/record.h"
#include "input/rejects.h"

/* Rows from `first` on have their whole line as the key. */
void trim_keys(batch *lines, size_t first);

/* Cuts those rows down to their hash or link, and drops those that have none to give. `in_body` is
 * false until the file's first item. */
void tidy_hash_list(batch *lines, size_t first, bool *in_body, rejects *bad_lines);

/* Drops the rows from `first` on that have a hidden_fault. */
void reject_hidden_faults(batch *lines, size_t first, rejects *bad_lines);

/* Adds the record at `offset` to the batch, unless it returns something else than RECORD_FOUND. */
record_kind add_record(batch *lines, size_t offset, record *found, const settings *given,
                       bool hashes);

#endif
