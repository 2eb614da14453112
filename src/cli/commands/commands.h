/* The commands, and the groups of options that several of them share. To add a command, define it
 * beside its code, declare it here, and list it in commands.c. */
#ifndef SEEN_CLI_COMMANDS_COMMANDS_H
#define SEEN_CLI_COMMANDS_COMMANDS_H

#include "args/command.h"

extern const command dedup_command, add_command, check_command;      /* lines.c */
extern const command forget_command;                                 /* lines.c */
extern const command claim_command, release_command;                 /* leases.c */
extern const command run_command;                                    /* run.c */
extern const command offer_command, queue_command;                   /* queue.c */
extern const command queue_set_command;                              /* queue.c */
extern const command queue_list_command, queue_retry_command;        /* entries.c */
extern const command queue_remove_command, queue_empty_command;      /* entries.c */
extern const command top_command;                                    /* top.c */
extern const command create_command, list_command, fallback_command; /* manage.c */
extern const command clear_command, drop_command;                    /* manage.c */
extern const command plan_command, info_command;                     /* describe.c */
extern const command doctor_command, metrics_command;                /* monitor.c */
extern const command copy_command, merge_command;                    /* transfer.c */
extern const command serve_command;                                  /* serve.c */

/* shared_options.c defines these. A worker is a command that reads lines and may record them. */
extern const option_group input_options;              /* how to find the key in a line */
extern const option_group parameter_options;          /* the parameters of a filter to create */
extern const option_group worker_filter_options;      /* how a worker opens its filter */
extern const option_group message_options;            /* --stats and --quiet, for a worker */
extern const option_group connection_options;         /* for a command that fails in an outage */
extern const option_group waiting_connection_options; /* for a command with `waits_by_default` */

/* The wording of options that several commands list in groups of their own. */
#define FIELD_HELP                                                                                 \
    "take the key from this column or JSON member, not from the whole line; repeat it for a key "  \
    "of several fields"
#define JSON_INPUT_HELP "read each line as JSON, in which --field names the member with the key"
#define CREATE_HELP "create the filter in Redis if it is missing; a missing file is always created"
#define TRIM_HELP "ignore blanks around the key"
#define NULL_HELP "lines end with a NUL byte instead of a newline"
#define MEMORY_HELP "the most memory to use for large batches on Redis (default 512MiB)"
#define TIMEOUT_HELP "the longest wait for Redis to answer, or for a file's lock (default 10s)"
#define PASSWORD_HELP "read the password for Redis from this file; $SEEN_PASSWORD works too"

#endif
