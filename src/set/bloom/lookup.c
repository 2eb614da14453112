/* Takes a batch of hashes through the chain of layers until each has its answer.
 *
 * The store does the work, in a *pass* over the layers of the handle's view. Nearly always, one
 * pass answers every item. Otherwise the pass says why it could not, and the items that are still
 * open get another pass:
 *
 *   - If the last layer was full, this appends a layer first.
 *   - If the last layer was sealed, another worker has appended a layer, so this reads the chain.
 *
 * An item whose bits were written just after the seal is a special case. It was absent, but another
 * worker may be adding it to the next layer at this moment. So its add is *resumed* at the next
 * layer, which decides the winner. The resumed add skips the older layers, where it would find only
 * its own bits. Until then the item's answer is SEEN_UNKNOWN, which stands if the call fails. */
#include "set/bloom/lookup.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/bloom/chain.h"
#include "set/bloom/fingerprint_layers.h"
#include "set/bloom/inspect.h"
#include "set/subset.h"
#include "util/error.h"

enum {
    /* A pass that answers no item has met a change of the chain, and those are few. */
    MAX_IDLE_PASSES = 2 * SN_MAX_LAYERS,
    /* A large batch is added in pieces, of at least this many items; see piece_size. */
    SMALLEST_PIECE = 1 << 12
};

/* The state of one call. */
typedef struct lookup {
    sn_bloom *filter;
    bool add;
    uint64_t now;       /* by the window's clock, or 0 */
    bool seems_crowded; /* the filter is fixed, and may hold more than its capacity */

    /* The piece of the batch that is being answered. */
    const sn_hash *hashes;
    seen_answer *answers;
    size_t count;
    /* NULL until an add has to be resumed. Then, for each item, the number of the layer at which
     * its add is to be resumed, or 0 for none. */
    uint64_t *resume_at;

    sn_view view;
} lookup;

/* ---- Which items are open ---- */

static uint64_t resume_layer_of(const lookup *self, size_t item) {
    return self->resume_at != NULL ? self->resume_at[item] : 0;
}

/* Counts the items that need another pass. */
static size_t count_open(const lookup *self) {
    if (self->resume_at == NULL && memchr(self->answers, SEEN_SKIPPED, self->count) == NULL) {
        return 0; /* the usual case, found much faster than by counting */
    }
    size_t open = 0;
    for (size_t i = 0; i < self->count; i++) {
        open += self->answers[i] == SEEN_SKIPPED || resume_layer_of(self, i) != 0;
    }
    return open;
}

/* Returns a layer at which some add is to be resumed, or 0 if there is none. */
static uint64_t next_resume_layer(const lookup *self) {
    for (size_t i = 0; self->resume_at != NULL && i < self->count; i++) {
        if (self->resume_at[i] != 0) {
            return self->resume_at[i];
        }
    }
    return 0;
}

/* Whether a lost reply has left some item SEEN_UNKNOWN for good. */
static bool has_lost_reply(const lookup *self) {
    for (size_t i = 0; i < self->count; i++) {
        if (self->answers[i] == SEEN_UNKNOWN && resume_layer_of(self, i) == 0) {
            return true;
        }
    }
    return false;
}

/* ---- One pass ---- */

static bool last_layer_has_expired(const lookup *self) {
    uint64_t generation = sn_last_layer(&self->view)->generation;
    return self->now >= sn_generation_expiry(self->filter->root, generation);
}

/* Does what the chain needs before a pass: any sealing that is left undone, and a window's turn. */
static seen_status prepare_view(lookup *self) {
    sn_bloom *filter = self->filter;
    sn_view *view = &self->view;
    if (self->add && view->marks.at[SN_SEALED] != sn_last_layer(view)->number) {
        SN_TRY(sn_view_refresh(filter, view, true));
    }
    if (filter->root->window_ms == 0) {
        return SEEN_OK;
    }
    SN_TRY(sn_stored_now(filter->set.stored, &self->now));
    if (self->add) {
        SN_TRY(sn_chain_advance_window(filter, view, self->now));
    } else if (last_layer_has_expired(self)) {
        /* A check does not read an expired layer, so no seal would tell it of a newer layer. */
        SN_TRY(sn_view_refresh(filter, view, false));
    }
    return sn_check_skew(filter, sn_last_layer(view), self->now);
}

