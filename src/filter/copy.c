/* A copy is built and verified aside, and then published at its address in one step. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "filter/transfer.h"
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
                       t->to->address.display);
    }
    return SEEN_OK;
}

/* A server that is short of memory may have evicted early shards to take later ones. */
static seen_status check_whole(seen_filter *filter) {
    seen_info info = {.size = sizeof info};
    return seen_inspect(filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL);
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
        SN_TRY(sn_filter_now(t->from, &now));
        SN_TRY(sn_chain_extend(t->to, &t->to_view, now));
    }
    SN_TRY(check_whole(t->to));
    return store->ops->publish(store, overwrite);
}

static seen_status check_destination(seen_filter *to, bool overwrite) {
    seen_status status = to->store->ops->open(to->store, &to->root);
    bool occupied = status == SEEN_OK || status == SEEN_ERR_LOST ||
                    (status == SEEN_ERR_FORMAT && !to->store->foreign);
    if (occupied) {
        return overwrite ? SEEN_OK : sn_store_exists(to->store);
    }
    return status == SEEN_ERR_NOT_FOUND ? SEEN_OK : status;
}

/* A file that cp made has the same id, and is another filter. */
static bool is_same_filter(const seen_filter *a, const seen_filter *b) {
    if (a->root.id != b->root.id || a->address.kind != b->address.kind) {
        return false;
    }
    struct stat first;
    struct stat second;
    return a->address.kind != SN_ADDRESS_FILE ||
           (stat(a->address.file, &first) == 0 && stat(b->address.file, &second) == 0 &&
            first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static seen_status copy(sn_transfer *t, seen_options *options, bool overwrite) {
    seen_filter *to = t->to;
    uint64_t max_size = options->max_size;
    options->max_size = 0;
    SN_TRY(sn_match_options(t->from, options));
    SN_TRY(check_destination(to, overwrite));
    if (is_same_filter(t->from, to) && max_size == 0) {
        return sn_fail(SEEN_ERR_ARGUMENT, "cannot copy %s onto itself", to->address.display);
    }
    SN_TRY(sn_transfer_begin(t, 1));
    if (max_size != 0 && max_size < t->total) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "a max size of %" PRIu64 " bytes is too small: %s has %" PRIu64, max_size,
                       t->from->address.display, t->total);
    }
    to->test_clock = t->from->test_clock;
    to->root = t->from->root;
    to->root.max_size = max_size != 0 ? max_size : to->root.max_size;
    SN_TRY(sn_check_max_size(&to->root));
    SN_TRY(sn_random(&to->root.id));
    SN_TRY(to->store->ops->create(to->store, &to->root, true));
    sn_failure failure = {0};
    sn_failure_keep(&failure, to->store->ops->check_room(to->store, t->total));
    if (failure.status == SEEN_OK) {
        sn_failure_keep(&failure, fill_and_publish(t, overwrite));
    }
    if (failure.status != SEEN_OK) {
        (void)to->store->ops->destroy(to->store);
    }
    return sn_failure_restore(&failure);
}

seen_status seen_copy(seen_filter *from, const char *to, const seen_options *options, int overwrite,
                      seen_progress_fn progress, void *context) {
    seen_options checked;
    SN_TRY(sn_filter_ready(from, false));
    SN_TRY(sn_read_options(options, &checked));
    checked.flags &= ~(uint32_t)SEEN_READ_ONLY;
    sn_transfer t = {.from = from, .progress = progress, .context = context};
    SN_TRY(sn_filter_new(to, &checked, &t.to));
    seen_status status = copy(&t, &checked, overwrite != 0);
    free(t.source);
    seen_close(t.to);
    return status;
}
