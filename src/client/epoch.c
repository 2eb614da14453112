/* Reads the client's epoch, and keeps each thread's epoch guard. epoch.h explains both. The epoch
 * rises in pool.c, for a connection, and in topology.c, for a master. */
#include "client/epoch.h"

#include "client/pool.h"

sn_epoch sn_client_epoch(const sn_client *client) {
    return atomic_load(&client->epoch);
}

static _Thread_local struct {
    bool is_active;
    bool has_refused;
    sn_epoch epoch;
} guard;

void sn_epoch_guard_begin(sn_epoch epoch) {
    guard.is_active = true;
    guard.has_refused = false;
    guard.epoch = epoch;
}

bool sn_epoch_guard_end(void) {
    guard.is_active = false;
    return guard.has_refused;
}

bool sn_epoch_guard_refuses(const sn_client *client) {
    if (!guard.is_active || guard.epoch == sn_client_epoch(client)) {
        return false;
    }
    guard.has_refused = true;
    return true;
}

sn_attempts sn_attempts_begin(const sn_client *client, int count) {
    return (sn_attempts){client, count, client != NULL ? sn_client_epoch(client) : 0};
}

bool sn_attempt_again(sn_attempts *attempts) {
    const sn_client *client = attempts->client;
    sn_attempts next = sn_attempts_begin(client, attempts->left);
    bool pool_only_grew =
        next.began_in != attempts->began_in && client->last_disrupted_in < attempts->began_in;
    if (!pool_only_grew) {
        next.left--;
    }
    *attempts = next;
    return next.left > 0;
}
