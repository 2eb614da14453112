/* Keeps a file's leases in a hash table with linear probing, which has an extent of its own.
 *
 * A record is never removed, since that would break the chains of probes. Ending a lease only
 * changes its expiry. When the table is too full or nearly empty, the leases that have not expired
 * are copied to a new table, and one word of the directory then switches to that table. */
#include "store/file/state.h"
#include "util/error.h"
#include "util/system.h"

/* The words of the table's head. They only decide when to rebuild the table, so it does no harm if
 * a killed writer leaves them wrong. */
enum {
    USED_AT = 0,   /* how many records are in use */
    LIVE_AT = 8,   /* how many of those have not been ended, though they may have expired */
    LATEST_AT = 16 /* the latest expiry */
};

/* The words of a record. The first two are the item's hash. */
enum {
    PLACE_AT = 0,
    BITS_AT = 8,
    OWNER_AT = 16, /* 0 during the cooldown after a release */
    HOLDER_AT = 24,
    EXPIRY_AT = 32 /* Unix time in milliseconds, or UNUSED, or ENDED */
};

enum {
    UNUSED = 0,
    ENDED = 1,
    MIN_ORDER = 8 /* the smallest table has 2^8 records */
};

typedef struct lease_table {
    uint8_t *head;
    uint64_t capacity; /* records: a power of two, or 0 if the file has no table */
} lease_table;

/* ---- Records ---- */

static lease_table table_at(const sn_file_store *file, sn_extent extent) {
    return (lease_table){file->mapping.bytes + extent.offset,
                         extent.size == 0 ? 0 : (extent.size - SN_LEASE_HEAD_SIZE) / SN_LEASE_SIZE};
}

static uint8_t *record_at(lease_table table, uint64_t index) {
    return table.head + SN_LEASE_HEAD_SIZE + index * SN_LEASE_SIZE;
}

static uint64_t expiry_of(const uint8_t *record) {
    return sn_get(record + EXPIRY_AT, 8);
}

/* Returns the hash's record, or else the unused record where it would go. Returns NULL if there is
 * neither, as when there is no table or the table is damaged. */
static uint8_t *find_record(lease_table table, sn_hash hash) {
    for (uint64_t step = 0; step < table.capacity; step++) {
        uint8_t *record = record_at(table, (hash.bits + step) & (table.capacity - 1));
        if (expiry_of(record) == UNUSED || (sn_get(record + PLACE_AT, 8) == hash.place &&
                                            sn_get(record + BITS_AT, 8) == hash.bits)) {
            return record;
        }
    }
    return NULL;
}

/* Adds to one of the head's counts, which stops at 0. */
static void add_to_head(lease_table table, size_t field, int64_t change) {
    int64_t value = (int64_t)(sn_get(table.head + field, 8) + (uint64_t)change);
    sn_put(table.head + field, 8, value < 0 ? 0 : (uint64_t)value);
}

/* The expiry is written last, so that an unused record stays unused until it is complete. */
static void write_record(lease_table table, uint8_t *record, sn_hash hash, uint64_t owner,
                         uint64_t holder, uint64_t expiry) {
    bool was_live = expiry_of(record) > ENDED;
    bool is_live = expiry > ENDED;
    if (expiry_of(record) == UNUSED) {
        add_to_head(table, USED_AT, 1);
    }
    if (is_live != was_live) {
        add_to_head(table, LIVE_AT, is_live ? 1 : -1);
    }
    sn_put(table.head + LATEST_AT, 8, sn_max(sn_get(table.head + LATEST_AT, 8), expiry));
    sn_file_commit(record + PLACE_AT, hash.place);
    sn_file_commit(record + BITS_AT, hash.bits);
    sn_file_commit(record + OWNER_AT, owner);
    sn_file_commit(record + HOLDER_AT, holder);
    sn_file_commit(record + EXPIRY_AT, expiry);
}

/* ---- Rebuilding the table ---- */

/* Commits a new table, or no table if `directory_word` is 0, and frees the old table. */
static void switch_table(sn_file_store *file, uint64_t directory_word) {
    sn_extent old = sn_file_lease_extent(file);
    sn_file_commit(file->mapping.bytes + SN_FILE_LEASES_AT, directory_word);
    if (old.size != 0) {
        sn_file_free(file, old.offset, old.size);
    }
}

/* Moves the unexpired leases to a new table. That table is at most a third full once `incoming`
 * more leases have been added. */
