/* Keeps a mirrored filter's log and manifest in a file. store/log.h says what each operation does.
 *
 * Both are *lists* of entries at consecutive positions. In the log, an entry's position is its
 * number. In the manifest, an entry is a state's number and then its bytes. A list lies in a few
 * extents, its *chunks*. A chunk's entries grow from its start, and their tags from its end, so any
 * entry is found at once:
 *
 *   | entry 7 | entry 8 | entry 9 |      (unused)      | tag 9 | tag 8 | tag 7 |
 *
 * A tag says where its entry ends, and has a checksum. Raising the list's end commits an entry.
 *
 * An append does not wait for the disk, so a power cut may leave any part of the latest entries
 * unwritten. A list therefore records how far it has been synced. A bad entry before that point is
 * damage. A bad entry after it is a *torn tail*, which the next writer to open the file cuts off.
 */
#include <inttypes.h>

#include "store/file/tables.h"
#include "util/error.h"

/* The words of a list's head, which are positions. */
enum {
    START_AT = 0,  /* the entries before this have been trimmed */
    SYNCED_AT = 8, /* the entries before this are on the disk */
    END_AT = 16    /* the position of the next entry */
};

enum {
    TAG_SIZE = 8,
    NUMBER_SIZE = 8, /* of a state's number */
    MIN_CHUNK_SIZE = 16 << 10,
    MAX_CHUNK_SIZE = 1 << 30,
    MIN_CHUNK_ENTRIES = 4,
    /* A new chunk adds an eighth to its list, so SN_MAX_CHUNKS are enough for some 30 GB. */
    GROWTH_DIVISOR = 8
};

typedef struct list_chunk {
    sn_extent extent;
    uint64_t first; /* the position of its first entry */
    uint64_t limit; /* the position of the next chunk's first entry, or UINT64_MAX */
} list_chunk;

/* One list, as it is while the lock is held. It has no pointers into the mapping, which may move.
 */
typedef struct list_view {
    sn_file_store *file;
    sn_list which;
    uint64_t table; /* the chunk table's offset; if that is 0, so are all the positions */
    uint64_t start;
    uint64_t synced;
    uint64_t end;
    list_chunk chunk; /* the chunk that was used last */
} list_view;

/* ---- Heads and chunks ---- */

static uint8_t *head_of(const list_view *list) {
    return list->file->mapping.bytes + list->table + (size_t)list->which * SN_LIST_HEAD_SIZE;
}

static uint8_t *record_of(const list_view *list, size_t index) {
    return sn_chunk_record(list->file->mapping.bytes + list->table, list->which, index);
}

static bool is_used(const uint8_t *record) {
    return sn_get(record + SN_CHUNK_RECORD_SIZE - 8, 8) != 0;
}

static const char *name_of(const list_view *list) {
    return list->which == SN_LOG ? "log" : "manifest";
}

static seen_status fail_as_damaged(const list_view *list, const char *problem) {
    return sn_fail(SEEN_ERR_FORMAT,
                   "%s is damaged: its %s %s; restore a backup, or see `seen doctor`",
                   list->file->mapping.name, name_of(list), problem);
}

static seen_status view_list(sn_file_store *file, sn_list which, list_view *list) {
    uint8_t *table;
    *list = (list_view){.file = file, .which = which};
    SN_TRY(sn_file_table(file, SN_FILE_CHUNKS_AT, &table));
    if (table == NULL) {
        return SEEN_OK;
    }
    list->table = (uint64_t)(table - file->mapping.bytes);
    list->start = sn_get(head_of(list) + START_AT, 8);
    list->synced = sn_get(head_of(list) + SYNCED_AT, 8);
    list->end = sn_get(head_of(list) + END_AT, 8);
    bool is_sound = list->start >= 1 && list->start <= list->synced && list->synced <= list->end;
    return is_sound ? SEEN_OK : fail_as_damaged(list, "has a head that does not decode");
}

