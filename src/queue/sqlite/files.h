/* The files of a queue's database. The database of the filter FILE is FILE.queue-ID, where ID is
 * the filter's id. Beside it, SQLite needs a write-ahead log, -wal, and an index of that, -shm.
 *
 * SQLite would create those two with the group of whoever comes first, which shuts other users out.
 * So all three are made here, with the permissions of the filter's file, and they stay when the
 * database is closed. */
#ifndef SEEN_QUEUE_SQLITE_FILES_H
#define SEEN_QUEUE_SQLITE_FILES_H

#include "place/place.h"

/* Which of the queues beside a file to delete. Each queue is named by its filter's id. */
typedef enum sn_sweep {
    SN_SWEEP_OWN,    /* the queue with the given id */
    SN_SWEEP_OTHERS, /* every queue with another id */
    SN_SWEEP_ALL
} sn_sweep;

typedef enum sn_file_role {
    SN_MAIN_FILE,
    SN_WAL_FILE,
    SN_SHM_FILE,
    SN_DRAFT_FILE,   /* any of the three, while it is being made */
    SN_DAMAGED_FILE, /* a main file that a repair has set aside */
    SN_FILE_ROLES
} sn_file_role;

/* The paths are absolute if the filter's folder exists, so they stay right if the program changes
 * its working folder. */
typedef struct sn_database_files {
    char *filter;
    char *paths[SN_FILE_ROLES];
} sn_database_files;

/* Works out the paths. `files` starts zeroed, and must be freed even on failure. */
seen_status sn_files_locate(sn_database_files *files, const sn_location *location, uint64_t id);
void sn_files_free(sn_database_files *files);

/* Returns true only if the file is known not to exist. An empty main file counts as missing. */
bool sn_file_is_missing(const sn_database_files *files, sn_file_role role);

/* Returns 0 for a file that is missing. */
uint64_t sn_file_size(const sn_database_files *files, sn_file_role role);

/* Creates whichever of the three files are missing. `fill` writes a new database to the empty file
 * at `path`. A file appears only once it is whole and has its permissions. The caller must hold the
 * writers' turn. */
seen_status sn_files_make(const sn_database_files *files,
                          seen_status (*fill)(void *context, const char *path), void *context);

/* Gives the three files the present permissions of the filter's file, as far as this user may. */
void sn_files_follow_filter(const sn_database_files *files);

/* Renames the main file to SN_DAMAGED_FILE, so that a new database can be made. */
seen_status sn_files_set_aside(const sn_database_files *files);

/* Deletes the databases that `which` and `id` choose, beside the file at `location`. */
void sn_database_sweep(const sn_location *location, uint64_t id, sn_sweep which);

#endif
