/* For the programs in queue/ that test how the queue beside the file test_address is stored. */
#ifndef SEEN_TESTS_FILE_QUEUE_H
#define SEEN_TESTS_FILE_QUEUE_H

#include <limits.h>

#include "support/filters.h"

typedef struct file_path {
    char text[PATH_MAX];
} file_path;

/* The path of a file of the queue beside `address`. `suffix` is "", "-wal" or "-shm". */
file_path queue_file(const char *address, uint64_t id, const char *suffix);

/* These two assert nothing, so child processes may use them. */

/* Offers the numbers from `first` on, each as its eight bytes, in one call. */
seen_status offer_range(seen_filter *filter, uint64_t first, size_t count);
/* Opens `address` for reading alone, and both counts and lists its queue. The status is
 * SEEN_ERR_MISMATCH unless each finds from `least` to `most` waiting entries. */
seen_status expect_waiting(const char *address, uint64_t least, uint64_t most);

#endif