static seen_status rebuild(sn_file_store *file, size_t incoming, uint64_t now) {
    sn_extent old_extent = sn_file_lease_extent(file);
    lease_table old = table_at(file, old_extent);
    uint64_t needed = incoming;
    for (uint64_t i = 0; i < old.capacity; i++) {
        needed += expiry_of(record_at(old, i)) > now;
    }
    /* Keep no empty table: it could lie after the old table, and stop the file from shrinking. */
    if (needed == 0) {
        switch_table(file, 0);
        return SEEN_OK;
    }
    uint64_t order = MIN_ORDER;
    while (order < SN_MAX_LEASE_ORDER && (uint64_t)1 << order < 3 * needed) {
        order++;
    }
    sn_extent extent = {.size = sn_lease_table_size(order)};
    SN_TRY(sn_file_allocate(file, extent.size, &extent.offset));
    old = table_at(file, old_extent); /* the mapping may have moved */
    lease_table fresh = table_at(file, extent);
    for (uint64_t i = 0; i < old.capacity; i++) {
        const uint8_t *record = record_at(old, i);
        sn_hash hash = {sn_get(record + PLACE_AT, 8), sn_get(record + BITS_AT, 8)};
        uint8_t *copy = expiry_of(record) > now ? find_record(fresh, hash) : NULL;
        if (copy != NULL) {
            write_record(fresh, copy, hash, sn_get(record + OWNER_AT, 8),
                         sn_get(record + HOLDER_AT, 8), expiry_of(record));
        }
    }
    switch_table(file, extent.offset + order);
    return SEEN_OK;
}

/* Whether `incoming` more leases could make the table over three quarters full. */
static bool needs_to_grow(lease_table table, size_t incoming) {
    return table.capacity == 0 ||
           sn_get(table.head + USED_AT, 8) + incoming > table.capacity / 4 * 3;
}

/* Whether the table can be smaller, and nearly all its leases have ended or expired. */
static bool is_worth_shrinking(lease_table table, uint64_t now) {
    return table.capacity > 1 << MIN_ORDER &&
           (sn_get(table.head + LIVE_AT, 8) < table.capacity / 32 ||
            sn_get(table.head + LATEST_AT, 8) <= now);
}

/* ---- Requests ---- */

/* Applies the request to one item's record, and returns the item's answer. A claim takes a lease
 * that is free or is this owner's. A release ends this owner's lease, or turns it into a cooldown.
 * An add ends any lease. */
static seen_answer apply_request(lease_table table, uint8_t *record, sn_hash hash,
                                 const sn_lease_request *request, uint64_t now) {
    bool live = expiry_of(record) > now;
    bool owned = live && sn_get(record + OWNER_AT, 8) == request->owner;
    uint64_t expiry = request->duration_ms != 0 ? now + request->duration_ms : ENDED;
    if (request->verb == SEEN_VERB_CLAIM && (owned || !live)) {
        bool held = owned && sn_get(record + HOLDER_AT, 8) == request->holder;
        write_record(table, record, hash, request->owner, request->holder, expiry);
        return held ? SEEN_YOURS : SEEN_NEW;
    }
    if (owned || (live && request->verb == SEEN_VERB_ADD)) {
        write_record(table, record, hash, 0, 0, expiry);
        return SEEN_YOURS;
    }
    return SEEN_BUSY;
}

static seen_status lease_locked(sn_file_store *file, const sn_lease_request *request) {
    uint64_t now = sn_unix_ms();
    sn_extent extent = sn_file_lease_extent(file);
    if (!sn_file_contains(file, extent)) {
        return sn_store_damaged(&file->store, "it is truncated");
    }
    lease_table table = table_at(file, extent);
    if (request->verb == SEEN_VERB_CLAIM && needs_to_grow(table, request->count)) {
        SN_TRY(rebuild(file, request->count, now));
        table = table_at(file, sn_file_lease_extent(file));
    }
    for (size_t i = 0; i < request->count; i++) {
        uint8_t *record = find_record(table, request->hashes[i]);
        if (record == NULL && request->verb == SEEN_VERB_CLAIM) {
            return sn_store_damaged(&file->store, "its lease table is overfull");
        }
        seen_answer answer = record != NULL
                                 ? apply_request(table, record, request->hashes[i], request, now)
                                 : SEEN_BUSY;
        if (request->verb != SEEN_VERB_ADD) {
            request->answers[i] = answer;
        }
    }
    if (is_worth_shrinking(table, now)) {
        (void)rebuild(file, 0, now); /* failing to shrink loses nothing */
    }
    return SEEN_OK;
}

seen_status sn_file_lease(sn_store *store, const sn_lease_request *request) {
    sn_file_store *file = sn_file_of(store);
    /* If the file had no lease table when the marks were last read, an add has no leases to end. */
    if (request->verb == SEEN_VERB_ADD && atomic_load(&store->lease_bytes) == 0) {
        return SEEN_OK;
    }
    SN_TRY(sn_file_lock(file, true));
    return sn_file_unlock(file, lease_locked(file, request));
}
