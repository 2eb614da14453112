/* What a queue in SQLite stores besides its entries: its policy, its clock and its counts. Each
 * transaction reads this record, and writes it back if it has changed anything. */
#ifndef SEEN_QUEUE_SQLITE_STATE_H
#define SEEN_QUEUE_SQLITE_STATE_H

#include "queue/sqlite/table.h"

/* The record is these numbers, in this order. Times are in microseconds. */
typedef struct sn_queue_state {
    uint64_t order;
    uint64_t attempts;
    uint64_t backoff_ms;
    uint64_t lease_ms;
    uint64_t max_waiting;
    uint64_t ranked_by; /* the order that all waiting entries are ranked by, or else 0 */

    /* The queue's time is Unix time plus an offset, which takes up the jumps of the clock. */
    uint64_t offset; /* it may be negative */
    uint64_t now;    /* as of the last transaction, and then of this one */
    uint64_t boot;   /* names the boot of the machine in which that ran */
    uint64_t steady; /* the machine's steady time then */
    uint64_t stamp;  /* the time of the latest new entry */

    uint64_t asked_at;    /* when a worker last asked for a task */
    uint64_t drain_until; /* until when a worker is busy with the suspects */

    uint64_t was_undone; /* 1 from a power cut that undid writes, until the next repair */

    uint64_t offered;
    uint64_t refused;
    uint64_t dropped;
    uint64_t done;
    uint64_t failed;
    uint64_t given_up;
    uint64_t entries[SN_ENTRY_STATES];
} sn_queue_state;

/* A transaction on a queue. */
typedef struct sn_transaction {
    sn_database *database;
    sn_queue_state state;
    sn_rows rows;   /* for the work's own use; it starts empty */
    bool is_silent; /* the work sets this if it has changed nothing that needs to be written */
} sn_transaction;

typedef seen_status (*sn_work_fn)(sn_transaction *self, void *context);

/* Runs `work` in a transaction. If there is no queue and `access` is not SN_MAKING, this succeeds
 * without running it. If `replaces_state` is set, a record that is lost or damaged is started
 * afresh and is no error. */
seen_status sn_transact(sn_database *database, sn_access access, bool replaces_state,
                        sn_work_fn work, void *context);

seen_terms sn_state_policy(const sn_queue_state *state);
void sn_state_set_policy(sn_queue_state *state, const seen_terms *policy);

/* The present time, made to differ from each earlier stamp, so that entries keep their order. */
uint64_t sn_state_stamp(sn_queue_state *state);

/* Stores an entry in the place of `old`, which is NULL if it had no row, and counts it. */
seen_status sn_save_entry(sn_transaction *self, const sn_row *old, sn_hash hash,
                          const sn_entry *entry);
seen_status sn_delete_entry(sn_transaction *self, const sn_row *old);

/* Empties `self->rows`, and reads the entry with this name into it. `*row` is NULL if there is
 * none.
 */
seen_status sn_fetch_entry(sn_transaction *self, sn_hash hash, const sn_row **row);
/* Fails if any of `self->rows` is damaged. */
seen_status sn_expect_sound_rows(const sn_transaction *self);

#endif
