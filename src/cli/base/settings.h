/* The parsed command line. args/ fills in a `settings`, and the rest of the command only reads it.
 * Most fields are named after their option, and args/options.c says which option sets which. */
#ifndef SEEN_CLI_BASE_SETTINGS_H
#define SEEN_CLI_BASE_SETTINGS_H

#include <stdbool.h>

#include "seen.h"

enum {
    MAX_JOBS = 10000,
    MAX_FIELDS = 16
};

/* The values of --field, as typed. Each is a column's number or name, or a path into JSON. */
typedef struct field_list {
    const char *names[MAX_FIELDS];
    size_t count; /* 0 if the key is the whole line */
} field_list;

/* The values of --listen, which may be given once for each kind. A kind not given is NULL. */
typedef struct listen_addresses {
    const char *endpoint; /* HOST:PORT */
    const char *socket;   /* the path of a Unix socket */
} listen_addresses;

/* The value of --give-up-on. It is indexed by a job's exit status, and never has status 0. */
typedef struct status_set {
    bool has[UINT8_MAX + 1];
} status_set;

typedef enum quote_style {
    QUOTE_UNSTATED, /* as QUOTE_DOUBLE, but report a row that another style reads differently */
    QUOTE_DOUBLE,
    QUOTE_BACKSLASH,
    QUOTE_NONE
} quote_style;

/* A process has one of these, so the fields are grouped by topic and not by size. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding)
typedef struct settings {
    const char *command; /* the command's name, such as "dedup" or "queue list" */
    char **operands;     /* the operands that follow the command's name */
    size_t operand_count;
    bool help;
    bool version;

    /* Opening the filter. */
    seen_options filter; /* the options that go straight to the library */
    const char *password_file;
    bool create;

    /* Outages. */
    uint64_t retry_for_ms;
    bool retry_at_start;  /* --retry-for was given, so wait even for a store that never answered */
    seen_answer on_error; /* the answer to guess during an outage, or SEEN_SKIPPED to fail */

    /* Reading and printing lines. */
    char line_end;
    field_list fields;
    char delimiter; /* 0 if not given */
    quote_style quote;
    bool trim;
    bool json;        /* a command that reads lines reads JSON, and any other prints JSON */
    const char *from; /* the Redis key from which `seen add` reads its items, instead of files */
    uint64_t memory;
    const char *save_dir;
    bool bulk;
    bool absent;
    bool quiet;
    bool stats;

    /* Leases and jobs. */
    const char *owner;
    uint64_t lease_ms; /* of a claim; for a task's lease, see given_policy */
    bool lease_is_given;
    uint64_t cooldown_ms;
    uint64_t jobs;
    uint64_t job_timeout_ms;  /* 0 for no limit */
    uint64_t stop_timeout_ms; /* how long jobs may go on after the first SIGTERM */
    bool split;

    /* The queue. */
    bool queue;
    bool drain;
    bool given_up;
    status_set give_up_on;
    uint64_t attempts;    /* 0 if not given */
    uint64_t backoff_ms;  /* 0 if not given */
    uint64_t max_waiting; /* 0 if not given, and SEEN_NO_BOUND for "none" */
    uint32_t order;       /* a seen_order; 0 if not given */
    int32_t priority;
    uint64_t delay_ms;
    uint32_t states; /* the bits of --state, such as SEEN_WAITING; 0 if not given */

    /* `seen top`. */
    uint64_t interval_ms;
    uint64_t intervals; /* the value of --count; 0 for no end */

    /* `seen serve`. */
    listen_addresses listen;
    const char *metrics;
    const char *auth_file;
    uint64_t max_clients; /* 0 if not given */
    uint64_t max_request; /* 0 if not given */
    bool allow_drop;
    bool no_create;

    /* The commands that work on a whole filter. */
    uint64_t items; /* the count that `seen plan` plans for; 0 if not given */
    const char *into;
    bool overwrite;
    bool force;
    bool remove;
    bool repair;
    bool strict;
    bool yes;
} settings;

/* Returns the parts of the queue's policy that the command line gives. The other parts are 0, which
 * leaves them to the policy that is stored with the queue. */
static inline seen_terms given_policy(const settings *given) {
    return (seen_terms){.size = sizeof(seen_terms),
                        .attempts = (uint32_t)given->attempts,
                        .backoff_ms = given->backoff_ms,
                        .lease_ms = given->lease_is_given ? given->lease_ms : 0,
                        .max_waiting = given->max_waiting,
                        .order = given->order};
}

#endif
