/* A mirrored filter as a set. It is a Bloom filter whose layers are read and written through a
 * mirror, so most entries of its table are the Bloom filter's. */
#include "set/mirror/mirror.h"

#include "core/bytes.h"
#include "set/bloom/bloom.h"
#include "set/bloom/chain.h"
#include "set/bloom/doctor.h"
#include "set/bloom/whole.h"
#include "set/mirror/checkpoint.h"
#include "set/mirror/store.h"
#include "set/mirror/sync.h"
#include "util/error.h"

/* Describes the Bloom filter, and adds the size of the log and what the mirror has noticed. */
static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    sn_mirror *mirror = sn_mirror_behind(sn_bloom_of(set));
    SN_TRY(sn_bloom_describe(set, detail, info, each_layer, context));
    info->path = "mirror";
    if (detail != SEEN_DETAIL_CACHED) {
        sn_view view;
        sn_view_get(sn_bloom_of(set), &view);
        SN_TRY(mirror->remote->ops->log->measure(mirror->remote, view.marks.at[SN_LOG_START],
                                                 view.marks.at[SN_LOG_MADE], &info->log_bytes));
    }
    /* The Bloom filter and the mirror may both have noticed the same rollback. */
    info->rollbacks = sn_max(info->rollbacks, mirror->rollbacks);
    info->flags |= (info->rollbacks > 0 ? SEEN_INFO_ROLLED_BACK : 0) |
                   (mirror->settles ? SEEN_INFO_SETTLES : 0);
    return SEEN_OK;
}

/* Loads the whole mirror now, and reports the progress. */
static seen_status load(sn_set *set, sn_progress progress) {
    sn_mirror *mirror = sn_mirror_behind(sn_bloom_of(set));
    SN_TRY(sn_mirror_lock(mirror));
    mirror->progress = progress.report;
    mirror->progress_context = progress.context;
    seen_status status = sn_mirror_sync(mirror, true);
    mirror->progress = NULL;
    return sn_mirror_unlock(mirror, status);
}

/* Fails unless the mirror has all of the filter's bits. The caller holds the mirror's lock. */
static seen_status check_loaded(const sn_mirror *mirror) {
    if (!mirror->fully_loaded || mirror->bits->count == 0) {
        return sn_fail(SEEN_ERR_NOT_FOUND, "this handle has not loaded %s",
                       mirror->store.location->display);
    }
    return SEEN_OK;
}

static seen_status mirror_size(sn_set *set, uint64_t *bytes) {
    sn_mirror *mirror = sn_mirror_behind(sn_bloom_of(set));
    SN_TRY(sn_mirror_lock(mirror));
    seen_status status = check_loaded(mirror);
    if (status == SEEN_OK) {
        status = sn_bloom_copy_size(&mirror->bits->filter->set, bytes);
    }
    return sn_mirror_unlock(mirror, status);
}

/* Copies the bits in memory without asking Redis, so it works after Redis has lost the filter. */
static seen_status copy_mirror(sn_set *set, sn_stored *to, sn_progress progress) {
    sn_mirror *mirror = sn_mirror_behind(sn_bloom_of(set));
    SN_TRY(sn_mirror_lock(mirror));
    seen_status status = check_loaded(mirror);
    if (status == SEEN_OK) {
        status = sn_bloom_copy(&mirror->bits->filter->set, to, progress);
    }
    return sn_mirror_unlock(mirror, status);
}

static const sn_set_ops operations = {.answer = sn_bloom_answer,
                                      .describe = describe,
                                      .close = sn_bloom_close,
                                      .max_items = sn_bloom_max_items,
                                      .clear = sn_bloom_clear,
                                      .doctor = sn_bloom_doctor,
                                      .copy_size = sn_bloom_copy_size,
                                      .copy = sn_bloom_copy,
                                      .merge_into = sn_bloom_merge_into,
                                      .merge_from_bloom = sn_bloom_merge_from_bloom,
                                      .load = load,
                                      .mirror_size = mirror_size,
                                      .copy_mirror = copy_mirror};

seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set) {
    SN_TRY(sn_bloom_open(stored, &operations, options, set));
    return sn_mirror_attach(sn_bloom_of(*set), !(options->flags & SEEN_READ_ONLY));
}

void sn_mirror_plan(seen_info *info) {
    info->log_bytes = info->flags & SEEN_INFO_MIRRORED ? sn_usual_log_size(info->bytes) : 0;
}
