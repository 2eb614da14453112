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
    seen_place *place; /* NULL until it is connected */
    seen_place_info place_info;
    seen_filter *fallback; /* NULL until it is open, or if there is none */
    seen_filter *filter;   /* NULL until it is open */
    seen_info info;        /* as of the last store_refresh */
    uint64_t most_bytes;   /* that a store_refresh has found */
    outage outage;
    bool for_worker;
    bool postpones;  /* while one master is down, the command goes on with the others' work */
    bool asks_items; /* so opening fails if the filter's stored fallback cannot be used */
    bool warned_of_capacity;
} store;

/* Prepares to open `address` with the command line's options, and `flags` besides. */
store store_at(const settings *given, const char *address, uint32_t flags);

/* The same for a worker, which creates a missing file, but a filter in Redis only with --create. */
store store_for_worker(const settings *given, const char *address);

/* Checks the address, with no I/O. Opening does so too. */
seen_status store_connect(store *self);

static inline bool store_is(const store *self, uint32_t place_flag) {
    return (self->place_info.flags & place_flag) != 0;
}

/* Makes one attempt to open the filter, and says nothing. */
seen_status store_try_open(store *self);

/* Keeps trying for as long as --retry-for says. */
seen_status store_open(store *self);

static inline bool store_is_mirrored(const store *self) {
    return (self->info.flags & SEEN_INFO_MIRRORED) != 0;
}

/* Once the place has answered: warns if --wait-replicas would not cover a failover. */
void store_warn_of_replicas(store *self);

/* Reports the outcome of store_open: a failure, or the creation of a filter. */
exit_status store_report_open(store *self, seen_status status);

/* Both of those. */
exit_status store_require(store *self);

/* Names the fallback, if there is one, unless quiet. That of --fallback has its present error rate.
 */
seen_status store_announce_fallback(const store *self);

/* The address of the filter's stored fallback, fit to print. Empty if there is none, or if it
 * cannot be read. */
phrase store_stored_fallback(const store *self);

/* With a fallback: what share of the `known` lines, which the summary calls `how`, came only from
 * the fallback. */
void store_sum_up_fallback(const store *self, uint64_t known, const char *how);

/* Updates `info` at no cost and tells of growth. Warns of each rollback, and once if the filter is
 * overfull. */
void store_refresh(store *self);

/* Whether a store_refresh has found a reason to doubt the run's answers, which makes its status 3.
 */
bool store_is_flawed(const store *self);

void store_close(store *self);

const char *type_name(uint32_t type);

/* The Java class's hashes are alike for items that are alike, which its fill does not show. */
bool rate_is_lower_bound(const seen_info *info);
phrase present_rate(const seen_info *info);

/* The parameters, on one line. */
phrase describe_filter(const seen_info *info);

#endif
