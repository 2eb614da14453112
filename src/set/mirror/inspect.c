/* Works out the figures of a seen_info from what the log says of the tables. Each table is
 * described as a layer. */
#include "set/mirror/inspect.h"

#include <inttypes.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/tables.h"
#include "set/stored/parameters.h"

enum {
    /* About what a sector takes beyond its bytes. */
    REDIS_SECTOR_OVERHEAD = 4608,
    FILE_SECTOR_OVERHEAD = 256
};

/* ---- Figures that a filter and a plan share ---- */

static seen_info table_figures(const sn_root *root, const sn_table_info *table) {
    unsigned width = (unsigned)table->width;
    seen_info info = sn_root_figures(root);
    info.path = "mirror";
    info.capacity = sn_max(table->limit, table->items);
    info.error_rate = sn_table_error_rate(&(sn_table_info){.width = width, .items = info.capacity});
    info.layers = 1;
    info.shards = SN_SECTORS;
    info.bytes = sn_table_stored_size(width, table->items);
    info.worker_bytes = sn_table_memory_size(width, table->items);
    info.items = table->items;
    info.fill = (double)table->items / (double)sn_max(info.capacity, 1);
    info.current_error_rate = sn_table_error_rate(table);
    info.expires_ms = root->window_ms != 0 ? sn_generation_expiry(root, table->generation) : 0;
    return info;
}

/* Adds the live tables to `total`, which has the figures of the base. A filter with no live table
 * is described with the empty table that it is about to get. */
static void add_tables(seen_info *total, const sn_root *root, const sn_tables *tables, uint64_t now,
                       seen_layer_fn each_layer, void *context) {
    sn_tables live = {0};
    for (size_t i = 0; i < tables->count; i++) {
        if (tables->each[i].generation >= sn_first_live(root, now)) {
            live.each[live.count++] = tables->each[i];
        }
    }
    if (live.count == 0) {
        sn_usage usage = {.tables = &live, .base_bytes = total->bytes};
        usage.base_error_rate = root->window_ms == 0 ? total->current_error_rate : 0;
        live.each[0] = sn_next_table(root, usage, sn_generation_at(root, now));
        live.count = 1;
    }
    uint64_t items = 0;
    uint64_t capacity = 0;
    total->worker_bytes = total->bytes;
    for (size_t i = 0; i < live.count; i++) {
        seen_info table = table_figures(root, &live.each[i]);
        items += table.items;
        capacity += table.capacity;
        total->bytes += table.bytes;
        total->worker_bytes += table.worker_bytes;
        total->current_error_rate += table.current_error_rate * (1 - total->current_error_rate);
        if (each_layer != NULL) {
            each_layer(context, &table);
        }
    }
    total->path = "mirror";
    total->layers += (uint32_t)live.count;
    total->shards += SN_SECTORS;
    total->items += items;
    total->fill = (double)items / (double)sn_max(capacity, 1);
    total->next_step_items = total->next_step_bytes = 0;
}

/* What the store holds besides the tables' own bytes. Until the first checkpoint, it holds a log of
 * `log_bytes` in their place. */
static uint64_t bytes_beside(uint64_t table_bytes, uint64_t log_bytes, bool has_checkpoint,
                             bool is_in_redis) {
    uint64_t overhead = is_in_redis ? REDIS_SECTOR_OVERHEAD : FILE_SECTOR_OVERHEAD;
    return has_checkpoint ? log_bytes + SN_SECTORS * overhead
                          : log_bytes - sn_min(log_bytes, table_bytes);
}

/* ---- What a filter holds ---- */

/* The handle's own corrections come first, so that its count is exact. */
static seen_status note_state(sn_mirror *mirror, void *state) {
    SN_TRY(sn_log_surplus(mirror, true));
    *(sn_log_state *)state = mirror->state;
    return SEEN_OK;
}

static seen_status measure_log(sn_mirror *mirror, const sn_log_state *state, uint64_t *bytes) {
    sn_log_state start;
    SN_TRY(sn_log_read_state(mirror, false, &start));
    *bytes = bytes_beside(sn_tables_size(&state->tables, 0),
                          state->at.offset - sn_min(start.at.offset, state->at.offset),
                          state->saved[0].entry != 0, mirror->set.location->place->client != NULL);
    return SEEN_OK;
}

