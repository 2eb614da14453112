/* Copies or merges a mirrored filter into a Bloom filter.
 *
 * The mirrored filter's base is Bloom layers already, and is copied or merged as any chain is. Each
 * table then becomes a fingerprint layer, which is appended to the chain. The first add of a new
 * item finds that layer full, and appends an ordinary layer.
 *
 * A table is read one sector at a time, in rising order, and that is the order of the layer's
 * shards too. So only one sector and one shard are in memory at once.
 *
 * A merge leaves out the fingerprints that the target's fingerprint layers have, so it reads each
 * table twice: to count those that are lacking, and to write them. A fingerprint cannot be looked
 * up in an ordinary layer, so an item that is there is stored and counted a second time. */
#include "set/bloom/from_fingerprints.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "core/kernel.h"
#include "core/schedule.h"
#include "set/bloom/chain.h"
#include "set/bloom/fingerprint_layers.h"
#include "set/bloom/inspect.h"
#include "set/bloom/merge.h"
#include "set/bloom/whole.h"
#include "set/stored/parameters.h"
#include "util/error.h"

enum {
    SECTORS = 256,
    AT_ONCE = 1 << 16 /* the most fingerprints that are looked up or set in one batch */
};

/* The state of one copy or merge. */
typedef struct conversion {
    const sn_fingerprints *from;
    sn_bloom *base; /* the chain of `from` */
    sn_bloom *to;
    sn_view view; /* of `to` */
    bool is_merge;
    bool force;
    uint64_t *lacking; /* for each table, how many of its fingerprints are yet to be written */
    sn_hash *hashes;   /* room for one batch */
    seen_answer *answers;
    sn_meter meter;
    uint64_t base_bytes;
} conversion;

/* ---- Progress ----
 *
 * The base counts for its size, and a sector for about its own size each time that it is read. */

static uint64_t sector_bytes(const sn_fingerprint_table *table) {
    return sn_divide_up(3 * table->items, SECTORS);
}

/* The work on the base has a meter of its own, which this turns into a part of the whole. */
typedef struct base_meter {
    conversion *whole;
    uint64_t start;
} base_meter;

static int report_base(void *context, uint64_t done, uint64_t total) {
    const base_meter *self = context;
    sn_meter *meter = &self->whole->meter;
    double part = (double)done / (double)sn_max(total, 1);
    meter->done = self->start + (uint64_t)(part * (double)self->whole->base_bytes);
    return sn_meter_advance(meter, 0) != SEEN_OK;
}

/* ---- Reading the fingerprints that the target lacks ---- */

/* Goes through one table. */
typedef struct reader {
    conversion *work;
    const sn_fingerprint_table *table;
    sn_view known; /* the layers in which the table's fingerprints can be looked up */
    unsigned next_sector;
    uint64_t *keys; /* those of the present sector that are lacking */
    size_t count;
    size_t taken;
} reader;

/* A fingerprint can be cut down to a narrower width. A layer of an earlier generation will not do,
 * since it would forget the item too soon. */
static void begin_reading(reader *self, conversion *work, const sn_fingerprint_table *table) {
    *self = (reader){.work = work, .table = table};
    for (size_t i = 0; work->is_merge && i < work->view.count; i++) {
        const sn_layer *layer = &work->view.layers[i];
        if (layer->fingerprint_width != 0 && layer->fingerprint_width <= table->width &&
            layer->generation >= table->generation) {
            self->known.layers[self->known.count++] = *layer;
        }
    }
}

static seen_status drop_known_keys(reader *self) {
    conversion *work = self->work;
    size_t kept = 0;
    size_t batch = sn_min(AT_ONCE, work->to->store->batch_limit);
    for (size_t first = 0; first < self->count; first += batch) {
        sn_pass pass = {.layers = self->known.layers,
                        .layer_count = self->known.count,
                        .hashes = work->hashes,
                        .count = sn_min(batch, self->count - first)};
        pass.answers = memset(work->answers, SEEN_SKIPPED, pass.count);
        for (size_t i = 0; i < pass.count; i++) {
            work->hashes[i] = (sn_hash){.place = self->keys[first + i]};
        }
        SN_TRY(sn_pass_over_layers(work->to->store, &pass));
        for (size_t i = 0; i < pass.count; i++) {
            if (pass.answers[i] != SEEN_OLD) {
                self->keys[kept++] = self->keys[first + i];
            }
        }
    }
    self->count = kept;
    return SEEN_OK;
}

