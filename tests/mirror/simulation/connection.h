/* Each worker's way to the server, as the Redis client behaves: a broken connection is a move, and
 * a pin holds back what would be sent after one. Workers take turns at every command. */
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
    uint32_t moves;
    uint64_t restarts; /* the server's, when it was made */
    bool broken;
    bool dead; /* the worker was killed: nothing more reaches the server */
    bool pinned, pin_broken;
    uint32_t pin;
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