/* Moves the view to the chunk that has `position`. False if that chunk is missing or damaged. */
static bool find_chunk(list_view *list, uint64_t position) {
    if (position >= list->chunk.first && position < list->chunk.limit) {
        return true;
    }
    list_chunk chunk = {.limit = UINT64_MAX};
    const uint8_t *found = NULL;
    for (size_t i = 0; i < SN_MAX_CHUNKS; i++) {
        const uint8_t *record = record_of(list, i);
        if (!is_used(record)) {
            continue;
        }
        uint64_t first = sn_get(record + SN_CHUNK_FIRST_AT, 8);
        if (first > position) {
            chunk.limit = sn_min(chunk.limit, first);
        } else if (first >= chunk.first) {
            chunk.first = first;
            found = record;
        }
    }
    if (found == NULL ||
        !sn_file_read_record(list->file, found, SN_CHUNK_RECORD_SIZE, &chunk.extent) ||
        !sn_file_contains(list->file, chunk.extent)) {
        return false;
    }
    list->chunk = chunk;
    return true;
}

/* Frees the chunks whose first positions are from `low` to `high`. */
static void drop_chunks(list_view *list, uint64_t low, uint64_t high) {
    for (size_t i = 0; i < SN_MAX_CHUNKS; i++) {
        uint8_t *record = record_of(list, i);
        uint64_t first = sn_get(record + SN_CHUNK_FIRST_AT, 8);
        if (is_used(record) && first >= low && first <= high) {
            sn_file_commit(record + SN_CHUNK_RECORD_SIZE - 8, 0);
            sn_file_free(list->file, sn_get(record, 8), sn_get(record + 8, 8));
        }
    }
    list->chunk = (list_chunk){0};
}

/* Commits an empty chunk at the list's end, in the unused record `index`. */
static void commit_chunk(list_view *list, size_t index, sn_extent extent) {
    sn_put(record_of(list, index) + SN_CHUNK_FIRST_AT, 8, list->end);
    sn_file_commit_record(list->file, record_of(list, index), SN_CHUNK_RECORD_SIZE, extent);
    list->chunk = (list_chunk){extent, list->end, UINT64_MAX};
}

/* Adds a chunk that has room for an entry of `size` bytes. */
static seen_status add_chunk(list_view *list, uint64_t size) {
    drop_chunks(list, list->end, UINT64_MAX); /* a killed writer may have left an empty chunk */
    size_t unused = SN_MAX_CHUNKS;
    uint64_t total = 0;
    for (size_t i = SN_MAX_CHUNKS; i-- > 0;) {
        sn_extent extent;
        if (!is_used(record_of(list, i))) {
            unused = i;
        } else if (sn_file_read_record(list->file, record_of(list, i), SN_CHUNK_RECORD_SIZE,
                                       &extent)) {
            total += extent.size;
        }
    }
    uint64_t least = sn_max(MIN_CHUNK_ENTRIES * (size + TAG_SIZE), MIN_CHUNK_SIZE);
    if (unused == SN_MAX_CHUNKS || least > MAX_CHUNK_SIZE) {
        return sn_fail(SEEN_ERR_FULL, "the %s of %s has no room for an entry of %" PRIu64 " bytes",
                       name_of(list), list->file->mapping.name, size);
    }
    sn_extent extent = {
        .size = sn_round_up_to_page(sn_max(least, sn_min(total / GROWTH_DIVISOR, MAX_CHUNK_SIZE)))};
    SN_TRY(sn_file_allocate(list->file, extent.size, &extent.offset));
    commit_chunk(list, unused, extent);
    return SEEN_OK;
}

/* ---- Entries ---- */

/* These work on the view's present chunk. */

static uint8_t *chunk_bytes(const list_view *list) {
    return list->file->mapping.bytes + list->chunk.extent.offset;
}

/* The offset of a tag in the chunk, or 0 if the chunk is too small to have that tag. */
static uint64_t tag_offset(const list_view *list, uint64_t position) {
    uint64_t index = position - list->chunk.first;
    uint64_t size = list->chunk.extent.size;
    return index < size / TAG_SIZE ? size - (index + 1) * TAG_SIZE : 0;
}

/* The tag of the entry before `position`, or 0 for the chunk's first entry. Its high half is where
 * the entry at `position` starts. */
static uint64_t previous_tag(const list_view *list, uint64_t position) {
    return position == list->chunk.first
               ? 0
               : sn_get(chunk_bytes(list) + tag_offset(list, position - 1), TAG_SIZE);
}

