/* Finding lost shards, and putting empty ones in their place. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/schedule.h"
#include "set/native/chain.h"
#include "set/native/inspect.h"
#include "set/native/native.h"
#include "set/native/rollback.h"
#include "set/native/room.h"
#include "util/error.h"

enum {
    MAX_NAMED_SHARDS = 20
};

typedef struct examination {
    sn_native *filter;
    sn_reporter reporter;
    bool repair;
    uint64_t shards;
    uint64_t lost;
    uint64_t kept_items;
    double lost_items; /* estimated from the shards beside them */
    bool last_is_full;
} examination;

static seen_status treat_shard(examination *e, const sn_layer *layer, uint32_t shard,
                               const char *problem, bool sealed) {
    sn_store *store = e->filter->store;
    if (e->repair) {
        SN_TRY(sn_announce_clear(e->filter, false));
        SN_TRY(store->ops->repair_shard(store, layer, shard, sealed));
        SN_TRY(sn_announce_clear(e->filter, true));
    }
    if (e->lost++ < MAX_NAMED_SHARDS) {
        sn_report(&e->reporter, e->repair ? SEEN_RISK : SEEN_BROKEN, "shards",
                  "shard %" PRIu32 " of layer %" PRIu64 " %s%s", shard, layer->number, problem,
                  e->repair ? ", and is now an empty one" : "");
    }
    return SEEN_OK;
}

static seen_status examine_layer(examination *e, const sn_layer *layer, bool sealed) {
    sn_shard_state *states;
    seen_status status = sn_survey_layer(e->filter, layer, false, &states);
    if (status != SEEN_OK) {
        return status == SEEN_ERR_LOST && sn_layer_retired(e->filter, layer) ? SEEN_OK : status;
    }
    uint32_t shards = layer->geometry.shards;
    uint32_t lost = 0;
    uint64_t items = 0;
    bool at_quota = false;
    for (uint32_t shard = 0; shard < shards; shard++) {
        lost += states[shard].problem != NULL;
        items += states[shard].count;
        at_quota |= states[shard].count >= sn_shard_quota(layer);
    }
    const sn_root *root = &e->filter->root;
    e->last_is_full = sn_is_fixed_layer(root, layer) ? items >= e->filter->full_count
                      : root->mirrored               ? items >= sn_layer_yield(root, layer)
                                                     : at_quota;
    if (lost == 0 || !sn_layer_retired(e->filter, layer)) {
        for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
            if (states[shard].problem != NULL) {
                status = treat_shard(e, layer, shard, states[shard].problem, sealed);
            }
        }
        e->shards += shards;
        e->kept_items += items;
        e->lost_items +=
            lost < shards ? (double)items * lost / (shards - lost) : (double)layer->capacity;
    }
    free(states);
    return status;
}

static void report_shards(const examination *e) {
    if (e->lost == 0 && e->shards == 1) {
        sn_report(&e->reporter, SEEN_FINE, "shards", "its one shard is sound");
        return;
    }
    if (e->lost == 0) {
        sn_report(&e->reporter, SEEN_FINE, "shards", "all %" PRIu64 " shards are sound", e->shards);
        return;
    }
    double items = e->lost_items + (double)e->kept_items;
    double share = 100 * (items > 0 ? e->lost_items / items : (double)e->lost / (double)e->shards);
    if (e->repair) {
        sn_report(
            &e->reporter, SEEN_RISK, "repair",
            "put back %" PRIu64 " of %" PRIu64
            " shards as empty ones: about %.1f%% of the items were forgotten, and are new again",
            e->lost, e->shards, share);
    } else {
        sn_report(&e->reporter, SEEN_BROKEN, "shards",
                  "%" PRIu64 " of %" PRIu64
                  " shards are lost, with about %.1f%% of the items: restore "
                  "a backup, or let `seen doctor --repair` put back empty ones",
                  e->lost, e->shards, share);
    }
}

/* Past its capacity a filter's counts fall short, so then it counts the bits, as info does. */
static seen_status examine_room(const examination *e) {
    sn_native *filter = e->filter;
    seen_info info;
    SN_TRY(sn_native_describe(&filter->set, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    if ((info.flags & SEEN_INFO_OVER_CAPACITY) != 0) {
        SN_TRY(sn_native_describe(&filter->set, SEEN_DETAIL_FILL, &info, NULL, NULL));
    }
    sn_report_room(filter, &info, e->last_is_full, &e->reporter);
    return SEEN_OK;
}

seen_status sn_native_doctor(sn_native *filter, bool repair, sn_reporter reporter) {
    examination e = {.filter = filter, .reporter = reporter, .repair = repair};
    sn_view view;
    SN_TRY(sn_view_live(filter, &view));
    for (size_t i = 0; i < view.count; i++) {
        SN_TRY(
            examine_layer(&e, &view.layers[i], view.layers[i].number + 1 < view.marks.at[SN_MADE]));
    }
    report_shards(&e);
    SN_TRY(e.lost == 0 || repair ? examine_room(&e) : SEEN_OK);
    sn_store *store = filter->store;
    if (store->lease_bytes > 0) {
        sn_report(&reporter, SEEN_FINE, "leases", "its leases take up to about %.1f MiB",
                  (double)store->lease_bytes / (1 << 20));
    }
    SN_TRY(store->ops->examine != NULL ? store->ops->examine(store, repair, &reporter) : SEEN_OK);
    return sn_advise(filter->location, &e.reporter);
}
