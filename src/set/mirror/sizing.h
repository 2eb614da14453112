/* Says which tables a mirrored filter gets as it fills and as time passes, and how long its log
 * should be. This does no I/O.
 *
 * A table with n fingerprints of w bits has an error rate of n / 2^w. An item is looked up in every
 * live table, so the tables of a generation, and the base, share that generation's error rate. */
#ifndef SEEN_SET_MIRROR_SIZING_H
#define SEEN_SET_MIRROR_SIZING_H

#include "core/format.h"
#include "set/mirror/table/table.h"

enum {
    SN_MAX_TABLES = 128 /* at one time */
};

/* What the log says of a table. */
typedef struct sn_table_info {
    uint64_t id;         /* random */
    uint64_t generation; /* the slice of time whose items it holds; 0 without a window */
    uint64_t width;
    uint64_t items; /* may be a little too high, until their writers correct it */
    uint64_t limit; /* the most items that adds may bring it to, or 0 if it is *closed* to them */
} sn_table_info;

/* Only the last table can be *open*, and take new items. */
typedef struct sn_tables {
    size_t count;
    sn_table_info each[SN_MAX_TABLES];
} sn_tables;

/* These three return NULL if there is no such table. */
const sn_table_info *sn_find_table(const sn_tables *tables, uint64_t id);
/* The newest table with the generation and the width of `like`. */
const sn_table_info *sn_table_like(const sn_tables *tables, const sn_table_info *like);

static inline const sn_table_info *sn_open_table(const sn_tables *tables) {
    const sn_table_info *last = tables->count > 0 ? &tables->each[tables->count - 1] : NULL;
    return last != NULL && last->limit != 0 ? last : NULL;
}

static inline uint64_t sn_room_in(const sn_table_info *table) {
    return table->limit > table->items ? table->limit - table->items : 0;
}

/* ---- Sizes and error rates ---- */

double sn_table_error_rate(const sn_table_info *table);

/* The error rate that the tables of one generation have together. */
double sn_tables_error_rate(const sn_tables *tables, uint64_t generation);

/* The bytes that the tables take in the checkpoint, from the generation `first_live` on. */
uint64_t sn_tables_size(const sn_tables *tables, uint64_t first_live);

/* The error rate that one generation may have. */
double sn_generation_budget(const sn_root *root);

/* The first generation that has not expired at `now`. */
uint64_t sn_first_live(const sn_root *root, uint64_t now);

/* ---- New tables ---- */

/* What a filter has already, when a table of it is to be sized. */
typedef struct sn_usage {
    const sn_tables *tables;
    uint64_t first_live;
    double base_error_rate; /* of the base's layers in the generation of that table */
    uint64_t base_bytes;
} sn_usage;

/* Gives the next open table of a generation, with no id. Its limit is 0 if there is no room. */
sn_table_info sn_next_table(const sn_root *root, sn_usage usage, uint64_t generation);

/* Gives the table's limit, lowered to what the other tables and the base leave of the error rate
 * and of the max size. */
uint64_t sn_fitting_limit(const sn_root *root, sn_usage usage, const sn_table_info *table);

/* The first table of an empty filter. */
sn_table_info sn_first_table(const sn_root *root);

/* The most items that the first table can have, at the greatest width. */
double sn_most_fingerprints(const sn_root *root);

/* For a plan: counts up to `items` more in `tables`, which are those of `usage`, and opens tables
 * for them as workers would. Returns how many of them fit. */
uint64_t sn_fill_tables(const sn_root *root, sn_tables *tables, sn_usage usage, uint64_t generation,
                        uint64_t items);

/* ---- The log ---- */

typedef struct sn_log_policy {
    /* Checkpoints keep the log at about this many bytes. A filter whose log is shorter than this
     * has no checkpoint at all. */
    uint64_t length;
    /* What was logged in the last `recent_ms` is kept too, up to `recent_length` bytes, for workers
     * that are slow or far away. */
    uint64_t recent_length;
    uint64_t recent_ms;
} sn_log_policy;

/* `bytes` is the size of the filter's tables. */
sn_log_policy sn_log_policy_for(uint64_t bytes);

#endif
