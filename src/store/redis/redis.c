#include "store/store.h"
#include "util/error.h"

seen_status sn_redis_store_new(const sn_address *address, const seen_options *options,
                               sn_store **store) {
    (void)options;
    (void)store;
    return sn_fail(SEEN_ERR_UNSUPPORTED, "%s: this build has no Redis store", address->display);
}

seen_status sn_redis_list(sn_store *store, seen_name_fn each_name, void *context) {
    (void)each_name;
    (void)context;
    return sn_redis_store_new(store->address, NULL, NULL);
}
