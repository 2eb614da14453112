/* A copy's checksum, which holds until its first write.
 *
 * Summing takes as long as reading the whole file, so a file that has passed is marked: the
 * nanoseconds of its time of modification become a hash of its checksum, inode and size. Any write
 * or copy undoes that. Only lookups trust the mark, since a disk may rot under it. */
#ifndef SEEN_STORE_FILE_CHECKSUM_H
#define SEEN_STORE_FILE_CHECKSUM_H

#include "store/file/state.h"

/* Never 0. */
uint64_t sn_file_checksum(const sn_mapping *mapping);

/* Does nothing where the file is another user's, or its times are coarse. */
void sn_file_mark_verified(const sn_mapping *mapping);

/* Both under the lock. The second does what the first has put off. */
seen_status sn_file_verify_on_opening(sn_file_store *file);
seen_status sn_file_verify(sn_file_store *file);

#endif