/* Makes the tag of an entry that ends at `end`. The checksum covers the previous tag too, so an
 * entry that was cut off with a torn tail is not sound after the entry that took its place. */
static uint64_t make_tag(const list_view *list, uint64_t position, uint64_t end) {
    uint64_t previous = previous_tag(list, position);
    uint8_t parts[24];
    sn_put(parts, 8, position);
    sn_put(parts + 8, 8, previous);
    sn_put(parts + 16, 8,
           sn_checksum(chunk_bytes(list) + (previous >> 32), end - (previous >> 32)));
    return end << 32 | sn_checksum(parts, sizeof parts) >> 32;
}

/* Gives the entry's bytes in the mapping. False if it is missing or damaged. */
static bool read_entry(list_view *list, uint64_t position, seen_item *entry) {
    if (!find_chunk(list, position) || tag_offset(list, position) == 0) {
        return false;
    }
    uint64_t tag = sn_get(chunk_bytes(list) + tag_offset(list, position), TAG_SIZE);
    uint64_t start = previous_tag(list, position) >> 32;
    uint64_t end = tag >> 32;
    if (start > end || end > tag_offset(list, position) || tag != make_tag(list, position, end)) {
        return false;
    }
    *entry = (seen_item){chunk_bytes(list) + start, end - start};
    return list->which == SN_LOG || entry->size >= NUMBER_SIZE;
}

static seen_status fail_at_entry(const list_view *list) {
    return fail_as_damaged(list, "has an entry that is missing or does not match its checksum");
}

static uint64_t stored_size(sn_list which, seen_item bytes) {
    return bytes.size + (which == SN_MANIFEST ? NUMBER_SIZE : 0);
}

/* Writes and commits an entry at the list's end. The present chunk must have room for it. */
static void write_entry(list_view *list, uint64_t number, seen_item bytes) {
    uint64_t start = previous_tag(list, list->end) >> 32;
    uint64_t end = start + stored_size(list->which, bytes);
    if (list->which == SN_MANIFEST) {
        sn_put(chunk_bytes(list) + start, NUMBER_SIZE, number);
    }
    if (bytes.size > 0) {
        memcpy(chunk_bytes(list) + end - bytes.size, bytes.data, bytes.size);
    }
    sn_put(chunk_bytes(list) + tag_offset(list, list->end), TAG_SIZE,
           make_tag(list, list->end, end));
    sn_file_commit(head_of(list) + END_AT, ++list->end);
    if (list->file->staged) {
        list->synced = list->end; /* publishing syncs the file before anyone can open it */
        sn_file_commit(head_of(list) + SYNCED_AT, list->synced);
    }
}

/* The last entry says where the next goes, so it is checked first. Trimming keeps its chunk. */
static seen_status append(list_view *list, uint64_t number, seen_item bytes) {
    seen_item last;
    if (!read_entry(list, list->end - 1, &last)) {
        return fail_at_entry(list);
    }
    uint64_t size = stored_size(list->which, bytes);
    if (list->chunk.limit != UINT64_MAX ||
        (previous_tag(list, list->end) >> 32) + size >= tag_offset(list, list->end)) {
        SN_TRY(add_chunk(list, size));
    }
    write_entry(list, number, bytes);
    list->file->has_appended = true;
    return SEEN_OK;
}

/* The list's end, less any torn tail. */
static uint64_t sound_end(list_view *list) {
    uint64_t position = list->synced;
    seen_item entry;
    while (position < list->end && read_entry(list, position, &entry)) {
        position++;
    }
    return position;
}

/* Adds up to `most` entries to the page, from position `from` on. */
static seen_status read_entries(list_view *list, uint64_t from, uint32_t most, sn_log_page *page) {
    for (uint64_t at = sn_max(from, list->start); at < list->end && most > 0; at++, most--) {
        seen_item entry;
        if (!read_entry(list, at, &entry)) {
            return list->file->has_torn_tail && at >= list->synced ? SEEN_OK : fail_at_entry(list);
        }
        const uint8_t *bytes = entry.data;
        SN_TRY(list->which == SN_LOG
                   ? sn_log_page_push(page, at, bytes, entry.size)
                   : sn_log_page_push(page, sn_get(bytes, NUMBER_SIZE), bytes + NUMBER_SIZE,
                                      entry.size - NUMBER_SIZE));
    }
    return SEEN_OK;
}

