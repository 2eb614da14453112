/* Examines a Bloom filter for doctor. It reports the shards that are lost, and with `repair` puts
 * empty shards in their place. It then reports whether the filter has room to go on growing. */
#include "set/bloom/doctor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "set/bloom/chain.h"
#include "set/bloom/inspect.h"
#include "set/bloom/rollback.h"
#include "util/error.h"

enum {
    MAX_NAMED_SHARDS = 20, /* further lost shards are only counted */
    NEARLY_FULL_PERCENT = 80
};

/* One run of doctor, and its sums over the layers so far. */
typedef struct examination {
    sn_bloom *filter;
    const sn_reporter *reporter;
    bool repair;
    uint64_t shards;
    uint64_t lost_shards;
    uint64_t kept_items;
    double lost_items; /* estimated from the sound shards of the same layer */
    bool last_is_full; /* some new items would need a further layer */
} examination;

/* ---- Shards ---- */

/* Reports a lost shard, after replacing it if this is a repair. */
static seen_status handle_lost_shard(examination *self, const sn_layer *layer, uint32_t shard,
                                     const char *problem, bool sealed) {
    sn_store *store = self->filter->store;
    if (self->repair) {
        SN_TRY(sn_begin_forgetting(self->filter->store));
        SN_TRY(store->ops->repair_shard(store, layer, shard, sealed));
        SN_TRY(sn_end_forgetting(self->filter->store));
    }
    if (self->lost_shards++ < MAX_NAMED_SHARDS) {
        sn_report(self->reporter, self->repair ? SEEN_RISK : SEEN_BROKEN, "shards",
                  "shard %" PRIu32 " of layer %" PRIu64 " %s%s", shard, layer->number, problem,
                  self->repair ? ", and is now an empty one" : "");
    }
    return SEEN_OK;
}

/* Whether a layer with this many items would make an add grow the filter. */
static bool is_full(const sn_bloom *filter, const sn_layer *layer, uint64_t items,
                    bool any_shard_has_quota) {
    return sn_is_fixed_layer(filter->root, layer)
               ? items >= filter->full_count
               : any_shard_has_quota || layer->fingerprint_width != 0;
}

/* Adds one layer to the sums, and deals with its lost shards. A layer that was retired during the
 * examination is left out. */
static seen_status examine_layer(examination *self, const sn_layer *layer, bool sealed) {
    sn_shard_state *states;
    seen_status status = sn_survey_layer(self->filter, layer, false, &states);
    if (status != SEEN_OK) {
        bool retired = status == SEEN_ERR_LOST && sn_layer_was_retired(self->filter, layer);
        return retired ? SEEN_OK : status;
    }
    uint32_t shards = layer->geometry.shards;
    uint32_t lost = 0;
    uint64_t items = 0;
    bool any_shard_has_quota = false;
    for (uint32_t shard = 0; shard < shards; shard++) {
        lost += states[shard].problem != NULL;
        items += states[shard].count;
        any_shard_has_quota |= states[shard].count >= sn_shard_quota(layer);
    }
    self->last_is_full = is_full(self->filter, layer, items, any_shard_has_quota);
    if (lost == 0 || !sn_layer_was_retired(self->filter, layer)) {
        for (uint32_t shard = 0; shard < shards && status == SEEN_OK; shard++) {
            if (states[shard].problem != NULL) {
                status = handle_lost_shard(self, layer, shard, states[shard].problem, sealed);
            }
        }
        self->shards += shards;
        self->kept_items += items;
        self->lost_items +=
            lost < shards ? (double)items * lost / (shards - lost) : (double)layer->capacity;
    }
    free(states);
    return status;
}

/* Sums up all layers' shards in one finding. */
static void report_shards(const examination *self) {
    const sn_reporter *reporter = self->reporter;
    if (self->lost_shards == 0 && self->shards == 1) {
        sn_report(reporter, SEEN_FINE, "shards", "its one shard is sound");
        return;
    }
    if (self->lost_shards == 0) {
        sn_report(reporter, SEEN_FINE, "shards", "all %" PRIu64 " shards are sound", self->shards);
        return;
    }
    double items = self->lost_items + (double)self->kept_items;
    double lost_share =
        items > 0 ? self->lost_items / items : (double)self->lost_shards / (double)self->shards;
    if (self->repair) {
        sn_report(
            reporter, SEEN_RISK, "repair",
            "put back %" PRIu64 " of %" PRIu64
            " shards as empty ones: about %.1f%% of the items were forgotten, and are new again",
            self->lost_shards, self->shards, 100 * lost_share);
    } else {
        sn_report(reporter, SEEN_BROKEN, "shards",
                  "%" PRIu64 " of %" PRIu64
                  " shards are lost, with about %.1f%% of the items: restore "
                  "a backup, or let `seen doctor --repair` put back empty ones",
                  self->lost_shards, self->shards, 100 * lost_share);
    }
}