static seen_status read_next_sector(reader *self) {
    const sn_fingerprints *from = self->work->from;
    free(self->keys);
    self->keys = NULL;
    self->count = self->taken = 0;
    SN_TRY(from->list(from, self->table, self->next_sector++, &self->keys, &self->count));
    SN_TRY(self->known.count > 0 ? drop_known_keys(self) : SEEN_OK);
    return sn_meter_advance(&self->work->meter, sector_bytes(self->table));
}

static seen_status count_lacking(conversion *self, size_t index) {
    reader table;
    begin_reading(&table, self, &self->from->tables[index]);
    seen_status status = SEEN_OK;
    while (table.next_sector < SECTORS && status == SEEN_OK) {
        status = read_next_sector(&table);
        self->lacking[index] += table.count;
    }
    free(table.keys);
    return status;
}

/* Sets the bits of the next fingerprints that fall in the shard, up to one batch of the present
 * sector. Returns how many there were. */
static size_t set_next_batch(reader *self, const sn_shard_read *shard) {
    const sn_geometry *geometry = &shard->layer->geometry;
    sn_hash *hashes = self->work->hashes;
    size_t count = 0;
    for (; count < AT_ONCE && self->taken < self->count; count++, self->taken++) {
        hashes[count] = sn_fingerprint_hash(self->keys[self->taken], self->table->width);
        if (sn_shard_of(geometry, hashes[count]) != shard->shard) {
            break;
        }
    }
    sn_bitmap bitmap = {.geometry = *geometry, .blocks = shard->blocks};
    (void)sn_kernel_run(&bitmap, hashes, count, true, self->work->answers);
    return count;
}

/* The `read` of an sn_shard_source, whose context is a reader. */
static seen_status build_shard(void *context, sn_shard_read *shard) {
    reader *self = context;
    memset(shard->blocks, 0, sn_blocks_size(&shard->layer->geometry));
    shard->count = 0;
    for (size_t set = 1; set > 0; shard->count += set) {
        while (self->taken == self->count && self->next_sector < SECTORS) {
            SN_TRY(read_next_sector(self));
        }
        set = set_next_batch(self, shard);
    }
    return SEEN_OK;
}

/* ---- Sizing the layers ---- */

/* The items and the collisions of the fingerprints that a generation is yet to get. */
static sn_load pending_load(const conversion *self, uint64_t generation) {
    sn_load load = {0};
    for (size_t i = 0; i < self->from->table_count; i++) {
        const sn_fingerprint_table *table = &self->from->tables[i];
        if (table->generation == generation) {
            load.items += self->lacking[i];
            load.error_rate += sn_collision_rate(table->width, (double)self->lacking[i]);
        }
    }
    return load;
}

/* The least error rate that those fingerprints can make do with. */
static double pending_error_rate(const void *context, uint64_t generation) {
    const conversion *self = context;
    sn_load pending = pending_load(self, generation);
    return pending.items > 0 ? pending.error_rate + sn_least_error_rate_left(self->to->root) : 0;
}

/* Sizes the layer for a table by what the target holds now, and fails if a merge has no room for
 * the layer's error rate. */
static seen_status plan_layer(conversion *self, size_t index, sn_layer *layer) {
    const sn_fingerprint_table *table = &self->from->tables[index];
    const sn_root *root = self->to->root;
    sn_load held;
    SN_TRY(sn_generation_load(self->to, &self->view, table->generation, &held));
    if (self->is_merge && !self->force) {
        SN_TRY(sn_check_merged_rate(self->to,
                                    held.error_rate + pending_error_rate(self, table->generation)));
    }
    sn_load pending = pending_load(self, table->generation);
    double left = sn_generation_error_limit(root) - held.error_rate - pending.error_rate;
    *layer = sn_fingerprint_layer(root, table->width, self->lacking[index],
                                  held.items + pending.items, left);
    layer->generation = table->generation;
    /* A copy of a mirrored filter may keep its tables' ids, so the filter's id is mixed in. */
    layer->origin = (uint32_t)((table->id ^ self->from->stored->root.id) & 0xffffff);
    return SEEN_OK;
}

