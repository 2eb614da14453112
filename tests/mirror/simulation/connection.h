/* Each worker's way to the server, as the Redis client behaves: a new connection raises the epoch,
 * and an epoch guard holds back what would be sent after that. Workers take turns at every command.
 */
#ifndef SIMULATION_CONNECTION_H
#define SIMULATION_CONNECTION_H

#include "seen.h"

#include <stdbool.h>

/* Each is the odds against it at one command, or 0. */
typedef struct hazards {
    uint64_t stall, death, break_off;
} hazards;

extern hazards odds;

typedef struct connection {
    uint32_t epoch;
    uint64_t restarts; /* the server's, when it was made */
    bool broken;
    bool dead; /* the worker was killed: nothing more reaches the server */
    bool guarding, guard_refused;
    uint32_t guarded_epoch;
} connection;

/* The running worker's. */
connection *own_connection(void);

/* Before a command. On failure it is not sent. */
seen_status send_command(void);
/* Between the commands of a pipeline, and before its reply. False if the connection broke. */
bool stays_up(void);
/* After it broke: fails if the client would not try again. */
seen_status try_again(void);
/* After a command that may run twice. */
seen_status await_reply(void);

#endif
