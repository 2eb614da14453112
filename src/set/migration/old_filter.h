/* A mirrored filter of release 1.1, read as the Bloom filter that it would be with its whole log in
 * its shards. Workers of 1.1 may go on writing to it meanwhile. */
#ifndef SEEN_SET_MIGRATION_OLD_FILTER_H
#define SEEN_SET_MIGRATION_OLD_FILTER_H

#include "set/stored/stored.h"

/* The set can be checked, described, examined, loaded, copied and merged from. Only a repair of its
 * shards changes anything in Redis. Its root does not say that it is mirrored, so that a copy of it
 * is an ordinary Bloom filter. It takes over `stored`, even on failure. If it sets `*set`, the
 * caller closes that even after a failure. */
seen_status sn_old_filter_open(sn_stored *stored, sn_set **set);

#endif
