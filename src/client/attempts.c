#include "client/attempts.h"

#include "client/pool.h"

sn_attempts sn_attempts_begin(const sn_client *client, int count) {
    return client == NULL ? (sn_attempts){.left = count}
                          : (sn_attempts){client, count, client->moves, client->upsets};
}

bool sn_attempt_again(sn_attempts *attempts) {
    sn_attempts next = sn_attempts_begin(attempts->client, attempts->left);
    bool only_added = next.moves != attempts->moves && next.upsets == attempts->upsets;
    next.left -= !only_added;
    *attempts = next;
    return next.left > 0;
}
