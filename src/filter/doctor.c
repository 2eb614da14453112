/* Finding lost shards, and putting empty ones in their place. */
#include <inttypes.h>
#include <stdlib.h>

#include "filter/filter.h"
#include "util/error.h"

enum {
    MAX_NAMED_SHARDS = 20
};

typedef struct examination {
    seen_filter *filter;
    sn_reporter reporter;
    bool repair;
    uint64_t shards;
    uint64_t lost;
    uint64_t kept_items;
    double lost_items; /* estimated from the shards beside them */
} examination;

static seen_status treat_shard(examination *e, const sn_layer *layer, uint32_t shard,
                               const char *problem, bool sealed) {
    sn_store *store = e->filter->store;
    if (e->repair) {
        SN_TRY(store->ops->repair_shard(store, layer, shard, sealed));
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
    for (uint32_t shard = 0; shard < shards; shard++) {
        lost += states[shard].problem != NULL;
        items += states[shard].count;
    }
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

seen_status seen_doctor(seen_filter *filter, int repair, seen_finding_fn report, void *context) {
    SN_TRY(sn_filter_ready(filter, repair != 0));
    examination e = {.filter = filter, .reporter = {report, context}, .repair = repair != 0};
    sn_view view;
    SN_TRY(sn_view_live(filter, &view));
    for (size_t i = 0; i < view.count; i++) {
        SN_TRY(
            examine_layer(&e, &view.layers[i], view.layers[i].number + 1 < view.marks.at[SN_MADE]));
    }
    report_shards(&e);
    if (!filter->root.grows && e.kept_items > filter->full_count) {
        sn_report(&e.reporter, SEEN_RISK, "capacity",
                  "it has recorded %" PRIu64 " items, and is past its capacity of %" PRIu64
                  ", so more new items are taken for seen: move to a larger or growing filter",
                  e.kept_items, filter->root.capacity);
    }
    return filter->store->ops->advise(filter->store, &e.reporter);
}
