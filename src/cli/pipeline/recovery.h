/* What a run does with the journals that killed runs left behind. */
#ifndef SEEN_CLI_PIPELINE_RECOVERY_H
#define SEEN_CLI_PIPELINE_RECOVERY_H

#include "base/filter.h"

/* Saves the lines of each such journal that this command wrote for this filter, and removes it.
 * Returns whether it reported any lines. */
bool recover_journals(const cli_filter *target);

#endif
