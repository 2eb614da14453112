/* Stores a queue's entries in its database, and finds them by name and in order. It knows nothing
 * of the queue's rules. Every function is for use inside a transaction. */
#ifndef SEEN_QUEUE_SQLITE_TABLE_H
#define SEEN_QUEUE_SQLITE_TABLE_H

#include "queue/sqlite/database.h"

/* These two are not for a transaction. They make and free a backend that is an sn_database. */
seen_status sn_sql_backend_new(const sn_backend_ops *ops, const sn_stored *stored,
                               sn_backend **backend);
void sn_sql_backend_free(sn_backend *backend);

/* Appends the entry with this name to `rows`, if there is one. */
seen_status sn_sql_find(sn_database *database, sn_hash hash, sn_rows *rows);

/* Inserts or replaces an entry. `old` is the row that was read for this name, or NULL if there was
 * none. */
seen_status sn_sql_save(sn_database *database, const sn_row *old, sn_hash hash,
                        const sn_entry *entry, int64_t rank);
seen_status sn_sql_delete(sn_database *database, const sn_row *old);

/* The entries of a state are in the order of their ranks, and then of their times. Only a waiting
 * entry has a rank other than 0. */

/* Appends up to `most` of the state's first entries, none of which has a time after `until`. */
seen_status sn_sql_first(sn_database *database, sn_entry_state state, uint64_t until, size_t most,
                         sn_rows *rows);
/* Appends up to `most` of the state's last entries, last first. */
seen_status sn_sql_last(sn_database *database, sn_entry_state state, size_t most, sn_rows *rows);
/* Appends up to `most` entries after the cursor, and moves that on. For SN_EVERY_STATE it gives the
 * entries of all states, in an order that a change of an entry does not affect. */
seen_status sn_sql_page(sn_database *database, sn_entry_state state, sn_cursor *cursor, size_t most,
                        sn_rows *rows);

/* Counts the entries of a state other than SN_WAITING whose times are at most `until`, and gives
 * the earliest of those times. */
seen_status sn_sql_count_due(sn_database *database, sn_entry_state state, uint64_t until,
                             uint64_t *count, uint64_t *earliest);
/* Lowers `*earliest` to the time of the first waiting entry of each of the last `ranks` ranks. */
seen_status sn_sql_oldest_waiting(sn_database *database, size_t ranks, uint64_t *earliest);

/* The queue's one record of its policy, its clock and its totals. Each transaction must read it
 * first, and if it changes anything, write it last. `*size` starts as the room in `bytes`, and
 * becomes the record's size, which is 0 if there is none yet. Unless `accepts_loss` is set, reading
 * fails if the database has lost its latest writes. */
seen_status sn_sql_read_state(sn_database *database, bool accepts_loss, uint8_t *bytes,
                              size_t *size);
seen_status sn_sql_write_state(sn_database *database, const uint8_t *bytes, size_t size);

/* Deletes every entry. */
seen_status sn_sql_empty(sn_database *database);
/* Makes the index of names and the counts of delayed entries anew, from the entries. */
seen_status sn_sql_reindex(sn_database *database);

#endif