seen_status sn_mirror_describe(sn_set *set, seen_detail detail, seen_info *info,
                               seen_layer_fn each_layer, void *context) {
    sn_mirror *mirror = sn_mirror_of(set);
    sn_log_state state;
    seen_info total = sn_root_figures(mirror->root);
    uint64_t now = 0;
    if (detail == SEEN_DETAIL_CACHED) {
        sn_begin_lookup(mirror);
        state.tables.count = mirror->state.tables.count;
        memcpy(state.tables.each, mirror->state.tables.each,
               state.tables.count * sizeof *state.tables.each);
        total.bytes = mirror->base != NULL ? sn_base_size(mirror->base, now) : 0;
        total.layers = (uint32_t)(mirror->marks.at[SN_MADE] - mirror->marks.at[SN_RETIRED]);
        sn_end_lookup(mirror);
    } else {
        SN_TRY(sn_mirror_run(mirror, false, note_state, &state));
        SN_TRY(sn_stored_now(set->stored, &now));
        SN_TRY(sn_base_describe(set->stored, detail, &total, each_layer, context));
        SN_TRY(measure_log(mirror, &state, &total.log_bytes));
    }
    add_tables(&total, mirror->root, &state.tables, now, each_layer, context);
    total.rollbacks = mirror->rollbacks;
    total.flags = sn_root_figures(mirror->root).flags |
                  (total.rollbacks > 0 ? SEEN_INFO_ROLLED_BACK : 0) |
                  (set->stored->created ? SEEN_INFO_CREATED : 0) |
                  (mirror->lost_outcomes == 0 ? SEEN_INFO_SETTLES : 0) |
                  (total.current_error_rate > total.error_rate ? SEEN_INFO_OVER_CAPACITY : 0);
    *info = total;
    return SEEN_OK;
}

/* ---- How much more it can take ---- */

uint64_t sn_mirror_max_items(sn_set *set, const seen_info *info) {
    sn_mirror *mirror = sn_mirror_of(set);
    if (mirror->store->ops->check_room(mirror->store, SN_MAX_RECORD_SIZE) == SEEN_ERR_FULL) {
        return sn_max(info->items, 1); /* 0 would mean no limit */
    }
    if (info->max_size == 0) {
        return 0;
    }
    uint64_t now = 0; /* if the clock cannot be read, every table counts as live */
    (void)sn_stored_now(set->stored, &now);
    sn_begin_lookup(mirror);
    sn_tables tables = mirror->state.tables;
    sn_end_lookup(mirror);
    sn_usage usage = {.tables = &tables, .first_live = sn_first_live(mirror->root, now)};
    usage.base_bytes = info->bytes - sn_min(info->bytes, sn_tables_size(&tables, usage.first_live));
    uint64_t room = sn_fill_tables(mirror->root, &tables, usage,
                                   sn_generation_at(mirror->root, now), UINT64_MAX);
    return sn_max(info->items + room, 1);
}

/* ---- What a planned filter would come to ---- */

/* With a window, each generation gets two fifths of a window's items. The first generation is sized
 * without knowing that, so the plan goes on until that generation has expired. */
seen_status sn_mirror_plan(const seen_options *options, const uint64_t *items, seen_info *info) {
    sn_root root;
    uint64_t all_items;
    SN_TRY(sn_start_plan(options, items, &root, &all_items));
    bool has_window = root.window_ms != 0;
    uint64_t generation_items = has_window ? all_items * 2 / 5 : all_items;
    sn_tables tables = {0};
    uint64_t now = 0;
    for (uint64_t generation = 0; generation <= (has_window ? SN_LIVE_GENERATIONS : 0);
         generation++) {
        now = sn_generation_start(&root, generation);
        sn_usage usage = {.tables = &tables, .first_live = sn_first_live(&root, now)};
        uint64_t placed = sn_fill_tables(&root, &tables, usage, generation, generation_items);
        if (placed < generation_items) {
            return sn_fail(
                SEEN_ERR_FULL, "such a filter would be full at about %" PRIu64 " items",
                (uint64_t)((double)all_items * (double)placed / (double)generation_items));
        }
    }
    *info = sn_root_figures(&root);
    add_tables(info, &root, &tables, now, NULL, NULL);
    uint64_t length = sn_log_policy_for(info->bytes).length;
    uint64_t logged = info->items * sn_divide_up(sn_first_table(&root).width, 8);
    info->log_bytes =
        bytes_beside(info->bytes, sn_min(logged, length + length / 8), logged > length, true);
    info->items = all_items;
    return SEEN_OK;
}
