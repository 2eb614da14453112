/* How many leases are open, and until when at the latest. An add reads that with the root, and
 * deletes leases only while there may be some. Too high a count costs only time, and too low a one
 * leaves a seen item's lease to run out. */
#ifndef SEEN_STORE_REDIS_OPEN_LEASES_H
#define SEEN_STORE_REDIS_OPEN_LEASES_H

#include "store/redis/keys.h"

/* An exchange that changes the count, and puts off the latest expiry. */
typedef struct sn_lease_tally {
    sn_exchange exchange;
    sn_redis *redis;
    uint64_t now;
    uint64_t expiry;
    int64_t change;
    uint64_t run_out;       /* leases that it found counted, though they have run out */
    uint64_t former_expiry; /* the one that it found, if no lease was open */
} sn_lease_tally;

/* `duration_ms` is 0 where no lease is made or prolonged. */
seen_status sn_lease_tally_init(sn_lease_tally *tally, sn_redis *redis, int64_t change,
                                uint64_t duration_ms);
/* Runs one. Its failure is not the caller's. */
void sn_tally_leases(sn_redis *redis, int64_t change, uint64_t duration_ms);

/* After a claim's tally: long leases that have all ended must not make short ones seem long. */
void sn_lower_expiry(const sn_lease_tally *tally);
/* Whether some lease would still be open, had none been ended. Another may then come at any time.
 */
bool sn_leases_are_recent(sn_redis *redis);

/* Deletes the leases of these items, whoever holds them. */
seen_status sn_end_leases(sn_redis *redis, const sn_hash *hashes, size_t count);

#endif