/* Whether a fixed filter has grown, or its first layer may be full. The shards that the pass has
 * counted are a sample of that layer, so their sum may fall short by four standard deviations. */
static bool seems_crowded(const lookup *self, const sn_pass *pass) {
    const sn_layer *layer = sn_last_layer(&self->view);
    if (layer->level > 0) {
        return true;
    }
    double sampled = (double)pass->counted_shards / layer->geometry.shards;
    double when_full = sampled * (double)self->filter->full_count;
    double found = (double)pass->counted_items;
    return found > when_full / 2 && found > when_full - 4 * sqrt(when_full * (1 - sampled));
}

/* Has the store make a pass over the live layers whose numbers are at least `first_layer`. The
 * caller has set the pass's hashes, count and answers. */
static seen_status ask_store(lookup *self, uint64_t first_layer, sn_pass *pass) {
    sn_bloom *filter = self->filter;
    bool is_fixed = sn_is_fixed_layer(filter->root, sn_last_layer(&self->view));
    pass->add = self->add;
    pass->has_shard_quotas = !is_fixed;
    pass->limit = is_fixed ? filter->full_count : 0;
    sn_layer live[SN_MAX_LAYERS];
    pass->layers = live;
    pass->layer_count = sn_live_layers(filter, &self->view, self->now, live);
    while (pass->layer_count > 0 && pass->layers->number < first_layer) {
        pass->layers++;
        pass->layer_count--;
    }

    seen_status status = SEEN_OK;
    if (pass->layer_count > 0) {
        status = sn_pass_over_layers(filter->store, pass);
    } else if (self->add) {
        pass->stale = true;
    } else {
        memset(pass->answers, SEEN_NEW, pass->count); /* the window has forgotten everything */
    }
    pass->layers = NULL;

    if (pass->rollback_hint != SN_NO_HINT) {
        filter->watch.hints |= 1U << pass->rollback_hint;
    }
    if (!self->add && pass->stale && !last_layer_has_expired(self)) {
        /* An item that these layers lack may be in the newer layer. */
        sn_replace_answers(pass->answers, pass->count, SEEN_NEW, SEEN_SKIPPED);
    }
    if (!filter->root->grows && seems_crowded(self, pass)) {
        self->seems_crowded = true;
    }
    return status;
}

/* Records that the adds which wrote to a sealed layer must be resumed at the next layer, and frees
 * the pass's flags. `indexes` has the position in the piece of each of the pass's items, or is NULL
 * if the pass had the whole piece. If memory runs out, the flagged items stay SEEN_UNKNOWN. */
static void resume_sealed_writes(lookup *self, sn_pass *pass, const size_t *indexes) {
    if (pass->wrote_to_sealed == NULL) {
        return;
    }
    if (self->resume_at == NULL) {
        self->resume_at = calloc(self->count, sizeof *self->resume_at);
    }
    for (size_t i = 0; self->resume_at != NULL && i < pass->count; i++) {
        if (pass->wrote_to_sealed[i]) {
            size_t item = indexes != NULL ? indexes[i] : i;
            self->resume_at[item] = sn_last_layer(&self->view)->number + 1;
        }
    }
    free(pass->wrote_to_sealed);
}

