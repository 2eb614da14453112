/* What a run makes of the notes that killed runs left behind. */
#ifndef SEEN_CLI_PIPELINE_RECOVERY_H
#define SEEN_CLI_PIPELINE_RECOVERY_H

#include "base/store.h"

/* Saves the lines of each such note on this filter, and removes it. Returns whether it reported
 * any. */
bool recover_notes(const store *target);

#endif
