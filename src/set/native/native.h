/* The native layout: a chain of layers in a store. All here is the same for every store. */
#ifndef SEEN_SET_NATIVE_NATIVE_H
#define SEEN_SET_NATIVE_NATIVE_H

#include "place/advice.h"
#include "set/set.h"

sn_open_fn sn_native_open;

/* One whose store is not yet bound to a filter. Even on failure, close what it leaves. */
seen_status sn_native_new(const sn_location *location, bool writable, sn_native **filter);
void sn_native_close(sn_native *filter);

typedef struct sn_copy_plan {
    bool overwrite;
    seen_progress_fn progress;
    void *context;
    /* May be NULL. Copies whatever else belongs to the filter, before its bits. */
    seen_status (*carry)(void *load, sn_native *to);
    void *load;
} sn_copy_plan;

/* The public calls of these names. */
seen_status sn_native_plan(const seen_options *options, const uint64_t *items, seen_info *info);
seen_status sn_native_drop(const sn_location *location);
seen_status sn_native_clear(sn_native *filter);
seen_status sn_native_doctor(sn_native *filter, bool repair, sn_reporter reporter);
seen_status sn_native_copy(sn_native *from, const sn_location *to, seen_options *options,
                           const sn_copy_plan *plan);
seen_status sn_native_merge(sn_native *from, sn_native *into, bool force, seen_progress_fn progress,
                            void *context);

#endif