/* Makes a pass with the items that have no answer. There are `open` such items. */
static seen_status pass_unanswered(lookup *self, size_t open, sn_pass *pass) {
    if (open == self->count) {
        *pass = (sn_pass){.hashes = self->hashes, .count = self->count, .answers = self->answers};
        seen_status status = ask_store(self, 0, pass);
        resume_sealed_writes(self, pass, NULL);
        return status;
    }
    sn_subset subset;
    SN_TRY(sn_subset_gather(self->hashes, sizeof(sn_hash), self->answers, self->count, SEEN_SKIPPED,
                            &subset));
    *pass = (sn_pass){.hashes = subset.elements, .count = subset.count, .answers = subset.answers};
    seen_status status = ask_store(self, 0, pass);
    resume_sealed_writes(self, pass, subset.indexes);
    sn_subset_finish(&subset, self->answers);
    return status;
}

/* Makes a pass with the items whose adds are to be resumed at `layer`. There are at most `open`
 * such items. */
static seen_status pass_resumed(lookup *self, uint64_t layer, size_t open, sn_pass *pass) {
    sn_subset subset;
    SN_TRY(sn_subset_init(&subset, sizeof(sn_hash), open));
    for (size_t i = 0; i < self->count; i++) {
        if (self->resume_at[i] == layer) {
            sn_subset_append(&subset, self->hashes, i);
        }
    }
    *pass = (sn_pass){.hashes = subset.elements, .count = subset.count, .answers = subset.answers};
    seen_status status = SEEN_OK;
    if (layer <= sn_last_layer(&self->view)->number) {
        status = ask_store(self, layer, pass);
    } else {
        /* A rollback has taken that layer away, and perhaps these items' bits too. */
        memset(subset.answers, SEEN_UNKNOWN, subset.count);
    }
    for (size_t i = 0; i < subset.count; i++) {
        if (subset.answers[i] != SEEN_SKIPPED) {
            self->answers[subset.indexes[i]] = subset.answers[i];
            self->resume_at[subset.indexes[i]] = 0;
        }
    }
    resume_sealed_writes(self, pass, subset.indexes);
    sn_subset_free(&subset);
    return status;
}

/* ---- Between passes ---- */

/* After a pass that left items open, gets the layer that they need. */
static seen_status get_next_layer(lookup *self, const sn_pass *pass) {
    if (!pass->stale) {
        return pass->full ? sn_chain_grow(self->filter, &self->view, self->now) : SEEN_OK;
    }
    sn_marks before = self->view.marks;
    SN_TRY(sn_view_refresh(self->filter, &self->view, self->add));
    const sn_marks *after = &self->view.marks;
    /* If the server has changed, a rollback may have undone the seal along with the next layer. */
    if (after->at[SN_MADE] == before.at[SN_MADE] && after->epoch == before.epoch) {
        return sn_fail(SEEN_ERR_LOST,
                       "%s has lost data: layer %" PRIu64 " is sealed, but the next is gone",
                       sn_bloom_name(self->filter), before.at[SN_MADE] - 1);
    }
    return SEEN_OK;
}

/* After a pass that found a shard missing, reads the chain again. Returns SEEN_OK if the shard's
 * layer may just have been retired or rolled back, so that another pass is worth making. Otherwise
 * it returns the pass's error. */
static seen_status rule_out_loss(lookup *self, bool is_first_loss) {
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks before = self->view.marks;
    seen_status status = sn_view_refresh(self->filter, &self->view, false);
    if (status != SEEN_OK) {
        return status == SEEN_ERR_LOST ? status : sn_failure_restore(&loss);
    }
    const sn_marks *after = &self->view.marks;
    bool was_retired = after->at[SN_RETIRED] > before.at[SN_RETIRED];
    bool was_rolled_back = after->at[SN_MADE] < before.at[SN_MADE];
    /* Other workers may have made a rolled-back layer again, so that the marks look unchanged. Only
     * a further pass shows that. It cannot happen to a filter's first layer. */
    bool may_be_remade = before.at[SN_MADE] > 1 &&
                         (after->epoch != before.epoch ||
                          (is_first_loss && count_open(self) > 0 && !has_lost_reply(self)));
    return was_retired || was_rolled_back || may_be_remade ? SEEN_OK : sn_failure_restore(&loss);
}

