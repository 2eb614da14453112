#include "set/native/resolve.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/schedule.h"
#include "set/native/chain.h"
#include "set/native/inspect.h"
#include "set/subset.h"
#include "util/error.h"

enum {
    SN_LATE = 0x80,
    /* A round that answers nothing has seen the chain change, which cannot go on for long. */
    MAX_IDLE_ROUNDS = 2 * SN_MAX_LAYERS,
    /* A large batch is added in pieces, as later rounds need copies of the rest. */
    FIRST_PIECE = 1 << 12
};

typedef struct resolver {
    sn_native *filter;
    bool add;
    const sn_hash *hashes;
    seen_answer *answers;
    size_t count;
    uint64_t now;
    bool must_measure; /* the filter is fixed, and may hold more than its capacity */
    /* A late item's answer is SN_LATE plus its index here: the layer where it last set bits. */
    uint64_t late_in[SN_MAX_LAYERS];
    sn_view view;
} resolver;

_Static_assert((int)SN_MAX_LAYERS <= (int)SN_LATE, "an answer has room for an index in late_in");

static bool is_late(seen_answer answer) {
    return answer >= SN_LATE;
}

static bool last_has_expired(const resolver *r) {
    return r->now >= sn_generation_expiry(&r->filter->root, sn_last_layer(&r->view)->generation);
}

static seen_status prepare_view(resolver *r) {
    sn_native *filter = r->filter;
    if (r->add && r->view.marks.at[SN_SEALED] != sn_last_layer(&r->view)->number) {
        SN_TRY(sn_view_refresh(filter, &r->view, true));
    }
    if (filter->root.window_ms == 0) {
        return SEEN_OK;
    }
    SN_TRY(sn_native_now(filter, &r->now));
    if (r->add) {
        SN_TRY(sn_chain_keep_time(filter, &r->view, r->now));
    } else if (last_has_expired(r)) {
        /* A check will not read that layer, so no seal would tell it of a newer one. */
        SN_TRY(sn_view_refresh(filter, &r->view, false));
    }
    return sn_check_skew(filter, sn_last_layer(&r->view), r->now);
}

/* The shards that a batch touched are a sample of the layer, and exact when it touched all. */
static bool may_be_overfull(const resolver *r, const sn_pass *pass) {
    const sn_layer *layer = sn_last_layer(&r->view);
    double share = (double)pass->counted_shards / layer->geometry.shards;
    double expected = share * (double)r->filter->full_count;
    double items = (double)pass->counted_items;
    return layer->level > 0 ||
           (2 * items > expected && items > expected - 4 * sqrt(expected * (1 - share)));
}

/* An older release, or a forced merge, may have overfilled the first layer. Counting tells, and
 * sets `over_capacity`. It is done once more when the filter has grown, and that layer is final. */
static void measure_first_layer(const resolver *r) {
    int due =
        sn_last_layer(&r->view)->level > 0 ? SN_MEASURED_AFTER_GROWTH : SN_MEASURED_BEFORE_GROWTH;
    if (atomic_load_explicit(&r->filter->measured, memory_order_relaxed) != due &&
        atomic_exchange(&r->filter->measured, due) != due) {
        (void)sn_check_whole(r->filter);
    }
}

/* Passes over the live layers from `first` on. */
static seen_status pass_layers(resolver *r, uint64_t first, sn_pass *pass) {
    sn_native *filter = r->filter;
    sn_layer live[SN_MAX_LAYERS];
    pass->layers = live;
    pass->layer_count = sn_live_layers(filter, &r->view, r->now, live);
    while (pass->layer_count > 0 && pass->layers->number < first) {
        pass->layers++;
        pass->layer_count--;
    }
    seen_status status = SEEN_OK;
    if (pass->layer_count > 0) {
        status = filter->store->ops->pass(filter->store, pass);
        if (pass->rollback_hint != SN_NO_HINT) {
            filter->omens |= 1U << pass->rollback_hint;
        }
    } else if (r->add) {
        pass->stale = true;
    } else {
        memset(pass->answers, SEEN_NEW, pass->count);
    }
    pass->layers = NULL;
    if (!r->add && pass->stale && !last_has_expired(r)) {
        sn_replace_answers(pass->answers, pass->count, SEEN_NEW, SEEN_SKIPPED);
    }
    r->must_measure |= !filter->root.grows && may_be_overfull(r, pass);
    return status;
}

