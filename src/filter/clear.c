/* Emptying a filter in place. */
#include <stdlib.h>

#include "filter/transfer.h"
#include "util/error.h"

static seen_status clear_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                               uint32_t shard) {
    (void)to;
    return t->from->store->ops->write_shard(t->from->store, from, shard, t->source, 0);
}

seen_status seen_clear(seen_filter *filter) {
    SN_TRY(sn_filter_ready(filter, true));
    sn_transfer t = {.from = filter};
    seen_status status = sn_transfer_begin(&t, 1);
    for (size_t i = 0; i < t.from_view.count && status == SEEN_OK; i++) {
        status = sn_each_shard(&t, &t.from_view.layers[i], NULL, clear_shard);
    }
    if (status == SEEN_OK) {
        atomic_store(&filter->over_capacity, false);
    }
    free(t.source);
    return status;
}
