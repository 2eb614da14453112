/* A mapping's lock: a mutex among threads, and then a file lock among processes. */
#ifndef SEEN_STORE_FILE_LOCK_H
#define SEEN_STORE_FILE_LOCK_H

#include "store/file/mapping.h"

/* sn_mapping_unlock gives it back. */
seen_status sn_lock_take(sn_mapping *mapping, bool exclusive);

/* A forked child would share the file lock, and keep it after its parent was killed. So from the
 * first of these calls to the second, a child starts with the file closed. */
void sn_lock_guard_from_forks(sn_mapping *mapping);
void sn_lock_forget(sn_mapping *mapping);

#endif
