/* A filter as the commands use it: opened with the options of the command line, waited for during
 * an outage, and reported on to the user. */
#ifndef SEEN_CLI_BASE_FILTER_H
#define SEEN_CLI_BASE_FILTER_H

#include <stdbool.h>

#include "base/message.h"
#include "base/settings.h"
#include "seen.h"

/* ---- Waiting for a store ---- */

/* The state of a wait for an unavailable store. It starts zeroed. A store that has never answered
 * may be a mistyped address, so the command waits for such a store only if --retry-for
 * was given. */
typedef struct outage {
    bool reached; /* the store has answered at least once */
    bool ongoing;
    uint64_t began_ms;
    /* A handle in Redis remembers its offers, and makes them again after `seen doctor --repair`. So
     * for a worker of such a queue, the loss of one of the queue's keys counts as an outage. */
    bool covers_lost_queue;
    bool awaits_repair; /* the outage that is going on is such a loss */
} outage;

/* Takes the status of a library call, straight after the call. If the store is unavailable and
 * --retry-for has not run out, it pauses and returns true, and the caller repeats the call. It
 * tells the user when a wait begins, and when the store is back. */
bool outage_should_retry(outage *wait, const settings *given, seen_status status);

/* Does what outage_should_retry does, but without the pause, for a caller that has other work. */
bool outage_can_wait(outage *wait, const settings *given, seen_status status);

/* Says that the store or its queue is back, if an outage was going on. */
void outage_end(outage *wait);

/* ---- Opening and closing ---- */

typedef struct cli_filter {
    const settings *settings;
    const char *address;
    seen_options options;

    /* These five say how to open the filter, so they must be set before it is connected. */
    bool for_worker; /* see cli_filter_for_worker */
    bool postpones;  /* while one master of a Cluster is down, work on the other masters goes on */
    bool asks_items; /* items will be looked up, so a broken stored fallback fails the opening */
    bool forgets;    /* items will be forgotten, so a filter that cannot forget fails the opening */
    bool uses_queue; /* items will be offered or taken, so a lost queue may be waited for */

    seen_place *place; /* NULL until it is connected */
    seen_place_info place_info;
    seen_filter *fallback; /* the filter of --fallback; NULL until it is open, or without one */
    seen_filter *filter;   /* NULL until it is open */
    seen_info info;        /* as of the opening, or of the last cli_filter_refresh */
    outage outage;

    uint64_t most_bytes; /* the largest size that cli_filter_refresh has found */
    bool warned_of_capacity;
    bool has_unchecked_offers; /* the last look for a rollback of the queue has failed */
    /* These three are the handle's seen_counters, as of the last cli_filter_refresh. */
    uint64_t queue_rollbacks;
    uint64_t offers_repeated;
    uint64_t offers_lost;
} cli_filter;

/* Prepares to open `address` with the options of the command line, plus `flags`. */
cli_filter cli_filter_at(const settings *given, const char *address, uint32_t flags);

/* Prepares to open `address` for a command that records lines. Such a command creates a missing
 * file, but creates a missing filter in Redis only with --create: Redis may have lost its data. */
cli_filter cli_filter_for_worker(const settings *given, const char *address);

/* Parses the address and fills in `place` and `place_info`, without any I/O. The functions that
 * open the filter call this themselves. */
seen_status cli_filter_connect(cli_filter *self);

/* Makes one attempt to open the filter, and prints nothing. */
seen_status cli_filter_try_open(cli_filter *self);

/* Tries to open the filter for as long as --retry-for allows. */
seen_status cli_filter_open(cli_filter *self);

/* Takes the status of cli_filter_open. Tells the user why it failed, or that it created
 * a filter. */
exit_status cli_filter_report_open(cli_filter *self, seen_status status);

/* Calls cli_filter_open and then cli_filter_report_open. */
exit_status cli_filter_require(cli_filter *self);

/* Warns if --wait-replicas names too few replicas to survive a failover. Call it after the server
 * has answered. */
void cli_filter_warn_of_replicas(cli_filter *self);

/* Closes whatever is open. The filter can then be connected again. */
void cli_filter_close(cli_filter *self);

/* Returns whether the place has any of `place_flags`, such as SEEN_PLACE_REDIS. */
static inline bool cli_filter_place_is(const cli_filter *self, uint32_t place_flags) {
    return (self->place_info.flags & place_flags) != 0;
}

static inline bool is_mirrored(const seen_info *info) {
    return (info->flags & SEEN_INFO_MIRRORED) != 0;
}

static inline bool cli_filter_is_mirrored(const cli_filter *self) {
    return is_mirrored(&self->info);
}

/* ---- Telling the user about the fallback ---- */

/* Returns the printable address of the fallback that is stored with the filter. The result is empty
 * if there is no such fallback, or if its address cannot be read. */
message cli_filter_stored_fallback(const cli_filter *self);

/* Says which fallback is in use, unless there is none or --quiet was given. */
seen_status cli_filter_announce_fallback(const cli_filter *self);

/* If the filter has a fallback, says what share of the `known` lines only the fallback knew.
 * `label` is what the summary calls the known lines, such as "seen before". */
void cli_filter_say_fallback_share(const cli_filter *self, uint64_t known, const char *label);

/* ---- Telling the user about growth and rollbacks ---- */

/* Updates `info` from the handle's cache, without I/O. Says when the filter has grown, warns of
 * each rollback of the filter or of its queue, and warns once if the filter is overfull. */
void cli_filter_refresh(cli_filter *self);

/* Returns whether cli_filter_refresh has found a rollback or an overfull filter, or whether a
 * rollback could not be ruled out. Some answers may then have been wrong, and the command exits
 * with EXIT_IMPERFECT. */
bool cli_filter_has_suspect_answers(const cli_filter *self);

/* ---- Telling a queue's own jobs from other offerers ---- */

/* `run --queue` adds its filter's id to this variable for each job. An id is the same however the
 * filter's address is spelled. */
#define QUEUES_VARIABLE "SEEN_QUEUES"

message filter_id_text(uint64_t id);

/* Returns whether this process is part of a job that `run --queue` started for this filter. */
bool cli_filter_started_this_job(const cli_filter *self);

/* ---- Describing a filter ---- */

/* These give the words of --type, --order and --state. */
const char *type_name(uint32_t type);
const char *order_name(uint32_t order);
const char *state_name(uint32_t state);

/* Returns whether the real error rate may be higher than the rate that is computed from the fill.
 * That is so in the Java layout, whose hash function gives similar items similar hashes. */
bool rate_is_lower_bound(const seen_info *info);

/* Formats the present error rate, after "at least" if it is a lower bound. */
message present_rate(const seen_info *info);

/* Returns whether the filter's capacity would mean nothing to the user. A mirrored filter that was
 * made to grow takes no step at its capacity, though with a window that still sizes its tables. */
static inline bool needs_no_capacity(const seen_info *info) {
    return is_mirrored(info) && (info->flags & SEEN_INFO_GROWS) != 0 && info->window_ms == 0;
}

/* Returns the bytes that the filter takes in its store, with the log of a mirrored filter. */
static inline uint64_t stored_bytes(const seen_info *info) {
    return info->bytes + info->log_bytes;
}

/* Formats the filter's parameters as one line. */
message describe_filter(const seen_info *info);

#endif
