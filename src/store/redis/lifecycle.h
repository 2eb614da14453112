/* Opening, creating, publishing and destroying a filter in Redis. These are operations of the
 * store; see store/store.h. */
#ifndef SEEN_STORE_REDIS_LIFECYCLE_H
#define SEEN_STORE_REDIS_LIFECYCLE_H

#include "store/store.h"

seen_status sn_redis_open(sn_store *store, sn_root *root);
seen_status sn_redis_create(sn_store *store, const sn_root *root, bool staged);
seen_status sn_redis_publish(sn_store *store, bool overwrite);
seen_status sn_redis_destroy(sn_store *store);

#endif
