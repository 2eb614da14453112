/* The store that keeps a filter in a file, or in memory. state.h describes how it works. */
#ifndef SEEN_STORE_FILE_FILE_H
#define SEEN_STORE_FILE_FILE_H

#include "store/store.h"

/* Does no I/O. The store's `open` or `create` must come next. */
seen_status sn_file_store_new(const sn_location *location, bool writable, sn_store **store);

#endif
