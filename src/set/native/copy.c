/* A copy is built and verified aside, and then published at its address in one step. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "set/native/inspect.h"
#include "set/native/native.h"
#include "set/native/parameters.h"
#include "set/native/transfer.h"
#include "util/error.h"
#include "util/system.h"

static seen_status copy_shard(sn_transfer *t, const sn_layer *from, const sn_layer *to,
                              uint32_t shard) {
    uint64_t count;
    uint64_t stored_count;
    SN_TRY(sn_read_shard(t->from, from, shard, t->source, &count));
    SN_TRY(t->to->store->ops->write_shard(t->to->store, to, shard, t->source, count));
    SN_TRY(sn_read_shard(t->to, to, shard, t->target, &stored_count));
    if (stored_count != count || memcmp(t->source, t->target, sn_blocks_size(&to->geometry)) != 0) {
        return sn_fail(SEEN_ERR_IO,
                       "shard %" PRIu32 " of the copy at %s did not read back as written", shard,
                       t->to->location->display);
    }
    return SEEN_OK;
}

static seen_status fill_and_publish(sn_transfer *t, bool overwrite) {
    sn_store *store = t->to->store;
    for (size_t i = 0; i < t->from_view.count; i++) {
        const sn_layer *from = &t->from_view.layers[i];
        SN_TRY(sn_chain_append(t->to, &t->to_view, from));
        SN_TRY(sn_each_shard(t, from, sn_last_layer(&t->to_view), copy_shard));
    }
    if (t->from_view.count == 0) { /* all has expired, but a filter needs a layer */
        uint64_t now;
        SN_TRY(sn_native_now(t->from, &now));
        SN_TRY(sn_chain_extend(t->to, &t->to_view, now));
    }
    /* A server that is short of memory may have evicted early shards to take later ones. */
    SN_TRY(sn_check_whole(t->to));
    return store->ops->publish(store, overwrite);
}

static seen_status check_destination(sn_native *to, bool overwrite) {
    seen_status status = to->store->ops->open(to->store, &to->root);
    bool occupied = status == SEEN_OK || status == SEEN_ERR_LOST ||
                    (status == SEEN_ERR_FORMAT && !to->store->foreign);
    if (occupied) {
        return overwrite ? SEEN_OK : sn_store_exists(to->store);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status;
}

/* A file that cp made has the same id, and is another filter. */
static bool is_same_filter(const sn_native *a, const sn_native *b) {
    sn_address_kind kind = a->location->place->address.kind;
    if (a->root.id != b->root.id || kind != b->location->place->address.kind) {
        return false;
    }
    return kind != SN_ADDRESS_FILE || sn_same_file(a->location->name, b->location->name);
}

static seen_status copy(sn_transfer *t, seen_options *options, const sn_copy_plan *plan) {
    sn_native *to = t->to;
    uint64_t max_size = options->max_size;
    bool mirrored = options->flags & SEEN_MIRRORED;
    options->max_size = 0;
    options->flags &= ~(uint32_t)SEEN_MIRRORED;
    SN_TRY(sn_match_options(t->from, options));
    SN_TRY(check_destination(to, plan->overwrite));
    if (is_same_filter(t->from, to) && max_size == 0 && mirrored == to->root.mirrored) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot copy %s onto itself", to->location->display);
    }
    SN_TRY(sn_transfer_begin(t, 1));
    if (max_size != 0 && max_size < t->total) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a max size of %" PRIu64 " bytes is too small: %s has %" PRIu64, max_size,
                       t->from->location->display, t->total);
    }
    to->test_clock = t->from->test_clock;
    to->root = t->from->root;
    to->root.max_size = max_size != 0 ? max_size : to->root.max_size;
    to->root.mirrored = mirrored;
    to->root.gentle |= mirrored && to->root.grows; /* version 2 has no other steps */
    SN_TRY(sn_check_place(&to->root, to->location));
    SN_TRY(sn_check_max_size(&to->root));
    SN_TRY(sn_random(&to->root.id));
    SN_TRY(to->store->ops->create(to->store, &to->root, true));
    sn_failure failure = {0};
    sn_failure_keep(&failure, to->store->ops->check_room(to->store, t->total));
    if (failure.status == SEEN_OK && plan->carry != NULL) {
        sn_failure_keep(&failure, plan->carry(plan->load, to));
        t->total = 0; /* it may have grown meanwhile */
        sn_failure_keep(&failure, sn_transfer_begin(t, 1));
    }
    if (failure.status == SEEN_OK) {
        sn_failure_keep(&failure, fill_and_publish(t, plan->overwrite));
    }
    if (failure.status != SEEN_OK) {
        (void)to->store->ops->destroy(to->store);
    }
    return sn_failure_restore(&failure);
}

seen_status sn_native_copy(sn_native *from, const sn_location *to, seen_options *options,
                           const sn_copy_plan *plan) {
    sn_transfer t = {.from = from, .progress = plan->progress, .context = plan->context};
    seen_status status = sn_native_new(to, true, &t.to);
    if (status == SEEN_OK) {
        status = copy(&t, options, plan);
    }
    free(t.source);
    sn_native_close(t.to);
    return status;
}
