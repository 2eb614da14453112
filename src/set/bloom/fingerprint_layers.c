/* Splits a pass by the kinds of its layers; see fingerprint_layers.h. */
#include "set/bloom/fingerprint_layers.h"

#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "set/subset.h"
#include "util/error.h"

/* A pass that is being made in parts. */
typedef struct split_pass {
    sn_store *store;
    sn_pass *whole;
    sn_subset open;    /* the items that are absent from all the layers so far */
    sn_hash *derived;  /* room for their hashes in a fingerprint layer */
    sn_failure outage; /* a master of a Cluster is down, but other items may get their answers */
} split_pass;

/* Has the store take the open items through the layers of one width, where 0 means the ordinary
 * layers. `part` says what is asked, and gets the outcome. */
static seen_status pass_width(split_pass *self, uint32_t width, sn_pass *part) {
    sn_pass *whole = self->whole;
    sn_layer layers[SN_MAX_LAYERS];
    part->layers = layers;
    part->layer_count = 0;
    for (size_t i = 0; i < whole->layer_count; i++) {
        if (whole->layers[i].fingerprint_width == width) {
            layers[part->layer_count++] = whole->layers[i];
        }
    }
    part->count = self->open.count;
    part->answers = memset(self->open.answers, SEEN_SKIPPED, self->open.count);
    seen_status status = self->store->ops->pass(self->store, part);
    part->layers = NULL;
    whole->rollback_hint = sn_max(whole->rollback_hint, part->rollback_hint);
    if (whole->layers[whole->layer_count - 1].fingerprint_width == width) {
        whole->stale = part->stale;
    }
    return status;
}

/* Answers the open items that the layers of one width have. Only those that they surely lack stay
 * open. */
static seen_status check_width(split_pass *self, uint32_t width) {
    sn_subset *open = &self->open;
    sn_hash *hashes = open->elements;
    for (size_t i = 0; width != 0 && i < open->count; i++) {
        self->derived[i] = sn_fingerprint_hash(hashes[i].place, width);
    }
    seen_status status =
        pass_width(self, width, &(sn_pass){.hashes = width != 0 ? self->derived : hashes});
    size_t kept = 0;
    for (size_t i = 0; i < open->count; i++) {
        if (open->answers[i] == SEEN_OLD) {
            self->whole->answers[open->indexes[i]] = SEEN_OLD;
        } else if (open->answers[i] == SEEN_NEW) {
            hashes[kept] = hashes[i];
            open->indexes[kept++] = open->indexes[i];
        }
    }
    open->count = kept;
    if (status == SEEN_ERR_UNAVAILABLE) {
        sn_failure_keep(&self->outage, status);
        return SEEN_OK;
    }
    return status;
}

/* Adds the open items to the last layer, unless an ordinary layer has them. */
static seen_status add_open_items(split_pass *self) {
    sn_pass *whole = self->whole;
    sn_pass part = {.add = true,
                    .has_shard_quotas = whole->has_shard_quotas,
                    .limit = whole->limit,
                    .hashes = self->open.elements};
    seen_status status = pass_width(self, 0, &part);
    whole->full = part.full;
    whole->counted_shards = part.counted_shards;
    whole->counted_items = part.counted_items;
    for (size_t i = 0; i < part.count; i++) {
        whole->answers[self->open.indexes[i]] = part.answers[i];
        if (sn_pass_wrote_to_sealed(&part, i)) {
            sn_pass_flag_sealed_write(whole, self->open.indexes[i]);
        }
    }
    free(part.wrote_to_sealed);
    return status;
}

static seen_status pass_in_parts(split_pass *self) {
    sn_pass *whole = self->whole;
    bool writes = whole->add && whole->layers[whole->layer_count - 1].fingerprint_width == 0;
    bool is_checked[65] = {[0] = writes}; /* by width; the add checks the ordinary layers itself */
    for (size_t i = 0; i < whole->layer_count && self->open.count > 0; i++) {
        uint32_t width = whole->layers[i].fingerprint_width;
        if (!is_checked[width]) {
            is_checked[width] = true;
            SN_TRY(check_width(self, width));
        }
    }
    if (self->open.count > 0 && writes) {
        SN_TRY(add_open_items(self));
    } else if (whole->add) {
        whole->full = self->open.count > 0;
    } else {
        for (size_t i = 0; i < self->open.count; i++) {
            whole->answers[self->open.indexes[i]] = SEEN_NEW;
        }
    }
    return sn_failure_restore(&self->outage);
}

static seen_status split(sn_store *store, sn_pass *pass) {
    split_pass self = {.store = store, .whole = pass};
    SN_TRY(sn_subset_gather(pass->hashes, sizeof(sn_hash), pass->answers, pass->count, SEEN_SKIPPED,
                            &self.open));
    self.derived = calloc(sn_max(pass->count, 1), sizeof *self.derived);
    seen_status status = self.derived != NULL ? pass_in_parts(&self) : sn_out_of_memory();
    free(self.derived);
    sn_subset_free(&self.open);
    return status;
}

seen_status sn_pass_over_layers(sn_store *store, sn_pass *pass) {
    for (size_t i = 0; i < pass->layer_count; i++) {
        if (pass->layers[i].fingerprint_width != 0) {
            return split(store, pass);
        }
    }
    return store->ops->pass(store, pass);
}
