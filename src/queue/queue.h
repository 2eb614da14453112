/* The retry queue in front of a filter. The queue holds only unfinished work, and the filter
 * remembers the items that are done.
 *
 *   - An *entry* is what the queue keeps for one item. Each offer of the item is a *sighting*.
 *   - A *task* is an entry that a worker has taken, for one attempt. The task's *token* is stored
 *     in the entry, and shows that the worker still holds it.
 *   - The *policy* is stored with the queue. A call's seen_terms may override it.
 *   - An item is *unrecorded* if it is done but the filter had no room to add it. It stays in the
 *     queue until a later take can add it.
 *
 * An offer checks the filter and then makes an entry. Finishing a task adds to the filter and then
 * removes the entry. The two can race and leave an entry for a seen item, so a take checks the
 * filter again.
 *
 *   queue.c    offering, and ending tasks
 *   take.c     taking tasks
 *   workers.c  which tasks each worker in this process holds, so that a suspect can run alone
 *   claims.c   keeping claims off running tasks
 *   choose.c   listing, retrying and removing the entries that a user chooses
 *   whole.c    describing, examining, copying and deleting a queue
 *   backend.h  the table that redis/ and sqlite/ fill in
 *   migration/ reading and migrating a queue of release 1.1
 *   entry.c    an entry's bytes and rules
 *   rows.c     a list of entries that have been read */
#ifndef SEEN_QUEUE_QUEUE_H
#define SEEN_QUEUE_QUEUE_H

#include "queue/workers.h"
#include "set/set.h"

typedef struct sn_queue {
    sn_set *set;
    sn_backend *backend;    /* NULL for a filter that can have no queue */
    seen_type type;         /* of the filter's items */
    _Atomic uint64_t token; /* for the next take; it starts at random */
    atomic_bool has_taken;
    /* Until then, by the steady clock, the handle may hold a lease on an item whose task runs. */
    _Atomic uint64_t unvetted_until;
} sn_queue;

/* `set` answers for the filter with its fallbacks. `stored` is NULL for a foreign filter, which
 * gets no backend. This does no I/O. `queue` starts zeroed, and is to be freed even on failure. */
seen_status sn_queue_init(sn_queue *queue, sn_set *set, sn_stored *stored);
/* Call this before the set is closed, except in the child of a fork. It looks for a rollback a last
 * time. */
void sn_queue_finish(sn_queue *queue);
/* Call this after the set is closed. */
void sn_queue_free(sn_queue *queue);

/* Makes the right kind of backend for the filter. */
seen_status sn_backend_new(const sn_stored *stored, sn_backend **backend);

/* ---- The work of the public calls ----
 *
 * Each takes at most SN_QUEUE_BATCH items or tasks, whose answers start as SEEN_SKIPPED. */

seen_status sn_queue_offer(sn_queue *queue, const seen_item *items, const seen_item *payloads,
                           size_t count, const seen_terms *terms, seen_answer *answers);
/* `action` is SN_EXTEND, SN_FAIL, SN_PUT_BACK or SN_DONE. */
seen_status sn_queue_change_tasks(sn_queue *queue, sn_action action, const seen_task *tasks,
                                  size_t count, const seen_terms *terms, seen_answer *answers);

/* ---- For the other files of this folder ---- */

/* Checks the items in the filter, or adds them to it. */
seen_status sn_queue_ask_filter(sn_queue *queue, seen_verb verb, const seen_item *items,
                                size_t count, seen_answer *answers);
/* Starts the change for an item, by hashing it. Returns false, and answers SEEN_INVALID, if the
 * item is not of the filter's type. */
bool sn_queue_name_item(const sn_queue *queue, const seen_item *item, seen_answer *answer,
                        sn_change *change);
/* Has the backend apply the changes, if there are any. */
seen_status sn_queue_apply(sn_queue *queue, sn_action action, const seen_terms *terms,
                           const sn_change *changes, size_t count);
/* Adds the items to the filter, and removes the entries of those that it then has. `tasks` are the
 * tasks that have just finished them, or NULL for unrecorded items. */
seen_status sn_queue_record(sn_queue *queue, const seen_item *items, const seen_task *tasks,
                            size_t count, seen_answer *answers);
sn_taker sn_queue_taker(const sn_queue *queue, const seen_terms *terms);
/* How long a lease lasts under these terms. */
uint64_t sn_queue_lease_ms(const sn_queue *queue, const seen_terms *terms);

#endif
