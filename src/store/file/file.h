/* The store in a file, or in memory. */
#ifndef SEEN_STORE_FILE_FILE_H
#define SEEN_STORE_FILE_FILE_H

#include "store/store.h"

/* Does no I/O. */
seen_status sn_file_store_new(const sn_location *location, bool writable, sn_store **store);

#endif
