/* What `seen offer` asks the store apart from its lines: whether the queue was rolled back while no
 * input came, and how many entries a full queue has dropped. */
#ifndef SEEN_CLI_PIPELINE_OFFERS_H
#define SEEN_CLI_PIPELINE_OFFERS_H

#include "pipeline/caller.h"

/* Follows the queue's total of dropped entries, which counts the drops of all workers. */
typedef struct drop_watch {
    bool has_total; /* the total has been read once, and was `first_total` then */
    uint64_t first_total;
    bool owes_notice; /* no summary will tell of drops, and no notice has told of them yet */
    uint64_t next_look_ms;
} drop_watch;

/* Call this before the first offer. It also lets the handle learn the queue's order. */
drop_watch offers_watch_drops(caller *self, bool has_summary);

/* Waits until `fd` is readable or a stop signal comes. Each second it looks for a rollback, and for
 * drops. Returns false, after a message, if the command must stop. */
bool offers_await_input(caller *self, drop_watch *drops, int fd);

/* Returns how many entries the queue has dropped since the watch began, or 0 if that cannot be
 * read. If there are any, it gives the notice that is owed. */
uint64_t offers_count_dropped(caller *self, drop_watch *drops);

#endif
