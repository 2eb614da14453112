/* The keys in which release 1.1 kept a mirrored filter's log: a string for each *segment*, and one
 * key with the progress of its checkpoints. Only set/migration uses them. Each `store` here is a
 * Redis store. */
#ifndef SEEN_STORE_REDIS_SEGMENTS_H
#define SEEN_STORE_REDIS_SEGMENTS_H

#include "store/store.h"

/* Whether the root, when the store was opened, had a version that release 1.1 accepts. */
bool sn_root_admits_old_workers(sn_store *store);

/* Reads up to `*size` bytes from the offset `from`, and sets `*size` to how many there were. A
 * segment that is missing, or is not a string, has none. */
seen_status sn_segment_read(sn_store *store, uint64_t segment, size_t from, uint8_t *bytes,
                            size_t *size);

/* Appends the bytes, perhaps more than once. A segment that is missing stays missing. */
seen_status sn_segment_append(sn_store *store, uint64_t segment, const uint8_t *bytes, size_t size);

/* Deletes the segments from `first` to `last`, and the progress of the checkpoints. */
seen_status sn_segments_delete(sn_store *store, uint64_t first, uint64_t last);

/* Fails if the server, or the user's ACL, refuses a command that the log of streams needs. It
 * changes nothing. */
seen_status sn_probe_streams(sn_store *store);

#endif