/* Fails if the target's max size leaves no room for `bytes` more. */
static seen_status check_size(const conversion *self, uint64_t bytes) {
    uint64_t now;
    SN_TRY(sn_stored_now(self->to->set.stored, &now));
    bytes += sn_live_size(self->to, &self->view, now);
    uint64_t max_size = self->to->root->max_size;
    if (!self->is_merge && max_size != 0 && bytes > max_size) {
        return sn_fail(SEEN_ERR_FULL,
                       "as a Bloom filter, %s needs at least %" PRIu64
                       " bytes, which is more than its max size of %" PRIu64
                       "; `seen copy --max-size` gives the copy a larger one",
                       self->from->stored->location->display, bytes, max_size);
    }
    return self->force ? SEEN_OK : sn_check_merged_size(self->to, bytes);
}

/* Makes a merge's checks of the tables before anything is written. Gives their layers' size. */
static seen_status check_tables(conversion *self, uint64_t *bytes) {
    uint64_t now;
    SN_TRY(sn_stored_now(self->to->set.stored, &now));
    uint64_t layers = self->view.marks.at[SN_MADE] - self->view.marks.at[SN_SWEPT];
    *bytes = 0;
    for (size_t i = 0; i < self->from->table_count; i++) {
        if (self->lacking[i] > 0) {
            sn_layer layer;
            SN_TRY(plan_layer(self, i, &layer));
            SN_TRY(sn_check_skew(self->to, &layer, now));
            *bytes += sn_layer_size(&layer.geometry);
            layers++;
        }
    }
    if (*bytes > 0 && layers >= SN_MAX_LAYERS) {
        return sn_fail(SEEN_ERR_FULL,
                       "the merge would leave %s with no layer for new items: it can have only %d",
                       sn_bloom_name(self->to), SN_MAX_LAYERS);
    }
    return *bytes > 0 ? check_size(self, *bytes) : SEEN_OK;
}

/* ---- Writing ---- */

static bool is_same_layer(const sn_layer *a, const sn_layer *b) {
    return a->fingerprint_width == b->fingerprint_width && a->origin == b->origin &&
           a->generation == b->generation && a->capacity == b->capacity &&
           sn_geometry_equal(&a->geometry, &b->geometry);
}

/* Appends an empty layer for the table, and gives it with its number. A worker may append another
 * layer first, so this may take several tries. */
static seen_status append_layer(conversion *self, size_t index, sn_layer *layer) {
    for (int attempt = 0; attempt < SN_MAX_LAYERS; attempt++) {
        SN_TRY(sn_view_refresh(self->to, &self->view, true));
        SN_TRY(plan_layer(self, index, layer));
        SN_TRY(check_size(self, sn_layer_size(&layer->geometry)));
        layer->number = self->view.marks.at[SN_MADE];
        SN_TRY(sn_chain_append(self->to, &self->view, layer));
        uint64_t position = layer->number - self->view.marks.at[SN_RETIRED];
        if (position < self->view.count && is_same_layer(&self->view.layers[position], layer)) {
            return SEEN_OK;
        }
    }
    return sn_chain_keeps_changing(self->to);
}

/* Turns a table into a layer, and adds the fingerprints that it wrote to `*written`. */
static seen_status write_table(conversion *self, size_t index, uint64_t *written) {
    reader table;
    begin_reading(&table, self, &self->from->tables[index]);
    sn_layer layer;
    SN_TRY(append_layer(self, index, &layer));
    uint64_t items;
    seen_status status = sn_fill_layer(
        self->to, &layer, (sn_shard_source){.read = build_shard, .context = &table}, &items);
    free(table.keys);
    if (status == SEEN_OK && table.taken < table.count) {
        status = sn_fail(SEEN_ERR_FORMAT, "%s is damaged: its fingerprints are out of order",
                         self->from->stored->location->display);
    }
    if (status == SEEN_OK) {
        status = sn_verify_layer(self->to, &layer, items);
    }
    self->lacking[index] = 0;
    *written += items;
    /* If the layer was retired meanwhile, its items have expired or been cleared. */
    return status == SEEN_ERR_LOST && sn_layer_was_retired(self->to, &layer) ? SEEN_OK : status;
}

