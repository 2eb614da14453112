/* What a command's verb means for the way that it opens its filter, and for its spill files. */
#ifndef SEEN_CLI_PIPELINE_VERBS_H
#define SEEN_CLI_PIPELINE_VERBS_H

#include "base/filter.h"
#include "journal/journal.h"

/* Prepares to open the filter that the first operand names. */
cli_filter filter_for_verb(const settings *given, seen_verb verb);

/* Words each kind of spill file that the verb can make, as journal_init takes them. */
void describe_spills(seen_verb verb, const char *descriptions[SPILL_KINDS]);

/* Returns the kind of spill file for the lines that surely changed nothing. */
spill_kind spill_kind_for_skipped(seen_verb verb);

#endif
