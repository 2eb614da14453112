/* What a worker does for a mirrored filter: it loads it in sight, and saves it if the store is
 * lost. */
#ifndef SEEN_CLI_PIPELINE_MIRROR_H
#define SEEN_CLI_PIPELINE_MIRROR_H

#include "base/filter.h"

/* A signal cancels it. */
seen_status mirror_load(const cli_filter *target);

/* After SEEN_ERR_LOST. Says where it is, or why it could not be saved. */
void mirror_save(const cli_filter *target);

/* The same for a handle that is known to be lost. `what` names its mirror in the message. */
void mirror_save_lost(const settings *given, seen_filter *filter, const char *what);

#endif
