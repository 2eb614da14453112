/* A queue that release 1.1 stored, as one call finds it. While it is being migrated it has two
 * halves: the entries that are still in the old format, and those that have been moved. Entries
 * only move one way, so whoever reads the old half first misses none. */
#ifndef SEEN_QUEUE_MIGRATION_OLD_QUEUE_H
#define SEEN_QUEUE_MIGRATION_OLD_QUEUE_H

#include "queue/backend.h"

/* What a migration does with the old entries. */
typedef enum sn_migration_mode {
    SN_KEEP_ALL, /* it fails on any loss or damage */
    SN_SALVAGE,  /* it keeps what is left */
    SN_KEEP_NONE
} sn_migration_mode;

typedef enum sn_migration_stage {
    SN_NO_OLD_QUEUE, /* there is no sign of one */
    SN_UNMIGRATED,   /* in whole or in part */
    SN_MIGRATED
} sn_migration_stage;

typedef struct sn_old_queue sn_old_queue;

typedef struct sn_old_queue_ops {
    /* These three read the old half, as a backend's do. But `find` sets no answers, and it and
     * SN_EVERY_STATE leave out the entries that were given up, which have no index of their names.
     */
    seen_status (*count)(sn_old_queue *old, seen_queue_info *info);
    seen_status (*find)(sn_old_queue *old, const sn_change *changes, size_t count, sn_rows *rows);
    seen_status (*list)(sn_old_queue *old, sn_entry_state state, sn_cursor *cursor, sn_rows *rows);
    /* Follows those, and tells whether `backend` has entries that they may have missed. */
    seen_status (*has_moved)(sn_old_queue *old, bool *has_moved);

    /* Returns once the migration has ended, whichever workers have done its steps. */
    seen_status (*migrate)(sn_old_queue *old);
} sn_old_queue_ops;

/* Each kind's own struct begins with this. */
struct sn_old_queue {
    const sn_old_queue_ops *ops;
    sn_backend *backend; /* its own, which can use the half that has been moved */
    sn_migration_mode mode;
    sn_migration_stage stage;
    seen_terms policy; /* for new partitions: the default, unless a rollback has undone another */

    /* `migrate` sets these, under SN_SALVAGE. */
    bool was_damaged;
    uint64_t lost_entries;
    const char *set_aside; /* the new path of a database that could not be read */
};

/* Fails if any of the rows from `first` on is damaged. */
static inline seen_status sn_expect_no_damage(const sn_backend *backend, const sn_rows *rows,
                                              size_t first) {
    for (size_t i = first; i < rows->count; i++) {
        if (rows->rows[i].is_damaged) {
            return sn_queue_damaged(backend, "an entry does not decode");
        }
    }
    return SEEN_OK;
}

/* These look for the queue, and change nothing. Even after a failure, the caller closes the
 * backend of `*old`, and frees that. */
seen_status sn_old_redis_open(const sn_stored *stored, sn_migration_mode mode, sn_old_queue **old);
seen_status sn_old_sqlite_open(const sn_stored *stored, sn_migration_mode mode, sn_old_queue **old);

#endif
