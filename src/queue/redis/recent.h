/* Notices that a partition has been rolled back, and remembers the offers that this may undo.
 *
 * A partition counts each handle's requests. If that count is ever below one that the handle has
 * had in a reply, the requests in between are lost. The handle remembers its recent offers, and the
 * tasks that it has taken, with the count of the request that made them. So it knows exactly which
 * to make again. */
#ifndef SEEN_QUEUE_REDIS_RECENT_H
#define SEEN_QUEUE_REDIS_RECENT_H

#include "queue/redis/state.h"

/* What the handle knew of a partition when it sent a request. */
typedef struct sn_expectation {
    sn_tally tally; /* the reply may have no fewer requests */
    uint32_t rollbacks;
} sn_expectation;

/* The entries of one request, as offers. Their bodies are in the same allocation. */
typedef struct sn_remembered {
    STAILQ_ENTRY(sn_remembered) link;
    uint32_t partition;
    sn_tally tally; /* just after the request */
    uint64_t made_at;
    size_t bytes;
    size_t count;
    sn_change changes[];
} sn_remembered;

sn_expectation sn_recent_expect(sn_redis_backend *backend, uint32_t partition);

/* Takes in the tally of a reply to a write. Returns false if that shows a rollback, in which case
 * the script has done nothing. What the rollback has undone is then in `backend->undone`. */
bool sn_recent_acknowledge(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                           sn_tally tally);

/* Takes in the time when a repair last found the partition's entries lost. If that is news, all
 * that the handle remembers of the partition is then in `backend->undone`. */
void sn_recent_note_loss(sn_redis_backend *backend, uint32_t partition, uint64_t lost_at);

/* Notes that the replicas have a request too. */
void sn_recent_confirm(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                       sn_tally tally);

/* Remembers copies of the changes, which a request with this tally has stored or taken. */
void sn_recent_remember(sn_redis_backend *backend, uint32_t partition, sn_expectation expected,
                        sn_tally tally, const sn_change *changes, size_t count);

/* Forgets what is too old, or more than the handle's share of memory. */
void sn_recent_trim(sn_redis_backend *backend);

/* Takes the first of what was undone out of its list, or returns NULL. */
sn_remembered *sn_recent_next_undone(sn_redis_backend *backend);
/* Frees it if it has been offered again, and otherwise puts it at the end of that list. */
void sn_recent_settle(sn_redis_backend *backend, sn_remembered *undone, bool is_repeated);

void sn_recent_free(sn_redis_backend *backend);

#endif
