/* A store on the simulated servers, with the hazards of a network. It sends the commands that
 * store/redis does, by the same rules. Other threads may run before and after each command. */
#ifndef SIMULATION_REMOTE_H
#define SIMULATION_REMOTE_H

#include "server.h"
#include "set/stored/stored.h"

/* At each command, each of these happens with a chance of one in this number, or never if it is 0.
 * The commands of a checkpoint are rare, so the first four are more likely at those. */
typedef struct hazards {
    uint64_t stall, death, disconnect, outage, late_arrival;
    uint64_t rough_trim; /* Redis keeps a sector's old versions, since they share a block */
    uint64_t latency_ms; /* the most, for a command that does not stall */
    void (*before_command)(void); /* may be NULL */
} hazards;

extern hazards odds;

/* One handle's connections to the masters. It starts zeroed, but for `handle`. */
typedef struct client {
    int handle;
    bool is_dead; /* the worker was killed: nothing more reaches a server */
    uint64_t cut_off_until;
    sn_epoch epoch;
    struct {
        sn_epoch opened_in; /* 0 if it is closed */
        uint64_t restarts;  /* the master's, when it was opened */
    } connections[MASTERS];
    uint64_t clock_lag_ms;
    uint64_t clock_read_at;
    sn_place place;
    sn_location location;
} client;

/* Binds a store to the filter with this root. `through` must outlive the result. */
sn_stored *remote_open(client *through, const sn_root *root);

/* Lets all the records arrive that are still on their way. */
void deliver_late_records(void);

#endif