/* Makes passes until every item of the piece has its answer. Resumed adds go first. */
static seen_status answer_piece(lookup *self) {
    size_t open = self->count;
    int losses = 0;
    for (int idle_passes = 0; idle_passes < MAX_IDLE_PASSES; idle_passes++) {
        SN_TRY(prepare_view(self));
        sn_pass pass = {0};
        uint64_t resume_layer = next_resume_layer(self);
        seen_status status = resume_layer != 0 ? pass_resumed(self, resume_layer, open, &pass)
                                               : pass_unanswered(self, open, &pass);
        size_t still_open = count_open(self);
        if (status == SEEN_ERR_LOST) {
            status = rule_out_loss(self, losses++ == 0);
        } else if (status == SEEN_OK && still_open > 0) {
            status = get_next_layer(self, &pass);
        }
        if (status != SEEN_OK || still_open == 0) {
            return status;
        }
        if (still_open < open) {
            idle_passes = 0;
        }
        open = still_open;
    }
    return sn_chain_keeps_changing(self->filter);
}

/* ---- The whole batch ---- */

/* How many items of a batch of `count` to take next. Each further pass copies the items that are
 * still open, so an add takes not many more than the last layer can hold. */
static size_t piece_size(const lookup *self, size_t count) {
    if (!self->add) {
        return SIZE_MAX;
    }
    const sn_layer *last = sn_last_layer(&self->view);
    /* A piece that surely fits into a fixed filter can be written without being read first. */
    if (sn_is_fixed_layer(self->filter->root, last) && count > last->capacity) {
        return sn_max(SMALLEST_PIECE, last->capacity / 2);
    }
    return sn_max(SMALLEST_PIECE, 2 * last->capacity);
}

/* An older release or a forced merge may have overfilled a fixed filter's first layer. Counting all
 * shards shows that, and sets `over_capacity`. A handle counts once when the layer seems full, and
 * once more after the filter has grown, since the layer then takes no more items. */
static void count_first_layer_once(const lookup *self) {
    bool has_grown = sn_last_layer(&self->view)->level > 0;
    int due = has_grown ? SN_COUNTED_AFTER_GROWTH : SN_COUNTED_BEFORE_GROWTH;
    if (atomic_load_explicit(&self->filter->counted, memory_order_relaxed) != due &&
        atomic_exchange(&self->filter->counted, due) != due) {
        (void)sn_bloom_check_shards(self->filter);
    }
}

seen_status sn_bloom_lookup(sn_bloom *filter, bool add, const sn_hash *hashes, size_t count,
                            seen_answer *answers) {
    lookup self; /* an initializer would zero the large view, which is slow for a single item */
    self.filter = filter;
    self.add = add;
    self.now = 0;
    self.seems_crowded = false;
    sn_view_get(filter, &self.view);
    seen_status outcome = SEEN_OK;
    for (size_t done = 0; done < count; done += self.count) {
        self.hashes = hashes + done;
        self.answers = answers + done;
        self.count = sn_min(count - done, piece_size(&self, count));
        self.resume_at = NULL;
        seen_status status = answer_piece(&self);
        free(self.resume_at);
        if (status == SEEN_OK) {
            continue;
        }
        /* With SEEN_FAIL_FAST, the later pieces do not wait for a master that is down, and so can
         * still get the answers of the other masters. But they need a view, which a failed reading
         * of the chain may have left empty. */
        if (status != SEEN_ERR_UNAVAILABLE || !filter->set.location->place->fail_fast ||
            self.view.count == 0) {
            return status;
        }
        outcome = status;
    }
    if (self.seems_crowded && outcome == SEEN_OK) {
        count_first_layer_once(&self);
    }
    return outcome;
}
