/* What the file store and the Redis store share: a few helpers, and the wording of their errors. */
#include "store/store.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "util/error.h"
#include "util/system.h"

/* The mark follows the time, so that it differs from that of a clear which a rollback undid. */
seen_status sn_begin_forgetting(sn_store *store) {
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    uint64_t odd = sn_max(marks.at[SN_CLEARED], 2 * sn_unix_ms()) | 1;
    return store->ops->raise_mark(store, SN_CLEARED, odd);
}

seen_status sn_end_forgetting(sn_store *store) {
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    uint64_t even = (marks.at[SN_CLEARED] | 1) + 1;
    return store->ops->raise_mark(store, SN_CLEARED, even);
}

/* If there is no memory for the flags, the item simply stays SEEN_UNKNOWN, which is true. */
void sn_pass_flag_sealed_write(sn_pass *pass, size_t index) {
    pass->answers[index] = SEEN_UNKNOWN;
    if (pass->wrote_to_sealed == NULL) {
        pass->wrote_to_sealed = calloc(pass->count, sizeof *pass->wrote_to_sealed);
    }
    if (pass->wrote_to_sealed != NULL) {
        pass->wrote_to_sealed[index] = true;
    }
}

/* `recent_counts` is a small cache. Each entry has a tag that names a shard in its high half, and
 * that shard's count in its low half, so that threads can swap an entry without a lock. */
void sn_store_track_count(sn_store *store, sn_pass *pass, const sn_layer *layer, uint32_t shard,
                          uint64_t before, uint64_t after) {
    if (layer->fingerprint_width != 0) {
        return; /* its count never changes, and must not displace that of the last layer */
    }
    size_t entries = sizeof store->recent_counts / sizeof *store->recent_counts;
    _Atomic uint64_t *entry = &store->recent_counts[shard % entries];
    uint64_t tag = layer->number << 56 | (uint64_t)shard << 32;
    uint64_t last = atomic_load_explicit(entry, memory_order_relaxed);
    atomic_store_explicit(entry, tag | (uint32_t)after, memory_order_relaxed);
    bool is_same_shard = last >> 32 == tag >> 32;
    if (is_same_shard && (uint32_t)before < (uint32_t)last && pass->rollback_hint == SN_NO_HINT) {
        pass->rollback_hint = SN_COUNT_FELL;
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
