/* A *list* holds entries at consecutive positions, and is a mirrored filter's log or its manifest.
 * In the log, an entry's position is its number. In the manifest, an entry is a state's number and
 * then its bytes.
 *
 * A list lies in a few extents, its *chunks*. A chunk's entries grow from its start, and their tags
 * from its end, so any entry is found at once:
 *
 *   | entry 7 | entry 8 | entry 9 |      (unused)      | tag 9 | tag 8 | tag 7 |
 *
 * A tag says where its entry ends, and has a checksum. Raising the list's end commits an entry.
 *
 * An append does not wait for the disk, so a power cut may leave any part of the latest entries
 * unwritten. A list therefore records how far it has been synced. A bad entry before that point is
 * damage. A bad entry after it is a *torn tail*, which the next writer to open the file cuts off.
 */
#ifndef SEEN_STORE_FILE_LIST_H
#define SEEN_STORE_FILE_LIST_H

#include "store/file/tables.h"

typedef struct sn_file_chunk {
    sn_extent extent;
    uint64_t first; /* the position of its first entry */
    uint64_t limit; /* the position of the next chunk's first entry, or UINT64_MAX */
} sn_file_chunk;

/* One list, as it is while the lock is held. It has no pointers into the mapping, which may move.
 */
typedef struct sn_file_list {
    sn_file_store *file;
    sn_file_list_kind which;
    uint64_t table;      /* the chunk table's offset; if that is 0, so are all the positions */
    uint64_t start;      /* the entries before this position have been trimmed */
    uint64_t synced;     /* those before this one are on the disk */
    uint64_t end;        /* the position of the next entry */
    sn_file_chunk chunk; /* the chunk that was used last */
} sn_file_list;

/* All these functions need the lock to be held. */

seen_status sn_file_list_view(sn_file_store *file, sn_file_list_kind which, sn_file_list *list);

/* Makes a chunk table with both lists, and gives its offset, which the caller commits. */
seen_status sn_file_lists_create(sn_file_store *file, const sn_log_start *start, uint64_t *table);

/* Only the manifest stores `number`. */
seen_status sn_file_list_append(sn_file_list *list, uint64_t number, seen_item bytes);
/* Adds up to `most` entries to the page, from position `from` on. */
seen_status sn_file_list_read(sn_file_list *list, uint64_t from, uint32_t most, sn_log_page *page);
seen_status sn_file_list_state_number(sn_file_list *manifest, uint64_t position, uint64_t *number);

/* The first position of the oldest chunk that the list needs, or 0 if that is not known. */
uint64_t sn_file_list_first_needed(sn_file_list *list);
/* Trims the list, but frees nothing. It returns whether that leaves a chunk unneeded. */
bool sn_file_list_raise_start(sn_file_list *list, uint64_t start);
/* Call this after a sync, with the list's end and its first needed position from before the sync.
 * It records how far the list is on the disk, and frees the chunks whose trimming is on the disk.
 */
void sn_file_list_note_sync(sn_file_list *list, uint64_t end, uint64_t first_needed);

/* The list's end, less any torn tail. */
uint64_t sn_file_list_sound_end(sn_file_list *list);
/* Whether the list has a torn tail, which may be just a chunk beyond its end. With `cut`, it is cut
 * off. A list that is damaged is left for the operations on it to report. */
bool sn_file_list_check_tail(sn_file_store *file, sn_file_list_kind which, bool cut);

#endif
