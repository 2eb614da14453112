/* Each worker's connection to the simulated server, which behaves as the Redis client does: a new
 * connection raises the epoch, and an epoch guard holds back any command after that. Other workers
 * may run at every command. */
#ifndef SIMULATION_CONNECTION_H
#define SIMULATION_CONNECTION_H

#include "seen.h"

#include <stdbool.h>

/* At each command, each of these happens with a chance of one in this number, or never if it is
 * 0. */
typedef struct hazards {
    uint64_t stall, death, disconnect;
} hazards;

extern hazards odds;

typedef struct connection {
    uint32_t epoch;
    uint64_t restarts; /* the server's count of restarts when the connection was made */
    bool broken;
    bool dead; /* the worker was killed: nothing more reaches the server */
    bool guarding, guard_refused;
    uint32_t guarded_epoch;
} connection;

/* Returns the connection of the worker that is running. */
connection *own_connection(void);

/* Is called before a command, and reconnects if need be. On failure the command is not sent. */
seen_status send_command(void);
/* Is called between the commands of a pipeline, and before its reply. It lets other workers run,
 * and returns false if the connection broke. */
bool stays_up(void);
/* Is called after the connection broke, and fails if the client would not try again. */
seen_status try_again(void);
/* Is called after a write that is safe to repeat, and fails if the write's reply is lost. */
seen_status await_reply(void);

#endif
