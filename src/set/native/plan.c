/* What a filter would come to, with no store. */
#include <inttypes.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/native/figures.h"
#include "set/native/native.h"
#include "set/native/parameters.h"
#include "util/error.h"

/* Every live generation is taken to be as large as the others. */
seen_status sn_native_plan(const seen_options *options, const uint64_t *items, seen_info *info) {
    sn_root root;
    SN_TRY(sn_root_from_options(options, &root));
    uint64_t all = items != NULL ? *items : root.capacity;
    if (all > 1000 * SEEN_MAX_CAPACITY) {
        return sn_fail(SEEN_ERR_ARGUMENT, "a plan takes at most 10^15 items");
    }
    size_t generations = root.window_ms != 0 ? SN_LIVE_GENERATIONS : 1;
    uint64_t wanted = root.window_ms != 0 ? all * 2 / 5 : all;
    sn_root one_generation = root;
    one_generation.max_size /= generations;
    seen_info total = sn_root_figures(&root);
    sn_layer layers[SN_MAX_LAYERS];
    size_t count = 0;
    uint64_t left = wanted;
    uint64_t taken;
    do {
        sn_layer *layer = &layers[count];
        if (count == SN_MAX_LAYERS / generations ||
            !sn_next_layer(&one_generation, layers, count, 0, total.bytes / generations, layer)) {
            return sn_fail(SEEN_ERR_FULL, "such a filter would be full at about %" PRIu64 " items",
                           (uint64_t)((double)all * (double)(wanted - left) / (double)wanted));
        }
        count++;
        taken = items != NULL ? sn_min(left, sn_layer_yield(&root, layer)) : left;
        left -= taken;
        seen_info one = sn_layer_figures(&root, layer);
        sn_set_load(&one, layer, (double)taken);
        for (size_t i = 0; i < generations; i++) {
            sn_add_figures(&total, &one);
        }
    } while (left > 0);
    total.items = all;
    sn_set_next_step(&total, &root, layers, count, taken);
    *info = total;
    return SEEN_OK;
}
