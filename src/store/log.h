/* What a store keeps for a mirrored filter. The store does not know what the bytes mean; that is
 * explained in set/mirror/mirror.h. There are three things:
 *
 *   - The *log* is a list of entries with consecutive numbers. Workers append to its end, and trim
 *     its start.
 *   - The *manifest* is a short list of states. Each has the number of the log's entry that it
 *     describes.
 *   - The *checkpoint* is SN_SECTORS sectors. A sector is a string of bytes, which is replaced by
 *     writing a newer version of it.
 *
 * Any threads may use these operations at once, since they keep nothing between calls. */
#ifndef SEEN_STORE_LOG_H
#define SEEN_STORE_LOG_H

#include "client/epoch.h"
#include "store/store.h"

enum {
    SN_SECTORS = 256
};

/* ---- Pages of entries ---- */

typedef struct sn_log_entry {
    uint64_t number; /* from 1 */
    size_t offset;   /* of its bytes, in the page's `bytes` */
    size_t size;
} sn_log_entry;

/* Entries that were read from the log or the manifest, in order. A page is empty when zeroed. Each
 * read empties it first, and uses its memory again. */
typedef struct sn_log_page {
    sn_log_entry *entries;
    size_t count;
    size_t room; /* for entries */
    uint8_t *bytes;
    size_t size;
    size_t capacity; /* for bytes */
} sn_log_page;

/* Copies one entry to the page's end. */
seen_status sn_log_page_push(sn_log_page *page, uint64_t number, const void *bytes, size_t size);
void sn_log_page_free(sn_log_page *page);

static inline void sn_log_page_empty(sn_log_page *page) {
    page->count = 0;
    page->size = 0;
}

/* ---- The log ---- */

/* Stands for the server that answered a round trip. An operation that is given one can tell whether
 * it is about to reach the same process, which cannot have been rolled back since. Zero stands for
 * no server. A file is always the same server. */
typedef sn_connection_use sn_log_server;

typedef enum sn_append_outcome {
    SN_NOT_APPENDED,
    SN_APPEND_IN_DOUBT, /* the record may be in the log, or may yet arrive */
    SN_APPENDED
} sn_append_outcome;

/* One round trip, which appends a record, reads the log, and reads the marks, in that order. */
typedef struct sn_log_round_trip {
    /* The caller sets these. */
    /* The bytes to append, or NULL. They are sent at most once, and only to `server`. If the log is
     * missing, the round trip fails with SEEN_ERR_LOST, and creates nothing. */
    const uint8_t *record;
    size_t record_size;
    sn_log_server server;
    uint64_t from;     /* entries with lower numbers are not read */
    uint32_t most;     /* the most entries to read, which may be 0; a missing log has none */
    sn_log_page *page; /* receives them */
    bool confirm;   /* wait until what is read has reached the replicas that the place waits for */
    bool optional;  /* give up soon, as sn_client_try does */
    bool has_marks; /* asks for the marks; the store also sets this if it reads them unasked */

    /* The store sets these. `outcome` is valid after a failure too. */
    sn_append_outcome outcome;
    uint64_t number;           /* of the record's entry, after SN_APPENDED */
    sn_log_server answered_by; /* the server that the page is from */
    bool server_changed;       /* that may be another process than `server` */
    sn_marks marks;
} sn_log_round_trip;

/* What a new log starts with: its first entry, and the state as of that entry. */
typedef struct sn_log_start {
    uint64_t number;
    seen_item record;
    seen_item state;
} sn_log_start;

/* ---- The checkpoint ---- */

/* Versions are ordered by `term` and then by `entry`. All zeros stands for no version. */
typedef struct sn_version {
    uint32_t term;
    uint64_t entry;
} sn_version;

#define SN_NEWEST_VERSION ((sn_version){UINT32_MAX, UINT64_MAX})

static inline bool sn_version_is_before(sn_version a, sn_version b) {
    return a.term != b.term ? a.term < b.term : a.entry < b.entry;
}

/* One version of one sector. */
typedef struct sn_sector { // NOLINT(clang-analyzer-optin.performance.Padding): few exist at once
    uint32_t index;        /* below SN_SECTORS */
    sn_version version;
    uint64_t size;     /* in bytes, and never 0 */
    uint64_t checksum; /* the store only keeps this */
    uint8_t *bytes;    /* the caller's, with room for `size` bytes */
    bool done;         /* the outcome of the last operation on it */
} sn_sector;

/* ---- The table that each kind of store implements ---- */

typedef struct sn_log_ops {
    /* Makes the log and the manifest. One that exists stays as it is, so this is safe to repeat,
     * and for several workers to do at once. With `replace`, both are deleted first. */
    seen_status (*begin)(sn_store *store, const sn_log_start *start, bool replace);
    seen_status (*round_trip)(sn_store *store, sn_log_round_trip *round_trip);

    /* Reads the manifest's first `most` states, or with `newest` only its last state. A missing
     * manifest has none. */
    seen_status (*read_states)(sn_store *store, bool newest, uint32_t most, sn_log_page *page);
    /* These two writes follow from the log as `server` has it, and would damage any other. So they
     * do nothing, and still succeed, if the server may have changed. */
    /* Appends a state to the manifest, unless that has a state with this number or a higher one. */
    seen_status (*add_state)(sn_store *store, sn_log_server server, uint64_t number,
                             seen_item state);
    /* Deletes what has a number below `number`: first from the manifest, and then from the log. */
    seen_status (*trim)(sn_store *store, sn_log_server server, uint64_t number);

    /* Each of the rest works on `count` different sectors at once, with few round trips. */

    /* Finds the newest version of each sector that is at most its `version`, and whose write ran to
     * its end. It sets `done` if there is one, and then `version`, `size` and `checksum` too.
     * `optional` is as in a round trip. */
    seen_status (*find_sectors)(sn_store *store, sn_sector *sectors, size_t count, bool optional);
    /* Fills the `bytes` of versions that were found. `done` is false if some of them are gone. */
    seen_status (*read_sectors)(sn_store *store, sn_sector *sectors, size_t count);
    /* Writes a version of each sector. `done` is false, and that is no failure, if the store may
     * not have this whole version as given: it refuses one that is not newer than every version
     * that the sector has, even in part. Older versions may stay until they are deleted. */
    seen_status (*write_sectors)(sn_store *store, sn_sector *sectors, size_t count);
    /* Deletes the versions of each sector that are before its `version`, which has been written. If
     * a rollback has taken that version since, the older versions stay. A few KiB of them may stay
     * in any case. */
    seen_status (*delete_older)(sn_store *store, const sn_sector *sectors, size_t count);
} sn_log_ops;

#endif