static seen_status write_tables(conversion *self, uint64_t *written) {
    for (size_t i = 0; i < self->from->table_count; i++) {
        if (self->lacking[i] > 0) {
            SN_TRY(write_table(self, i, written));
        }
    }
    return sn_meter_advance(&self->meter, self->meter.total - self->meter.done);
}

/* ---- Copying and merging ---- */

static seen_status count_items(conversion *self, uint64_t *items) {
    SN_TRY(sn_view_refresh(self->to, &self->view, true));
    *items = 0;
    for (size_t i = 0; i < self->view.count; i++) {
        sn_shard_state sum;
        SN_TRY(sn_sum_shards(self->to, &self->view.layers[i], false, &sum));
        *items += sum.count;
    }
    return SEEN_OK;
}

static seen_status copy(conversion *self) {
    bool has_fingerprints = false;
    for (size_t i = 0; i < self->from->table_count; i++) {
        self->lacking[i] = self->from->tables[i].items;
        has_fingerprints |= self->lacking[i] > 0;
    }
    /* The copy of an empty base is an empty first layer, which only an empty filter needs. */
    if (self->base_bytes > 0 || !has_fingerprints) {
        base_meter meter = {self, 0};
        SN_TRY(sn_bloom_copy(&self->base->set, self->to->set.stored,
                             (sn_progress){report_base, &meter}));
    }
    uint64_t written;
    uint64_t found;
    SN_TRY(count_items(self, &written));
    SN_TRY(write_tables(self, &written));
    /* The later layers may have made a server evict shards of the earlier layers. */
    SN_TRY(count_items(self, &found));
    return found == written ? SEEN_OK : sn_copy_went_back(self->to);
}

static seen_status merge(conversion *self) {
    SN_TRY(sn_view_refresh(self->to, &self->view, false));
    for (size_t i = 0; i < self->from->table_count; i++) {
        SN_TRY(count_lacking(self, i));
    }
    sn_table_share tables = {.error_rate = pending_error_rate, .context = self};
    SN_TRY(check_tables(self, &tables.bytes));
    if (self->base_bytes > 0) {
        base_meter meter = {self, self->meter.done};
        SN_TRY(sn_merge_chains(self->base, self->to, &tables, self->force,
                               (sn_progress){report_base, &meter}));
    }
    uint64_t written = 0;
    return write_tables(self, &written);
}

static seen_status convert_with_memory(conversion *self) {
    SN_TRY(sn_bloom_copy_size(&self->base->set, &self->base_bytes));
    self->meter.total = self->base_bytes;
    for (size_t i = 0; i < self->from->table_count; i++) {
        self->meter.total +=
            sector_bytes(&self->from->tables[i]) * SECTORS * (self->is_merge ? 2 : 1);
    }
    return self->is_merge ? merge(self) : copy(self);
}

static seen_status convert(conversion *self) {
    self->base = sn_bloom_new(self->from->stored, NULL);
    self->lacking = calloc(self->from->table_count + 1, sizeof *self->lacking);
    self->hashes = malloc(AT_ONCE * sizeof *self->hashes);
    self->answers = malloc(AT_ONCE * sizeof *self->answers);
    bool has_memory = self->to != NULL && self->base != NULL && self->lacking != NULL &&
                      self->hashes != NULL && self->answers != NULL;
    seen_status status = has_memory ? convert_with_memory(self) : sn_out_of_memory();
    free(self->answers);
    free(self->hashes);
    free(self->lacking);
    sn_bloom_free(self->base);
    return status;
}

seen_status sn_bloom_copy_fingerprints(const sn_fingerprints *from, sn_stored *to,
                                       sn_progress progress) {
    conversion self = {.from = from, .to = sn_bloom_new(to, NULL), .meter.progress = progress};
    seen_status status = convert(&self);
    sn_bloom_free(self.to);
    return status;
}

seen_status sn_bloom_merge_from_fingerprints(sn_set *set, const sn_fingerprints *from, bool force,
                                             sn_progress progress) {
    SN_TRY(sn_match_for_merge(from->stored, set->stored, true));
    return convert(&(conversion){.from = from,
                                 .to = sn_bloom_of(set),
                                 .is_merge = true,
                                 .force = force,
                                 .meter.progress = progress});
}
