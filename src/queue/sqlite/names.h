/* The index that leads from an entry's name to the id of its row. It knows only each name's first
 * four bytes, its prefix, so it gives candidates, which the caller checks against their rows. */
#ifndef SEEN_QUEUE_SQLITE_NAMES_H
#define SEEN_QUEUE_SQLITE_NAMES_H

#include "queue/sqlite/database.h"

/* The tables of the index, as a part of the database's schema. */
#define SN_NAMES_SCHEMA                                                                            \
    "CREATE TABLE names (prefix INTEGER, id INTEGER, PRIMARY KEY (prefix, id)) WITHOUT ROWID;"     \
    "CREATE TABLE name_log (number INTEGER PRIMARY KEY, changes BLOB);"                            \
    "CREATE TABLE name_merge (merged INTEGER, last INTEGER, changes INTEGER, slices INTEGER);"     \
    "INSERT INTO name_merge VALUES (0, 0, 0, 0);"

/* The row of the table name_merge. */
typedef struct sn_merge {
    int64_t merged; /* the rows of the log up to this number are merged, and have been deleted */
    /* These three are 0 unless a merge is under way. */
    int64_t last;    /* the last row of the log that it covers */
    int64_t changes; /* how many changes it covers */
    int64_t slices;  /* how many slices of the prefixes it has finished */
} sn_merge;

/* A connection's copy of the log, as a hash table. */
typedef struct sn_name_log {
    struct sn_name_change *changes; /* in the order of the log */
    size_t count;
    size_t capacity;
    size_t written;  /* the changes after so many are the present transaction's */
    uint32_t *heads; /* for each chain, 1 + the index of its newest change, or else 0 */
    unsigned shift;  /* turns a prefix into the number of its chain */
} sn_name_log;

/* A bitmap with a bit set for each prefix that may be in the table `names`. */
typedef struct sn_prefix_map {
    uint8_t *bits;  /* NULL if there is no bitmap */
    unsigned shift; /* turns a prefix into the number of its bit */
    uint64_t room;  /* how many more bits may be set before it is too full to be of use */
    size_t slices;  /* how many slices of the prefixes it covers */
    size_t misses;  /* the searches of `names` that it might have saved, since its last slice */
} sn_prefix_map;

/* What one connection knows of the index. It starts zeroed but for `database`. */
typedef struct sn_names {
    sn_database *database;
    bool is_current; /* the present transaction has read the log to its end */
    sn_merge merge;
    int64_t last_row; /* the number of the last row of the log that was read or written */
    uint64_t entries; /* as of the last sn_names_flush */
    sn_name_log log;
    sn_prefix_map map;
} sn_names;

/* Looks at the row `id`, which may be gone, and sets `*found` if it has the name. */
typedef seen_status (*sn_candidate_fn)(void *context, int64_t id, bool *found);

/* The next five are for use inside a transaction. No id may be added twice. */

/* Calls `check` for each candidate, until that sets `*found`. */
seen_status sn_names_find(sn_names *names, uint32_t prefix, sn_candidate_fn check, void *context);
seen_status sn_names_add(sn_names *names, uint32_t prefix, int64_t id);
seen_status sn_names_remove(sn_names *names, uint32_t prefix, int64_t id);
/* Makes the index anew from the table `entries`, even if it is damaged. `number` must be above that
 * of each row that the log has ever had. */
seen_status sn_names_rebuild(sn_names *names, int64_t number);
/* Must follow a transaction's last change. `entries` is about how many the queue has. */
seen_status sn_names_flush(sn_names *names, uint64_t entries);

/* Must follow each transaction. One that was not committed frees all that `names` holds. */
void sn_names_end(sn_names *names, bool committed);

#endif
