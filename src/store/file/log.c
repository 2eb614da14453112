/* The operations on a mirrored filter's log and manifest, which store/log.h describes. Each is a
 * list, as in list.h. This file decides when to lock and when to sync, so that whatever a power cut
 * leaves on the disk is a filter that lacks at most the latest entries of its log. */
#include "store/file/list.h"
#include "util/error.h"

/* ---- Syncing ---- */

/* Takes the lock, and views both lists. On failure the lock is not held. */
static seen_status lock_lists(sn_file_store *file, bool write, sn_file_list lists[SN_LISTS]) {
    SN_TRY(sn_file_lock(file, write));
    seen_status status = sn_file_list_view(file, SN_LOG, &lists[SN_LOG]);
    if (status == SEEN_OK) {
        status = sn_file_list_view(file, SN_MANIFEST, &lists[SN_MANIFEST]);
    }
    return status == SEEN_OK ? SEEN_OK : sn_file_unlock(file, status);
}

/* Syncs the file with no lock held, and then does as lock_lists for a writer. */
static seen_status sync_and_lock(sn_file_store *file, sn_file_list lists[SN_LISTS]) {
    sn_file_list before[SN_LISTS];
    SN_TRY(lock_lists(file, false, before));
    uint64_t needed[SN_LISTS] = {sn_file_list_first_needed(&before[SN_LOG]),
                                 sn_file_list_first_needed(&before[SN_MANIFEST])};
    (void)sn_file_unlock(file, SEEN_OK);
    SN_TRY(sn_file_sync(file));
    SN_TRY(lock_lists(file, true, lists));
    for (sn_file_list_kind which = 0; which < SN_LISTS; which++) {
        if (needed[which] != 0 && lists[which].table == before[which].table) {
            sn_file_list_note_sync(&lists[which], before[which].end, needed[which]);
        }
    }
    return SEEN_OK;
}

seen_status sn_file_sync_log(sn_file_store *file) {
    sn_file_list lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    return sn_file_unlock(file, SEEN_OK);
}

seen_status sn_file_recover(sn_file_store *file) {
    SN_TRY(sn_file_lock(file, false));
    bool is_torn = sn_file_list_check_tail(file, SN_LOG, false) ||
                   sn_file_list_check_tail(file, SN_MANIFEST, false);
    bool needs_repair = is_torn || sn_file_leases_are_stale(file);
    file->has_torn_tail = is_torn && !file->mapping.writable;
    (void)sn_file_unlock(file, SEEN_OK);
    if (!needs_repair || !file->mapping.writable) {
        return SEEN_OK;
    }
    SN_TRY(sn_file_lock(file, true));
    if (sn_file_leases_are_stale(file)) {
        sn_file_commit(file->mapping.bytes + SN_FILE_LEASES_AT, 0);
    }
    (void)sn_file_list_check_tail(file, SN_LOG, true);
    (void)sn_file_list_check_tail(file, SN_MANIFEST, true);
    return sn_file_unlock(file, sn_file_sync(file));
}

/* ---- The operations ---- */

/* This is so rare that it may keep the lock while it syncs. */
static seen_status begin_locked(sn_file_store *file, const sn_log_start *start, bool replace) {
    bool exists = sn_get(file->mapping.bytes + SN_FILE_CHUNKS_AT, 8) != 0;
    if (exists && !replace) {
        return SEEN_OK;
    }
    uint64_t table;
    SN_TRY(sn_file_lists_create(file, start, &table));
    SN_TRY(sn_file_sync(file));
    sn_file_commit_table(file, SN_FILE_CHUNKS_AT, table);
    SN_TRY(sn_file_sync(file));
    if (exists) {
        sn_file_free(file, 0, file->mapping.size);
    }
    return SEEN_OK;
}

seen_status sn_file_begin_log(sn_store *store, const sn_log_start *start, bool replace) {
    sn_file_store *file = sn_file_of(store);
    SN_TRY(sn_file_lock(file, true));
    return sn_file_unlock(file, begin_locked(file, start, replace));
}

