/* The pipeline is the main loop of dedup, add, check, forget, claim, release and offer. It reads a
 * batch of lines, asks the filter about them, and prints the lines with the wanted answers. */
#ifndef SEEN_CLI_PIPELINE_PIPELINE_H
#define SEEN_CLI_PIPELINE_PIPELINE_H

#include "base/message.h"
#include "base/settings.h"
#include "pipeline/caller.h"
#include "pipeline/progress.h"

/* This is all that differs between those commands. */
typedef struct line_action {
    filter_request request;
    answer_set prints; /* the lines with these answers go to standard output */
    answer_set seeks;  /* if set, the exit status is 1 unless some line has one of these answers */
    tally_fn sum_up;   /* words the summary; NULL counts the new lines and the seen lines */
    tally *totals;     /* if set, this receives the counts of the answers at the end */
} line_action;

/* Runs a command whose operands are ADDRESS [FILE...]. After a stop signal it saves the lines in
 * hand, and then ends the process by that signal. */
exit_status pipeline_run(const settings *given, const line_action *action);

#endif
