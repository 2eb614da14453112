/* What `seen offer` asks the store apart from its lines: whether the queue was rolled back while no
 * input came, and how many entries a full queue has dropped. */
#ifndef SEEN_CLI_PIPELINE_OFFERS_H
#define SEEN_CLI_PIPELINE_OFFERS_H

#include "pipeline/caller.h"

/* Waits until `fd` is readable or a stop signal comes, and looks for a rollback each second.
 * Returns false, after a message, if the command must stop. */
bool offers_await_input(caller *self, int fd);

/* Returns how many entries the queue has dropped for all workers, or 0 if that cannot be read. */
uint64_t offers_count_dropped(caller *self);

#endif
