/* A filter as every command opens it, and what the user is told about it. */
#ifndef SEEN_CLI_BASE_STORE_H
#define SEEN_CLI_BASE_STORE_H

#include <stdbool.h>

#include "base/message.h"
#include "base/outage.h"
#include "base/settings.h"
#include "seen.h"

typedef struct store {
    const settings *settings;
    const char *address;
    seen_options options;
    seen_filter *filter; /* NULL until it is open */
    seen_info info;      /* as of the last store_refresh */
    outage outage;
    bool takes_create_option;
    bool warned_of_capacity;
} store;

bool address_is_remote(const char *address);

/* Prepares to open `address` with the command line's options, and `flags` besides. */
store store_at(const settings *given, const char *address, uint32_t flags);

/* The same for a worker, which creates a missing file, but a filter in Redis only with --create. */
store store_for_worker(const settings *given, const char *address);

/* Makes one attempt to open the filter, and says nothing. */
seen_status store_try_open(store *self);

/* Keeps trying for as long as --retry-for says. */
seen_status store_open(store *self);

/* Reports the outcome of store_open: a failure, or the creation of a filter. */
exit_status store_report_open(store *self, seen_status status);

/* Both of those. */
exit_status store_require(store *self);

/* Opens --fallback's filter, if there is one, and gives its present error rate unless quiet. */
seen_status announce_fallback(const settings *given);

/* Updates `info` at no cost, and warns once if the filter has passed its capacity. */
void store_refresh(store *self);

void store_close(store *self);

const char *type_name(uint32_t type);

/* The parameters, on one line. */
phrase describe_filter(const seen_info *info);

#endif
