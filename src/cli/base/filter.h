/* A filter as every command opens it, and what the user is told about it. */
#ifndef SEEN_CLI_BASE_FILTER_H
#define SEEN_CLI_BASE_FILTER_H

#include <stdbool.h>

#include "base/message.h"
#include "base/outage.h"
#include "base/settings.h"
#include "seen.h"

typedef struct cli_filter {
    const settings *settings;
    const char *address;
    seen_options options;
    seen_place *place; /* NULL until it is connected */
    seen_place_info place_info;
    seen_filter *fallback; /* NULL until it is open, or if there is none */
    seen_filter *filter;   /* NULL until it is open */
    seen_info info;        /* as of the last cli_filter_refresh */
    uint64_t most_bytes;   /* that a cli_filter_refresh has found */
    outage outage;
    bool for_worker;
    bool postpones;  /* while one master is down, the command goes on with the others' work */
    bool asks_items; /* so opening fails if the filter's stored fallback cannot be used */
    bool warned_of_capacity;
} cli_filter;

/* Prepares to open `address` with the command line's options, and `flags` besides. */
cli_filter cli_filter_at(const settings *given, const char *address, uint32_t flags);

/* The same for a worker, which creates a missing file, but a filter in Redis only with --create. */
cli_filter cli_filter_for_worker(const settings *given, const char *address);

/* Checks the address, with no I/O. Opening does so too. */
seen_status cli_filter_connect(cli_filter *self);

static inline bool cli_filter_place_is(const cli_filter *self, uint32_t place_flag) {
    return (self->place_info.flags & place_flag) != 0;
}

/* Makes one attempt to open the filter, and says nothing. */
seen_status cli_filter_try_open(cli_filter *self);

/* Keeps trying for as long as --retry-for says. */
seen_status cli_filter_open(cli_filter *self);

static inline bool cli_filter_is_mirrored(const cli_filter *self) {
    return (self->info.flags & SEEN_INFO_MIRRORED) != 0;
}

/* Once the place has answered: warns if --wait-replicas would not cover a failover. */
void cli_filter_warn_of_replicas(cli_filter *self);

/* Reports the outcome of cli_filter_open: a failure, or the creation of a filter. */
exit_status cli_filter_report_open(cli_filter *self, seen_status status);

/* Both of those. */
exit_status cli_filter_require(cli_filter *self);

/* Names the fallback, if there is one, unless quiet. That of --fallback has its present error rate.
 */
seen_status cli_filter_announce_fallback(const cli_filter *self);

/* The address of the filter's stored fallback, fit to print. Empty if there is none, or if it
 * cannot be read. */
message cli_filter_stored_fallback(const cli_filter *self);

/* With a fallback: what share of the `known` lines, which the summary calls `how`, came only from
 * the fallback. */
void cli_filter_sum_up_fallback(const cli_filter *self, uint64_t known, const char *how);

/* Updates `info` at no cost and tells of growth. Warns of each rollback, and once if the filter is
 * overfull. */
void cli_filter_refresh(cli_filter *self);

/* Whether a cli_filter_refresh has found a reason to doubt the run's answers, which makes its
 * status 3.
 */
bool cli_filter_is_flawed(const cli_filter *self);

void cli_filter_close(cli_filter *self);

const char *type_name(uint32_t type);

/* The Java class's hashes are alike for items that are alike, which its fill does not show. */
bool rate_is_lower_bound(const seen_info *info);
message present_rate(const seen_info *info);

/* The parameters, on one line. */
message describe_filter(const seen_info *info);

#endif
