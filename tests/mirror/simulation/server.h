/* What a Redis Cluster would hold of a mirrored filter, and snapshots to roll each master back to.
 * Master 0 has the log, the manifest and the marks. Each command here is atomic, as in Redis. */
#ifndef SIMULATION_SERVER_H
#define SIMULATION_SERVER_H

#include "store/log.h"

enum {
    MASTERS = 3
};

typedef struct master {
    uint64_t restarts;
    uint64_t clock_lag_ms;
} master;

extern master masters[MASTERS];
extern sn_marks stored_marks;

/* Empties the servers. The sectors are spread over the masters from `first` up to `end`. */
void server_reset(unsigned first, unsigned end);
unsigned master_of(uint32_t sector);

void server_save(unsigned number);
/* Goes back to the master's last save. The caller counts the restart. */
void server_roll_back(unsigned number);

/* ---- The log and the manifest ---- */

void server_begin(const sn_log_start *start);
/* Returns the entry's number. `handle` is the writer, for the judge. */
uint64_t server_append(int handle, seen_item record);
void server_read_log(uint64_t from, uint32_t most, sn_log_page *page);
void server_read_states(bool newest, uint32_t most, sn_log_page *page);
void server_add_state(uint64_t number, seen_item state);
void server_trim_manifest(uint64_t number);
void server_trim_log(uint64_t number);
uint64_t server_log_bytes(void);

/* ---- Sectors ---- */

/* These two write a version's pieces and then its trailer, and return false if that is refused. */
bool server_write_pieces(const sn_sector *sector);
bool server_write_trailer(const sn_sector *sector);
/* Looks at the newest version up to the sector's. If that has no trailer, this lowers the sector's
 * version below it and returns false, and the search must go on. */
bool server_find(sn_sector *sector);
bool server_read_pieces(sn_sector *sector);
void server_delete_older(const sn_sector *sector);

/* Copies bytes to memory that lasts until the next reset. */
void *keep_for_run(const void *bytes, size_t size);

#endif
