#include "set/mirror/mirror.h"

#include "core/bytes.h"
#include "set/mirror/fold.h"
#include "set/mirror/store.h"
#include "set/mirror/sync.h"
#include "set/native/chain.h"
#include "set/native/inspect.h"
#include "set/native/items.h"
#include "util/error.h"

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    sn_mirror *mirror = sn_mirror_behind((sn_native *)set);
    SN_TRY(sn_native_describe(set, detail, info, each_layer, context));
    info->path = "mirror";
    if (detail != SEEN_DETAIL_CACHED) {
        sn_view view;
        sn_view_load((sn_native *)set, &view);
        SN_TRY(mirror->remote->ops->log->measure(mirror->remote, view.marks.at[SN_LOG_START],
                                                 view.marks.at[SN_LOG_MADE], &info->log_bytes));
    }
    info->rollbacks = sn_max(info->rollbacks, mirror->rollbacks); /* both may see the same one */
    info->flags |= (info->rollbacks > 0 ? SEEN_INFO_ROLLED_BACK : 0) |
                   (mirror->settles ? SEEN_INFO_SETTLES : 0);
    return SEEN_OK;
}

static sn_native *layers(sn_set *set) {
    return (sn_native *)set;
}

static void close_set(sn_set *set) {
    sn_native_close((sn_native *)set);
}

seen_status sn_open_mirrored_or_not(const sn_location *location, const seen_options *options,
                                    sn_set **set) {
    static const sn_set_ops operations = {sn_native_answer, describe, layers, close_set};
    SN_TRY(sn_native_open(location, options, set));
    sn_native *filter = (sn_native *)*set;
    if (!filter->root.mirrored) {
        return SEEN_OK;
    }
    SN_TRY(sn_mirror_attach(filter, !(options->flags & SEEN_READ_ONLY)));
    filter->set.ops = &operations;
    return SEEN_OK;
}

void sn_mirror_plan(seen_info *info) {
    info->log_bytes = info->flags & SEEN_INFO_MIRRORED ? sn_usual_log_size(info->bytes) : 0;
}

seen_status sn_mirror_load(sn_native *filter, seen_progress_fn progress, void *context) {
    sn_mirror *mirror = sn_mirror_behind(filter);
    if (mirror == NULL) {
        return SEEN_OK;
    }
    SN_TRY(sn_mirror_enter(mirror));
    mirror->progress = progress;
    mirror->context = context;
    seen_status status = sn_mirror_sync(mirror, true);
    mirror->progress = NULL;
    return sn_mirror_leave(mirror, status);
}

seen_status sn_mirror_save(sn_native *filter, const sn_location *to, const sn_copy_plan *plan) {
    sn_mirror *mirror = sn_mirror_behind(filter);
    SN_TRY(mirror != NULL ? sn_mirror_enter(mirror)
                          : sn_fail(SEEN_ERR_NOT_FOUND, "the filter is not mirrored"));
    seen_status status = mirror->whole && mirror->bits->count > 0
                             ? sn_native_copy(mirror->bits->filter, to, &(seen_options){0}, plan)
                             : sn_fail(SEEN_ERR_NOT_FOUND, "this handle has not loaded %s",
                                       filter->location->display);
    return sn_mirror_leave(mirror, status);
}