/* ---- Room ---- */

/* Says whether the filter refuses new items now, will do so soon, or has a limit further off. */
static void report_growth(const examination *self, const seen_info *info) {
    sn_room room = sn_bloom_room(self->filter, info);
    bool cannot_grow = room.refusal.status != SEEN_OK;
    bool expects_growth = self->filter->root->grows || info->layers > 1;
    bool store_lacks_room = cannot_grow && room.next_layer_bytes > 0;
    bool nearly_full =
        room.max_items > 0 && 100 * info->items >= NEARLY_FULL_PERCENT * room.max_items;
    if (cannot_grow && (room.needs_layer_now || self->last_is_full)) {
        sn_report(self->reporter, SEEN_BROKEN, "growth", "it is full, and refuses new items: %s",
                  room.refusal.message);
    } else if (nearly_full || (store_lacks_room && expects_growth)) {
        sn_report(self->reporter, SEEN_RISK, "growth",
                  "it has %" PRIu64 " items, and will refuse new ones from about %" PRIu64 ": %s",
                  info->items, room.max_items,
                  cannot_grow ? room.refusal.message
                              : "`seen copy --max-size` makes a copy with a larger max size");
    } else if (room.max_items > 0) {
        sn_report(self->reporter, SEEN_FINE, "growth",
                  "it has %" PRIu64 " items, and room for about %" PRIu64, info->items,
                  room.max_items);
    }
}

static seen_status examine_room(const examination *self) {
    seen_info info;
    SN_TRY(sn_bloom_measure(self->filter, SEEN_DETAIL_COUNTS, &info, NULL, NULL));
    if (info.flags & SEEN_INFO_OVER_CAPACITY) {
        /* The counts of an overfull layer fall short, so its bits give a better estimate. */
        SN_TRY(sn_bloom_measure(self->filter, SEEN_DETAIL_FILL, &info, NULL, NULL));
    }
    if (info.flags & SEEN_INFO_OVER_CAPACITY) {
        sn_report(self->reporter, SEEN_RISK, "capacity",
                  "an earlier release or a forced merge has overfilled it: it holds about %" PRIu64
                  " items, by an estimate from its bits, and its error rate is %.2g, not %.2g; "
                  "only a new filter can have the lower rate",
                  info.items, info.current_error_rate, info.error_rate);
    }
    report_growth(self, &info);
    return SEEN_OK;
}

/* ---- The whole examination ---- */

static seen_status examine_layers(examination *self) {
    sn_view view;
    SN_TRY(sn_view_get_live(self->filter, &view));
    for (size_t i = 0; i < view.count; i++) {
        bool has_successor = view.layers[i].number + 1 < view.marks.at[SN_MADE];
        SN_TRY(examine_layer(self, &view.layers[i], has_successor));
    }
    return SEEN_OK;
}

static seen_status examine_store(const examination *self) {
    sn_store *store = self->filter->store;
    return store->ops->examine != NULL ? store->ops->examine(store, self->repair, self->reporter)
                                       : SEEN_OK;
}

seen_status sn_bloom_doctor(sn_set *set, bool repair, const sn_reporter *reporter) {
    examination self = {.filter = sn_bloom_of(set), .reporter = reporter, .repair = repair};
    SN_TRY(examine_layers(&self));
    report_shards(&self);
    if (self.lost_shards == 0 || repair) {
        SN_TRY(examine_room(&self));
    }
    return examine_store(&self);
}

seen_status sn_doctor_layers(sn_bloom *filter, bool repair, const sn_reporter *reporter,
                             bool *changed) {
    examination self = {.filter = filter, .reporter = reporter, .repair = repair};
    seen_status status = examine_layers(&self);
    *changed = repair && self.lost_shards > 0;
    SN_TRY(status);
    if (self.shards > 0) {
        report_shards(&self);
    }
    return examine_store(&self);
}