/* Passes over with the items that have `wanted` for an answer. */
static seen_status run_round(resolver *r, seen_answer wanted, bool whole, sn_pass *pass) {
    sn_subset subset = {0};
    if (!whole) {
        SN_TRY(sn_subset_gather(r->hashes, sizeof(sn_hash), r->answers, r->count, wanted, &subset));
    }
    bool fixed = sn_is_fixed_layer(&r->filter->root, sn_last_layer(&r->view));
    *pass = (sn_pass){.add = r->add,
                      .bounded = !fixed,
                      .limit = fixed ? r->filter->full_count : 0,
                      .hashes = whole ? r->hashes : subset.elements,
                      .count = whole ? r->count : subset.count,
                      .answers = whole ? r->answers : subset.answers};
    /* A late item's own bits are in the layer that it came from, so it skips that. */
    uint64_t first = is_late(wanted) ? r->late_in[wanted - SN_LATE] + 1 : 0;
    seen_status status = pass_layers(r, first, pass);
    for (size_t i = 0; pass->wrote_to_sealed != NULL && i < pass->count; i++) {
        pass->answers[i] = pass->wrote_to_sealed[i] ? SN_LATE : pass->answers[i];
    }
    free(pass->wrote_to_sealed);
    if (pass->stale && memchr(pass->answers, SN_LATE, pass->count) != NULL) {
        uint64_t last = sn_last_layer(&r->view)->number;
        r->late_in[last % SN_MAX_LAYERS] = last;
        sn_replace_answers(pass->answers, pass->count, SN_LATE, SN_LATE + last % SN_MAX_LAYERS);
    }
    if (is_late(wanted)) {
        sn_replace_answers(pass->answers, pass->count, SEEN_SKIPPED, wanted);
    }
    sn_subset_finish(&subset, r->answers);
    return status;
}

static size_t count_open(const resolver *r) {
    size_t open = 0;
    for (size_t i = 0; i < r->count; i++) {
        open += r->answers[i] == SEEN_SKIPPED || is_late(r->answers[i]);
    }
    return open;
}

/* Returns SEEN_OK if what looked like loss was only a layer that expired under us, or was rolled
 * back. Others may since have made such a layer again, which only a second try shows. */
static seen_status explain_loss(resolver *r, bool first) {
    sn_failure loss = {0};
    sn_failure_keep(&loss, SEEN_ERR_LOST);
    sn_marks before = r->view.marks;
    seen_status status = sn_view_refresh(r->filter, &r->view, false);
    bool try_again =
        r->view.marks.epoch != before.epoch ||
        (first && count_open(r) > 0 && memchr(r->answers, SEEN_UNKNOWN, r->count) == NULL);
    try_again &= before.at[SN_MADE] > 1;
    if (status == SEEN_ERR_LOST ||
        (status == SEEN_OK && (try_again || r->view.marks.at[SN_RETIRED] > before.at[SN_RETIRED] ||
                               r->view.marks.at[SN_MADE] < before.at[SN_MADE]))) {
        return status;
    }
    return sn_failure_restore(&loss);
}

static seen_status follow_chain(resolver *r, const sn_pass *pass) {
    uint64_t made = r->view.marks.at[SN_MADE];
    sn_epoch epoch = r->view.marks.epoch; /* if it changes, a rollback may have taken the seal */
    if (pass->stale) {
        SN_TRY(sn_view_refresh(r->filter, &r->view, r->add));
        if (r->view.marks.at[SN_MADE] == made && r->view.marks.epoch == epoch) {
            return sn_fail(SEEN_ERR_LOST,
                           "%s has lost data: layer %" PRIu64 " is sealed, but the next is gone",
                           r->filter->location->display, made - 1);
        }
        return SEEN_OK;
    }
    return pass->full ? sn_chain_extend(r->filter, &r->view, r->now) : SEEN_OK;
}

