/* A budget for work that starts again when a server may have changed. Any new connection is such a
 * sign, and threads open those to a healthy server too. So an attempt is free if connections were
 * only added during it, which ends once each thread has one. */
#ifndef SEEN_CLIENT_ATTEMPTS_H
#define SEEN_CLIENT_ATTEMPTS_H

#include "client/client.h"

typedef struct sn_attempts {
    const sn_client *client;
    int left;
    uint32_t moves; /* these two are the client's, as the present attempt began */
    uint32_t upsets;
} sn_attempts;

/* Begins the first of `count`. With a NULL client, none is free. */
sn_attempts sn_attempts_begin(const sn_client *client, int count);
/* Ends an attempt, and says whether another may follow. */
bool sn_attempt_again(sn_attempts *attempts);

#endif
