/* A mirrored filter keeps all its bits in each worker's memory. These functions load that mirror
 * with a display of progress, and save it to a file if Redis loses the filter. */
#ifndef SEEN_CLI_PIPELINE_MIRROR_H
#define SEEN_CLI_PIPELINE_MIRROR_H

#include "base/filter.h"

/* Loads the mirror, if the filter has one. A stop signal cancels the load. */
seen_status mirror_load(const cli_filter *target);

/* Call this after SEEN_ERR_LOST. It saves the mirror, if the filter has one and is what was lost.
 */
void mirror_save(const cli_filter *target);

/* Saves the mirror of a filter that is known to be lost, in the first folder for spill files that
 * has room. A message, in which `what` names the mirror, gives the path or the reason for failing.
 */
void mirror_save_lost(const settings *given, seen_filter *filter, const char *what);

#endif