/* Late items go first, those of one layer at a time. */
static seen_answer next_wanted(const resolver *r) {
    for (size_t i = 0; i < r->count; i++) {
        if (is_late(r->answers[i])) {
            return r->answers[i];
        }
    }
    return SEEN_SKIPPED;
}

static seen_status run_rounds(resolver *r) {
    size_t open = r->count;
    seen_answer wanted = SEEN_SKIPPED;
    int losses = 0;
    for (int idle = 0; idle < MAX_IDLE_ROUNDS; idle++) {
        if (open == 0) {
            return SEEN_OK;
        }
        SN_TRY(prepare_view(r));
        if (is_late(wanted) && r->late_in[wanted - SN_LATE] >= sn_last_layer(&r->view)->number) {
            /* A rollback has taken the successor, and perhaps these items' bits. */
            sn_replace_answers(r->answers, r->count, wanted, SEEN_UNKNOWN);
            open = count_open(r);
            wanted = next_wanted(r);
            continue;
        }
        sn_pass pass = {0};
        seen_status status = run_round(r, wanted, !is_late(wanted) && open == r->count, &pass);
        /* With no seal met and no late item from before, a quick search settles it. */
        bool done = pass.stale || is_late(wanted)
                        ? count_open(r) == 0
                        : memchr(r->answers, SEEN_SKIPPED, r->count) == NULL;
        if (status == SEEN_OK && done) {
            return SEEN_OK;
        }
        if (status == SEEN_ERR_LOST) {
            SN_TRY(explain_loss(r, losses++ == 0));
        } else {
            SN_TRY(status);
            SN_TRY(follow_chain(r, &pass));
        }
        size_t still_open = count_open(r);
        idle = still_open < open ? 0 : idle;
        open = still_open;
        wanted = next_wanted(r);
    }
    return sn_fail(SEEN_ERR_UNAVAILABLE, "%s keeps changing its layers",
                   r->filter->location->display);
}

static size_t piece_size(const resolver *r, size_t count) {
    if (!r->add) {
        return SIZE_MAX;
    }
    const sn_layer *last = sn_last_layer(&r->view);
    /* A piece that surely fits a fixed filter is written with no read first. */
    if (sn_is_fixed_layer(&r->filter->root, last) && count > last->capacity) {
        return sn_max(FIRST_PIECE, last->capacity / 2);
    }
    return sn_max(FIRST_PIECE, 2 * last->capacity);
}

seen_status sn_resolve(sn_native *filter, const sn_hash *hashes, size_t count, bool add,
                       seen_answer *answers) {
    resolver r; /* not zeroed, as the view is large */
    r.filter = filter;
    r.add = add;
    r.now = 0;
    r.must_measure = false;
    sn_view_load(filter, &r.view);
    seen_status outcome = SEEN_OK;
    for (size_t done = 0; done < count; done += r.count) {
        r.hashes = hashes + done;
        r.answers = answers + done;
        r.count = sn_min(count - done, piece_size(&r, count));
        seen_status status = run_rounds(&r);
        if (status != SEEN_OK) {
            for (size_t i = 0; i < r.count; i++) {
                r.answers[i] = is_late(r.answers[i]) ? SEEN_UNKNOWN : r.answers[i];
            }
            outcome = status;
            /* The next piece does not wait for that server again. */
            SN_TRY(status == SEEN_ERR_UNAVAILABLE && filter->location->place->fail_fast &&
                           r.view.count > 0
                       ? SEEN_OK
                       : status);
        }
    }
    if (r.must_measure && outcome == SEEN_OK) {
        measure_first_layer(&r);
    }
    return outcome;
}
