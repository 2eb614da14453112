#include "store/store.h"

#include <inttypes.h>

#include "util/error.h"
#include "util/system.h"

void sn_store_wait_for_handles(const sn_store *store) {
    if (store->staleness_ms != 0) {
        sn_sleep_us(((uint64_t)store->staleness_ms + 2) *
                    1000); /* clocks count whole milliseconds */
    }
}

void sn_store_note_count(sn_store *store, sn_pass *pass, const sn_layer *layer, uint32_t shard,
                         uint64_t before, uint64_t after) {
    uint64_t tag = layer->number << 56 | (uint64_t)shard << 32;
    _Atomic uint64_t *kept = &store->counts[shard % (sizeof store->counts / sizeof *store->counts)];
    uint64_t last = atomic_load_explicit(kept, memory_order_relaxed);
    atomic_store_explicit(kept, tag | (uint32_t)after, memory_order_relaxed);
    if (last >> 32 == tag >> 32 && (uint32_t)before < (uint32_t)last && pass->omen == SN_NO_OMEN) {
        pass->omen = SN_COUNT_FELL;
    }
}

seen_status sn_store_decode_root(sn_store *store, const uint8_t *bytes, size_t size,
                                 sn_root *root) {
    switch (sn_root_decode(bytes, size, root)) {
    case SN_DECODED:
        return SEEN_OK;
    case SN_FOREIGN:
        store->foreign = true;
        return sn_fail(SEEN_ERR_FORMAT, "%s is not a seen filter", store->location->display);
    case SN_NEWER:
        store->foreign = true;
        return sn_fail(SEEN_ERR_FORMAT, "%s has a newer format than version %d: upgrade seen",
                       store->location->display, SN_FORMAT_VERSION);
    default:
        return sn_store_damaged(store, size < SN_ROOT_SIZE ? "it is truncated"
                                                           : "its parameters do not decode");
    }
}

seen_status sn_store_lost_shard(const sn_store *store, const sn_layer *layer, uint32_t shard,
                                const char *problem) {
    return sn_fail(SEEN_ERR_LOST,
                   "%s has lost data: shard %" PRIu32 " of layer %" PRIu64
                   " %s; restore a backup, or see `seen doctor`",
                   store->location->display, shard, layer->number, problem);
}

seen_status sn_store_damaged(const sn_store *store, const char *what) {
    return sn_fail(SEEN_ERR_FORMAT, "%s is damaged: %s", store->location->display, what);
}

seen_status sn_store_missing(const sn_store *store) {
    return sn_fail(SEEN_ERR_NOT_FOUND, "there is no filter at %s", store->location->display);
}

seen_status sn_store_lags(const sn_store *store) {
    return sn_fail(SEEN_ERR_UNAVAILABLE,
                   "%s does not read back as written: reads must reach the master, not a replica",
                   store->location->display);
}

seen_status sn_store_exists(const sn_store *store) {
    return sn_fail(SEEN_ERR_EXISTS, "%s already exists", store->location->display);
}

seen_status sn_store_replaced(const sn_store *store) {
    return sn_fail(SEEN_ERR_LOST, "%s was replaced by another filter since it was opened",
                   store->location->display);
}
