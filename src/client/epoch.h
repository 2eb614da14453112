/* The epoch is how every part of the library learns that a server may have changed.
 *
 * Redis does not say that it has restarted, or that a replica has taken its place, and either can
 * lose recent writes. But neither can happen behind a connection that stays open. So a client has
 * one counter, its epoch, which rises when it opens a further connection to a server, and when a
 * slot gets another master. Code that relies on an earlier reply remembers the epoch of that reply,
 * and compares it with the present epoch. */
#ifndef SEEN_CLIENT_EPOCH_H
#define SEEN_CLIENT_EPOCH_H

#include <stdbool.h>
#include <stdint.h>

typedef struct sn_client sn_client;

/* A client starts in epoch 1, so 0 can stand for "never". */
typedef uint32_t sn_epoch;

sn_epoch sn_client_epoch(const sn_client *client);

/* ---- Whether two commands reached the same process ---- */

/* The connection that a command was sent over, and when. */
typedef struct sn_connection_use {
    uint16_t node;
    sn_epoch opened_in; /* the epoch in which the connection was opened */
    sn_epoch used_in;   /* the epoch in which the command was written */
} sn_connection_use;

/* True if the later command's connection was open already when the earlier command was sent. Both
 * then reached one process. This is more exact than comparing epochs, since it still holds after
 * other threads have opened connections. */
static inline bool sn_same_server(sn_connection_use earlier, sn_connection_use later) {
    return later.node == earlier.node && later.opened_in <= earlier.used_in;
}

/* ---- Writes that must not reach another server ---- */

/* Until sn_epoch_guard_end, the calling thread sends no command once its client has left `epoch`.
 * Such a command fails with SEEN_ERR_UNAVAILABLE instead. The guard is for writes that follow from
 * something read in `epoch`, and that would damage a server which has been rolled back since. */
void sn_epoch_guard_begin(sn_epoch epoch);

/* Returns true if the guard held a command back. The caller should then read again and retry. */
bool sn_epoch_guard_end(void);

/* The client calls this before it writes each command, and holds the command back on true. */
bool sn_epoch_guard_refuses(const sn_client *client);

/* ---- Work that starts again in each new epoch ---- */

/* Limits how often such work is tried. Threads that share a client open many connections to a
 * healthy server, and each raises the epoch, which must not make a call fail. So an attempt is not
 * counted if the epoch rose during it, and no connection was closed and no master changed in the
 * epoch in which it began, or since. */
typedef struct sn_attempts {
    const sn_client *client;
    int left;
    sn_epoch began_in; /* the epoch in which the present attempt began */
} sn_attempts;

/* Begins the first of `count` attempts. For a filter outside Redis, `client` is NULL, and every
 * attempt counts. */
sn_attempts sn_attempts_begin(const sn_client *client, int count);

/* Ends the present attempt, and returns whether another may follow. */
bool sn_attempt_again(sn_attempts *attempts);

#endif