static seen_status read_state_number(list_view *manifest, uint64_t position, uint64_t *number) {
    seen_item entry;
    if (!read_entry(manifest, position, &entry)) {
        return fail_at_entry(manifest);
    }
    *number = sn_get(entry.data, NUMBER_SIZE);
    return SEEN_OK;
}

/* ---- Syncing ---- */

/* Takes the lock, and views both lists. On failure the lock is not held. */
static seen_status lock_lists(sn_file_store *file, bool write, list_view lists[SN_LISTS]) {
    SN_TRY(sn_file_lock(file, write));
    seen_status status = view_list(file, SN_LOG, &lists[SN_LOG]);
    if (status == SEEN_OK) {
        status = view_list(file, SN_MANIFEST, &lists[SN_MANIFEST]);
    }
    return status == SEEN_OK ? SEEN_OK : sn_file_unlock(file, status);
}

/* The first position of the oldest chunk that the list needs, or 0 if that is not known. */
static uint64_t first_needed(list_view *list) {
    return list->table != 0 && find_chunk(list, sn_min(list->start, list->synced - 1))
               ? list->chunk.first
               : 0;
}

/* Syncs the file with no lock held, and then does as lock_lists for a writer. It records how far
 * the lists are on the disk, and frees the chunks whose trimming is on the disk. */
static seen_status sync_and_lock(sn_file_store *file, list_view lists[SN_LISTS]) {
    list_view before[SN_LISTS];
    SN_TRY(lock_lists(file, false, before));
    uint64_t needed[SN_LISTS] = {first_needed(&before[SN_LOG]), first_needed(&before[SN_MANIFEST])};
    (void)sn_file_unlock(file, SEEN_OK);
    SN_TRY(sn_file_sync(file));
    SN_TRY(lock_lists(file, true, lists));
    for (sn_list which = 0; which < SN_LISTS; which++) {
        list_view *list = &lists[which];
        if (needed[which] != 0 && list->table == before[which].table) {
            list->synced = sn_max(list->synced, sn_min(before[which].end, list->end));
            sn_file_commit(head_of(list) + SYNCED_AT, list->synced);
            drop_chunks(list, 0, needed[which] - 1);
        }
    }
    return SEEN_OK;
}

seen_status sn_file_sync_log(sn_file_store *file) {
    list_view lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    return sn_file_unlock(file, SEEN_OK);
}

/* Whether the list has a torn tail, which may be just a chunk beyond its end. With `cut`, it is cut
 * off. A list that is damaged is left for the operations on it to report. */
static bool check_tail(sn_file_store *file, sn_list which, bool cut) {
    list_view list;
    if (view_list(file, which, &list) != SEEN_OK || list.table == 0) {
        return false;
    }
    uint64_t end = sound_end(&list);
    bool is_torn =
        find_chunk(&list, end - 1) && (end != list.end || list.chunk.limit != UINT64_MAX);
    if (is_torn && cut) {
        sn_file_commit(head_of(&list) + END_AT, end);
        drop_chunks(&list, end, UINT64_MAX);
    }
    return is_torn;
}

seen_status sn_file_recover(sn_file_store *file) {
    SN_TRY(sn_file_lock(file, false));
    bool is_torn = check_tail(file, SN_LOG, false) || check_tail(file, SN_MANIFEST, false);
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
    (void)check_tail(file, SN_LOG, true);
    (void)check_tail(file, SN_MANIFEST, true);
    return sn_file_unlock(file, sn_file_sync(file));
}

/* ---- The operations ---- */

/* The table and both first chunks are allocated as one range, which one word then commits. This
 * is so rare that it may keep the lock while it syncs. */
