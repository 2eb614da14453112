#include "store/file/peek.h"

#include "store/file/directory.h"
#include "store/file/shards.h"
#include "util/system.h"

enum {
    TRUST_NS = 200000,
    RUN = 16 /* calls, each soon after the last, before any is trusted */
};

void sn_file_allow_peeks(sn_file_store *file, const sn_pass *pass, const sn_bitmap *last) {
    sn_peeks *peeks = &file->peeks;
    const sn_layer *layer = &pass->layers[0];
    if (pass->count != 1 || pass->layer_count != 1 || pass->stale || file->has_window ||
        last->blocks != file->mapping.bytes + SN_FILE_DIRECTORY_SIZE + layer->geometry.block_size) {
        return;
    }
    uint64_t now = sn_steady_ns();
    peeks->run = now < peeks->until_ns + TRUST_NS ? sn_min(peeks->run + 1, RUN) : 0;
    peeks->until_ns = now + TRUST_NS;
    peeks->layer = *layer;
    peeks->bitmap = *last;
    peeks->mapped = file->mapping.size;
    memcpy(peeks->marks, file->mapping.bytes + SN_FILE_MARKS_AT, SN_MARKS_SIZE);
}

/* ThreadSanitizer has no fences, and sees no other process. */
static void order_reads(void) {
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_acquire);
#endif
}

static seen_answer look(const sn_file_store *file, sn_hash hash, bool add) {
    const sn_peeks *peeks = &file->peeks;
    const sn_bitmap *bitmap = &peeks->bitmap;
    const uint8_t *bytes = file->mapping.bytes;
    if (peeks->run < RUN || file->mapping.size != peeks->mapped ||
        bitmap->blocks != bytes + SN_FILE_DIRECTORY_SIZE + bitmap->geometry.block_size) {
        return SEEN_SKIPPED;
    }
    const uint8_t *block = sn_block_of(bitmap, hash);
    for (uint32_t line = 0; line < bitmap->geometry.block_size; line += 64) {
        __builtin_prefetch(block + line);
    }
    /* An add must end the item's lease. */
    if (sn_steady_ns() >= peeks->until_ns || (add && sn_file_lease_extent(file).size != 0) ||
        sn_file_shard_problem(file, &peeks->layer, bitmap, sn_shard_of(&bitmap->geometry, hash))) {
        return SEEN_SKIPPED;
    }
    bool absent = sn_missing_lanes(&bitmap->geometry, block, hash) != 0;
    /* Marks only rise too. If they are still the same, that was the whole filter. */
    order_reads();
    if ((add && absent) || memcmp(bytes + SN_FILE_MARKS_AT, peeks->marks, SN_MARKS_SIZE) != 0) {
        return SEEN_SKIPPED;
    }
    return absent ? SEEN_NEW : SEEN_OLD;
}

/* No other thread may move the mapping meanwhile. */
seen_answer sn_file_peek(sn_store *store, sn_hash hash, bool add) {
    sn_file_store *file = sn_file_of(store);
    sn_latch *latch = &file->mapping.lock.threads;
    pthread_mutex_lock(&latch->mutex);
    seen_answer answer = latch->taken ? SEEN_SKIPPED : look(file, hash, add);
    pthread_mutex_unlock(&latch->mutex);
    return answer;
}
