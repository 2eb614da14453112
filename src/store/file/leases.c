#include "store/file/leases.h"

#include "store/file/directory.h"
#include "util/error.h"
#include "util/system.h"

/* Words of the table's head. They only steer rebuilds, so a killed writer may leave them off. */
enum {
    USED_AT = 0,
    LIVE_AT = 8,
    LATEST_AT = 16
};

/* Words of an entry. An expiry of 0 marks an unused one, and is always written last. */
enum {
    PLACE_AT = 0,
    BITS_AT = 8,
    OWNER_AT = 16,
    HOLDER_AT = 24,
    EXPIRY_AT = 32
};

enum {
    ENDED = 1, /* an expiry long past */
    MIN_ORDER = 8
};

typedef struct table {
    uint8_t *head;
    uint64_t entries;
} table;

static table table_at(const sn_file_store *file, sn_extent extent) {
    return (table){file->mapping.bytes + extent.offset,
                   extent.size == 0 ? 0 : (extent.size - SN_LEASE_HEAD_SIZE) / SN_LEASE_SIZE};
}

static uint8_t *entry_at(table t, uint64_t index) {
    return t.head + SN_LEASE_HEAD_SIZE + index * SN_LEASE_SIZE;
}

static uint64_t expiry_of(const uint8_t *entry) {
    return sn_get(entry + EXPIRY_AT, 8);
}

static void adjust(table t, size_t field, int64_t change) {
    int64_t value = (int64_t)(sn_get(t.head + field, 8) + (uint64_t)change);
    sn_put(t.head + field, 8, value < 0 ? 0 : (uint64_t)value);
}

/* The hash's entry, or the unused one where it would go. NULL only if the table is damaged. */
static uint8_t *find(table t, sn_hash hash) {
    for (uint64_t step = 0; step < t.entries; step++) {
        uint8_t *entry = entry_at(t, (hash.bits + step) & (t.entries - 1));
        if (expiry_of(entry) == 0 || (sn_get(entry + PLACE_AT, 8) == hash.place &&
                                      sn_get(entry + BITS_AT, 8) == hash.bits)) {
            return entry;
        }
    }
    return NULL;
}

static void put(table t, uint8_t *entry, sn_hash hash, uint64_t owner, uint64_t holder,
                uint64_t expiry) {
    adjust(t, USED_AT, expiry_of(entry) == 0);
    adjust(t, LIVE_AT, (expiry > ENDED) - (expiry_of(entry) > ENDED));
    sn_put(t.head + LATEST_AT, 8, sn_max(sn_get(t.head + LATEST_AT, 8), expiry));
    sn_file_commit(entry + PLACE_AT, hash.place);
    sn_file_commit(entry + BITS_AT, hash.bits);
    sn_file_commit(entry + OWNER_AT, owner);
    sn_file_commit(entry + HOLDER_AT, holder);
    sn_file_commit(entry + EXPIRY_AT, expiry);
}

static void replace_table(sn_file_store *file, uint64_t word) {
    sn_extent old = sn_file_lease_extent(file);
    sn_file_commit(file->mapping.bytes + SN_FILE_LEASES_AT, word);
    if (old.size != 0) {
        sn_file_free(file, old.offset, old.size);
    }
}

static seen_status rebuild(sn_file_store *file, size_t incoming, uint64_t now) {
    sn_extent old_extent = sn_file_lease_extent(file);
    table old = table_at(file, old_extent);
    uint64_t needed = incoming;
    for (uint64_t i = 0; i < old.entries; i++) {
        needed += expiry_of(entry_at(old, i)) > now;
    }
    /* An empty table after the old one would keep the file from shrinking. */
    if (needed == 0) {
        replace_table(file, 0);
        return SEEN_OK;
    }
    uint64_t order = MIN_ORDER;
    while (order < SN_MAX_LEASE_ORDER && (uint64_t)1 << order < 3 * needed) {
        order++;
    }
    sn_extent extent = {.size = sn_lease_table_size(order)};
    SN_TRY(sn_file_allocate(file, extent.size, &extent.offset));
    old = table_at(file, old_extent);
    table fresh = table_at(file, extent);
    for (uint64_t i = 0; i < old.entries; i++) {
        const uint8_t *entry = entry_at(old, i);
        sn_hash hash = {sn_get(entry + PLACE_AT, 8), sn_get(entry + BITS_AT, 8)};
        uint8_t *place = expiry_of(entry) > now ? find(fresh, hash) : NULL;
        if (place != NULL) {
            put(fresh, place, hash, sn_get(entry + OWNER_AT, 8), sn_get(entry + HOLDER_AT, 8),
                expiry_of(entry));
        }
    }
    replace_table(file, extent.offset + order);
    return SEEN_OK;
}

static seen_answer apply(table t, uint8_t *entry, sn_hash hash, const sn_lease_request *request,
                         uint64_t now) {
    bool live = expiry_of(entry) > now;
    bool owned = live && sn_get(entry + OWNER_AT, 8) == request->owner;
    uint64_t expiry = request->duration_ms != 0 ? now + request->duration_ms : ENDED;
    if (request->verb == SEEN_VERB_CLAIM && (owned || !live)) {
        bool held = owned && sn_get(entry + HOLDER_AT, 8) == request->holder;
        put(t, entry, hash, request->owner, request->holder, expiry);
        return held ? SEEN_YOURS : SEEN_NEW;
    }
    if (request->verb == SEEN_VERB_ADD ? live : owned) {
        put(t, entry, hash, 0, 0, expiry);
        return SEEN_YOURS;
    }
    return SEEN_BUSY;
}

static seen_status lease_locked(sn_file_store *file, const sn_lease_request *request) {
    uint64_t now = sn_unix_ms();
    sn_extent extent = sn_file_lease_extent(file);
    if (extent.offset > file->mapping.size || extent.size > file->mapping.size - extent.offset) {
        return sn_store_damaged(&file->store, "it is truncated");
    }
    table t = table_at(file, extent);
    if (request->verb == SEEN_VERB_CLAIM &&
        (t.entries == 0 || sn_get(t.head + USED_AT, 8) + request->count > t.entries / 4 * 3)) {
        SN_TRY(rebuild(file, request->count, now));
        t = table_at(file, sn_file_lease_extent(file));
    }
    for (size_t i = 0; i < request->count; i++) {
        uint8_t *entry = find(t, request->hashes[i]);
        if (entry == NULL && request->verb == SEEN_VERB_CLAIM) {
            return sn_store_damaged(&file->store, "its lease table is overfull");
        }
        seen_answer answer =
            entry != NULL ? apply(t, entry, request->hashes[i], request, now) : SEEN_BUSY;
        if (request->verb != SEEN_VERB_ADD) {
            request->answers[i] = answer;
        }
    }
    if (t.entries > 1 << MIN_ORDER &&
        (sn_get(t.head + LIVE_AT, 8) < t.entries / 32 || sn_get(t.head + LATEST_AT, 8) <= now)) {
        (void)rebuild(file, 0, now); /* failing to shrink loses nothing */
    }
    return SEEN_OK;
}

seen_status sn_file_lease(sn_store *store, const sn_lease_request *request) {
    sn_file_store *file = sn_file_of(store);
    if (request->verb == SEEN_VERB_ADD && !atomic_load(&file->leased)) {
        return SEEN_OK;
    }
    SN_TRY(sn_file_enter(file, true));
    return sn_file_leave(file, lease_locked(file, request));
}