static seen_status begin_locked(sn_file_store *file, const sn_log_start *start, bool replace) {
    bool exists = sn_get(file->mapping.bytes + SN_FILE_CHUNKS_AT, 8) != 0;
    if (exists && !replace) {
        return SEEN_OK;
    }
    const seen_item entries[SN_LISTS] = {start->record, start->state};
    uint64_t sizes[SN_LISTS];
    for (sn_list which = 0; which < SN_LISTS; which++) {
        sizes[which] = sn_round_up_to_page(stored_size(which, entries[which]) + TAG_SIZE + 1);
    }
    uint64_t table;
    SN_TRY(
        sn_file_allocate(file, SN_CHUNK_TABLE_SIZE + sizes[SN_LOG] + sizes[SN_MANIFEST], &table));
    uint64_t offset = table + SN_CHUNK_TABLE_SIZE;
    for (sn_list which = 0; which < SN_LISTS; offset += sizes[which++]) {
        uint64_t first = which == SN_LOG ? start->number : 1;
        list_view list = {.file = file, .which = which, .table = table, .end = first};
        commit_chunk(&list, 0, (sn_extent){offset, sizes[which]});
        write_entry(&list, start->number, entries[which]);
        sn_put(head_of(&list) + START_AT, 8, first);
        sn_put(head_of(&list) + SYNCED_AT, 8, list.end);
    }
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
    list_view log = {0};
    SN_TRY(sn_file_marks(file, &trip->marks));
    trip->has_marks = true;
    if (trip->record != NULL || trip->most > 0) {
        SN_TRY(view_list(file, SN_LOG, &log));
    }
    if (trip->record != NULL) {
        if (log.table == 0) {
            return sn_fail(SEEN_ERR_LOST, "%s has lost its log", file->mapping.name);
        }
        SN_TRY(append(&log, log.end, (seen_item){trip->record, trip->record_size}));
        trip->outcome = SN_APPENDED;
        trip->number = log.end - 1;
    }
    return read_entries(&log, trip->from, trip->most, trip->page);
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
    list_view manifest;
    sn_log_page_empty(page);
    SN_TRY(sn_file_lock(file, false));
    seen_status status = view_list(file, SN_MANIFEST, &manifest);
    if (status == SEEN_OK) {
        uint64_t end = file->has_torn_tail ? sound_end(&manifest) : manifest.end;
        status = read_entries(&manifest, newest ? end - 1 : 0, newest ? 1 : most, page);
    }
    return sn_file_unlock(file, status);
}

/* The sync comes first, so a state is never on the disk without the entries and the sectors that it
 * describes. */
seen_status sn_file_add_state(sn_store *store, sn_log_server server, uint64_t number,
                              seen_item state) {
    (void)server;
    sn_file_store *file = sn_file_of(store);
    list_view lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    list_view *manifest = &lists[SN_MANIFEST];
    uint64_t newest = UINT64_MAX; /* a missing manifest takes no state */
    seen_status status =
        manifest->table == 0 ? SEEN_OK : read_state_number(manifest, manifest->end - 1, &newest);
    if (status == SEEN_OK && number > newest) {
        status = append(manifest, number, state);
    }
    return sn_file_unlock(file, status);
}

/* Raises a list's start. It returns whether that leaves a chunk with no entries that are needed. */
static bool raise_start(list_view *list, uint64_t start) {
    uint64_t needed = first_needed(list);
    list->start = sn_max(list->start, sn_min(start, list->synced));
    sn_file_commit(head_of(list) + START_AT, list->start);
    return first_needed(list) != needed;
}

seen_status sn_file_trim(sn_store *store, sn_log_server server, uint64_t number) {
    (void)server;
    sn_file_store *file = sn_file_of(store);
    list_view lists[SN_LISTS];
    SN_TRY(sync_and_lock(file, lists));
    list_view *manifest = &lists[SN_MANIFEST];
    seen_status status = SEEN_OK;
    uint64_t kept = manifest->start;
    for (uint64_t state = 0; kept < manifest->end; kept++) {
        status = read_state_number(manifest, kept, &state);
        if (status != SEEN_OK || state >= number) {
            break;
        }
    }
    bool frees_chunks = false;
    if (status == SEEN_OK && manifest->table != 0) {
        frees_chunks = raise_start(manifest, kept);
        frees_chunks |= raise_start(&lists[SN_LOG], number);
    }
    SN_TRY(sn_file_unlock(file, status));
    return frees_chunks ? sn_file_sync_log(file) : SEEN_OK;
}