static seen_status round_trip_locked(sn_file_store *file, sn_log_round_trip *trip) {
    sn_file_list log = {0};
    SN_TRY(sn_file_marks(file, &trip->marks));
    trip->has_marks = true;
    if (trip->record != NULL || trip->most > 0) {
        SN_TRY(sn_file_list_view(file, SN_LOG, &log));
    }
    if (trip->record != NULL) {
        if (log.table == 0) {
            return sn_fail(SEEN_ERR_LOST, "%s has lost its log", file->mapping.name);
        }
        SN_TRY(sn_file_list_append(&log, log.end, (seen_item){trip->record, trip->record_size}));
        trip->outcome = SN_APPENDED;
        trip->number = log.end - 1;
    }
    return sn_file_list_read(&log, trip->from, trip->most, trip->page);
}

seen_status sn_file_round_trip(sn_store *store, sn_log_round_trip *trip) {
    sn_file_store *file = sn_file_of(store);
    trip->outcome = SN_NOT_APPENDED;
    trip->server_changed = trip->server.used_in == 0;
    trip->answered_by = (sn_log_server){.opened_in = 1, .used_in = 1};
    if (trip->page != NULL) {
        sn_log_page_empty(trip->page);
    }
    SN_TRY(sn_file_lock(file, trip->record != NULL));
    return sn_file_unlock(file, round_trip_locked(file, trip));
}

seen_status sn_file_read_states(sn_store *store, bool newest, uint32_t most, sn_log_page *page) {
    sn_file_store *file = sn_file_of(store);
    sn_file_list manifest;
    sn_log_page_empty(page);
    SN_TRY(sn_file_lock(file, false));
    seen_status status = sn_file_list_view(file, SN_MANIFEST, &manifest);
    if (status == SEEN_OK) {
        uint64_t end = file->has_torn_tail ? sn_file_list_sound_end(&manifest) : manifest.end;
        status = sn_file_list_read(&manifest, newest ? end - 1 : 0, newest ? 1 : most, page);
    }
    return sn_file_unlock(file, status);
}

/* The sync comes first, so a state is never on the disk without the entries and the sectors that it
 * describes. */
seen_status sn_file_add_state(sn_store *store, sn_log_server server, uint64_t number,
                              seen_item state) {
    (void)server;
    sn_file_store *file = sn_file_of(store);
    sn_file_list lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    sn_file_list *manifest = &lists[SN_MANIFEST];
    uint64_t newest = UINT64_MAX; /* a missing manifest takes no state */
    seen_status status = manifest->table == 0
                             ? SEEN_OK
                             : sn_file_list_state_number(manifest, manifest->end - 1, &newest);
    if (status == SEEN_OK && number > newest) {
        status = sn_file_list_append(manifest, number, state);
    }
    return sn_file_unlock(file, status);
}

/* The first sync puts on the disk the state that takes the place of the trimmed entries. The second
 * puts the trimming there, before any chunk is freed. */
seen_status sn_file_trim(sn_store *store, sn_log_server server, uint64_t number) {
    (void)server;
    sn_file_store *file = sn_file_of(store);
    sn_file_list lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    sn_file_list *manifest = &lists[SN_MANIFEST];
    seen_status status = SEEN_OK;
    uint64_t kept = manifest->start;
    for (uint64_t state = 0; kept < manifest->end; kept++) {
        status = sn_file_list_state_number(manifest, kept, &state);
        if (status != SEEN_OK || state >= number) {
            break;
        }
    }
    bool frees_chunks = false;
    if (status == SEEN_OK && manifest->table != 0) {
        frees_chunks = sn_file_list_raise_start(manifest, kept);
        frees_chunks |= sn_file_list_raise_start(&lists[SN_LOG], number);
    }
    SN_TRY(sn_file_unlock(file, status));
    return frees_chunks ? sn_file_sync_log(file) : SEEN_OK;
}
