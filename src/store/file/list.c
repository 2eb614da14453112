/* Finds, reads, appends and trims the entries of a list; see list.h. */
#include "store/file/list.h"

#include <inttypes.h>

#include "util/error.h"

/* The words of a list's head. */
enum {
    START_AT = 0,
    SYNCED_AT = 8,
    END_AT = 16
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

/* ---- Heads and chunks ---- */

static uint8_t *head_of(const sn_file_list *list) {
    return list->file->mapping.bytes + list->table + (size_t)list->which * SN_LIST_HEAD_SIZE;
}

static uint8_t *record_of(const sn_file_list *list, size_t index) {
    return sn_chunk_record(list->file->mapping.bytes + list->table, list->which, index);
}

static bool is_used(const uint8_t *record) {
    return sn_get(record + SN_CHUNK_RECORD_SIZE - 8, 8) != 0;
}

static const char *name_of(const sn_file_list *list) {
    return list->which == SN_LOG ? "log" : "manifest";
}

static seen_status fail_as_damaged(const sn_file_list *list, const char *problem) {
    return sn_fail(SEEN_ERR_FORMAT,
                   "%s is damaged: its %s %s; restore a backup, or see `seen doctor`",
                   list->file->mapping.name, name_of(list), problem);
}

seen_status sn_file_list_view(sn_file_store *file, sn_file_list_kind which, sn_file_list *list) {
    uint8_t *table;
    *list = (sn_file_list){.file = file, .which = which};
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
static bool find_chunk(sn_file_list *list, uint64_t position) {
    if (position >= list->chunk.first && position < list->chunk.limit) {
        return true;
    }
    sn_file_chunk chunk = {.limit = UINT64_MAX};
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
static void drop_chunks(sn_file_list *list, uint64_t low, uint64_t high) {
    for (size_t i = 0; i < SN_MAX_CHUNKS; i++) {
        uint8_t *record = record_of(list, i);
        uint64_t first = sn_get(record + SN_CHUNK_FIRST_AT, 8);
        if (is_used(record) && first >= low && first <= high) {
            sn_file_commit(record + SN_CHUNK_RECORD_SIZE - 8, 0);
            sn_file_free(list->file, sn_get(record, 8), sn_get(record + 8, 8));
        }
    }
    list->chunk = (sn_file_chunk){0};
}

/* Commits an empty chunk at the list's end, in the unused record `index`. */
static void commit_chunk(sn_file_list *list, size_t index, sn_extent extent) {
    sn_put(record_of(list, index) + SN_CHUNK_FIRST_AT, 8, list->end);
    sn_file_commit_record(list->file, record_of(list, index), SN_CHUNK_RECORD_SIZE, extent);
    list->chunk = (sn_file_chunk){extent, list->end, UINT64_MAX};
}

/* Adds a chunk that has room for an entry of `size` bytes. */
static seen_status add_chunk(sn_file_list *list, uint64_t size) {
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

static uint8_t *chunk_bytes(const sn_file_list *list) {
    return list->file->mapping.bytes + list->chunk.extent.offset;
}

/* The offset of a tag in the chunk, or 0 if the chunk is too small to have that tag. */
static uint64_t tag_offset(const sn_file_list *list, uint64_t position) {
    uint64_t index = position - list->chunk.first;
    uint64_t size = list->chunk.extent.size;
    return index < size / TAG_SIZE ? size - (index + 1) * TAG_SIZE : 0;
}

/* The tag of the entry before `position`, or 0 for the chunk's first entry. Its high half is where
 * the entry at `position` starts. */
static uint64_t previous_tag(const sn_file_list *list, uint64_t position) {
    return position == list->chunk.first
               ? 0
               : sn_get(chunk_bytes(list) + tag_offset(list, position - 1), TAG_SIZE);
}

/* Makes the tag of an entry that ends at `end`. The checksum covers the previous tag too, so an
 * entry that was cut off with a torn tail is not sound after the entry that took its place. */
static uint64_t make_tag(const sn_file_list *list, uint64_t position, uint64_t end) {
    uint64_t previous = previous_tag(list, position);
    uint8_t parts[24];
    sn_put(parts, 8, position);
    sn_put(parts + 8, 8, previous);
    sn_put(parts + 16, 8,
           sn_checksum(chunk_bytes(list) + (previous >> 32), end - (previous >> 32)));
    return end << 32 | sn_checksum(parts, sizeof parts) >> 32;
}

/* Gives the entry's bytes in the mapping. False if it is missing or damaged. */
static bool read_entry(sn_file_list *list, uint64_t position, seen_item *entry) {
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

static seen_status fail_at_entry(const sn_file_list *list) {
    return fail_as_damaged(list, "has an entry that is missing or does not match its checksum");
}

static uint64_t stored_size(sn_file_list_kind which, seen_item bytes) {
    return bytes.size + (which == SN_MANIFEST ? NUMBER_SIZE : 0);
}

/* Writes and commits an entry at the list's end. The present chunk must have room for it. */
static void write_entry(sn_file_list *list, uint64_t number, seen_item bytes) {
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

/* The table and both first chunks are allocated as one range, since nothing names them yet. */
seen_status sn_file_lists_create(sn_file_store *file, const sn_log_start *start, uint64_t *table) {
    const seen_item entries[SN_LISTS] = {start->record, start->state};
    uint64_t sizes[SN_LISTS];
    for (sn_file_list_kind which = 0; which < SN_LISTS; which++) {
        sizes[which] = sn_round_up_to_page(stored_size(which, entries[which]) + TAG_SIZE + 1);
    }
    SN_TRY(sn_file_allocate(file, SN_CHUNK_TABLE_SIZE + sizes[SN_LOG] + sizes[SN_MANIFEST], table));
    uint64_t offset = *table + SN_CHUNK_TABLE_SIZE;
    for (sn_file_list_kind which = 0; which < SN_LISTS; offset += sizes[which++]) {
        uint64_t first = which == SN_LOG ? start->number : 1;
        sn_file_list list = {.file = file, .which = which, .table = *table, .end = first};
        commit_chunk(&list, 0, (sn_extent){offset, sizes[which]});
        write_entry(&list, start->number, entries[which]);
        sn_put(head_of(&list) + START_AT, 8, first);
        sn_put(head_of(&list) + SYNCED_AT, 8, list.end);
    }
    return SEEN_OK;
}

/* The last entry says where the next goes, so it is checked first. Trimming keeps its chunk. */
seen_status sn_file_list_append(sn_file_list *list, uint64_t number, seen_item bytes) {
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

seen_status sn_file_list_read(sn_file_list *list, uint64_t from, uint32_t most, sn_log_page *page) {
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

seen_status sn_file_list_state_number(sn_file_list *manifest, uint64_t position, uint64_t *number) {
    seen_item entry;
    if (!read_entry(manifest, position, &entry)) {
        return fail_at_entry(manifest);
    }
    *number = sn_get(entry.data, NUMBER_SIZE);
    return SEEN_OK;
}

/* ---- Trimming and syncing ---- */

uint64_t sn_file_list_first_needed(sn_file_list *list) {
    return list->table != 0 && find_chunk(list, sn_min(list->start, list->synced - 1))
               ? list->chunk.first
               : 0;
}

bool sn_file_list_raise_start(sn_file_list *list, uint64_t start) {
    uint64_t needed = sn_file_list_first_needed(list);
    list->start = sn_max(list->start, sn_min(start, list->synced));
    sn_file_commit(head_of(list) + START_AT, list->start);
    return sn_file_list_first_needed(list) != needed;
}

void sn_file_list_note_sync(sn_file_list *list, uint64_t end, uint64_t first_needed) {
    list->synced = sn_max(list->synced, sn_min(end, list->end));
    sn_file_commit(head_of(list) + SYNCED_AT, list->synced);
    drop_chunks(list, 0, first_needed - 1);
}

uint64_t sn_file_list_sound_end(sn_file_list *list) {
    uint64_t position = list->synced;
    seen_item entry;
    while (position < list->end && read_entry(list, position, &entry)) {
        position++;
    }
    return position;
}

bool sn_file_list_check_tail(sn_file_store *file, sn_file_list_kind which, bool cut) {
    sn_file_list list;
    if (sn_file_list_view(file, which, &list) != SEEN_OK || list.table == 0) {
        return false;
    }
    uint64_t end = sn_file_list_sound_end(&list);
    bool is_torn =
        find_chunk(&list, end - 1) && (end != list.end || list.chunk.limit != UINT64_MAX);
    if (is_torn && cut) {
        sn_file_commit(head_of(&list) + END_AT, end);
        drop_chunks(&list, end, UINT64_MAX);
    }
    return is_torn;
}
