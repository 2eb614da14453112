/* A mirrored filter keeps its fingerprints in each worker's memory. These functions load that
 * mirror with a display of progress, and save it to a file if Redis loses the filter. */
#ifndef SEEN_CLI_PIPELINE_MIRROR_H
#define SEEN_CLI_PIPELINE_MIRROR_H

#include "base/filter.h"

/* Loads the mirror, if the filter has one. A stop signal cancels the load. */
seen_status mirror_load(const cli_filter *target);

/* Call this after SEEN_ERR_LOST. It saves the mirror if the filter itself was lost. */
void mirror_save(const cli_filter *target);

/* Saves the mirror of a filter that is known to be lost, in the first folder for spill files that
 * has room. A message, which calls the mirror `what`, gives the path or the error. */
void mirror_save_lost(const settings *given, seen_filter *filter, const char *what);

#endif
