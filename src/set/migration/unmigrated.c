/* A set that stands for a filter before and after its migration; see unmigrated.h. Each call reads
 * the marks, and is then passed on: to the old filter until the migration, and from then on to a
 * mirror. A call that writes tries the migration first. */
#include "set/migration/unmigrated.h"

#include <inttypes.h>
#include <stdlib.h>

#include "set/migration/migrate.h"
#include "set/migration/old_filter.h"
#include "set/migration/old_log.h"
#include "set/mirror/mirror.h"
#include "util/error.h"

typedef struct unmigrated {
    sn_set set;
    seen_options options; /* for the mirror */
    sn_set *old;
    _Atomic(sn_set *) mirror; /* NULL until a call has found the filter migrated */
} unmigrated;

static unmigrated *unmigrated_of(sn_set *set) {
    return (unmigrated *)set;
}

/* ---- Choosing between the two sets ---- */

/* The old filter's store adds the log to whatever is read from it, so other work needs its own. */
static seen_status open_again(const unmigrated *self, sn_stored **stored) {
    const sn_stored *first = self->set.stored;
    SN_TRY(sn_stored_open(first->location, &self->options, stored));
    if ((*stored)->root.id != first->root.id) {
        sn_stored_close(*stored);
        (void)sn_store_replaced(first->store);
        return SEEN_ERR_LOST;
    }
    (*stored)->test_clock = first->test_clock;
    return SEEN_OK;
}

static seen_status migrate(const unmigrated *self, uint64_t *segments_given_up, sn_marks *marks) {
    sn_stored *stored;
    SN_TRY(open_again(self, &stored));
    seen_status status = sn_migrate(stored, segments_given_up, marks);
    sn_stored_close(stored);
    return status;
}

/* Racing threads each open a mirror, and the first that is ready stays. A writer's mirror is opened
 * under an epoch guard, for the reason that set/open.c gives. */
static seen_status open_mirror(unmigrated *self, sn_epoch migrated_in) {
    sn_stored *stored;
    SN_TRY(open_again(self, &stored));
    sn_set *fresh = NULL;
    sn_set *none = NULL;
    if (!(self->options.flags & SEEN_READ_ONLY)) {
        sn_epoch_guard_begin(migrated_in);
    }
    seen_status status = sn_mirror_open(stored, &self->options, &fresh);
    (void)sn_epoch_guard_end();
    if (status != SEEN_OK || !atomic_compare_exchange_strong(&self->mirror, &none, fresh)) {
        sn_set_close(fresh);
    }
    return status;
}

/* Reading the marks also keeps this set's store up to date with the filter's fallback. */
static seen_status choose(sn_set *set, bool writes, sn_set **chosen) {
    unmigrated *self = unmigrated_of(set);
    sn_store *store = set->stored->store;
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    if (!sn_is_migrated(&marks) && !writes) {
        *chosen = self->old;
        return SEEN_OK;
    }
    SN_TRY(sn_is_migrated(&marks) ? SEEN_OK : migrate(self, NULL, &marks));
    SN_TRY(self->mirror != NULL ? SEEN_OK : open_mirror(self, marks.epoch));
    *chosen = self->mirror;
    return SEEN_OK;
}

/* This is for the entries that do no I/O, or that must work after the filter has been lost. */
static sn_set *last_chosen(sn_set *set) {
    sn_set *mirror = unmigrated_of(set)->mirror;
    return mirror != NULL ? mirror : unmigrated_of(set)->old;
}

/* ---- The table ---- */

static seen_status answer(sn_set *set, const sn_request *request, const seen_item *items,
                          size_t count, seen_answer *answers) {
    SN_TRY(choose(set, request->verb != SEEN_VERB_CHECK, &set));
    return set->ops->answer(set, request, items, count, answers);
}

static seen_status describe(sn_set *set, seen_detail detail, seen_info *info,
                            seen_layer_fn each_layer, void *context) {
    sn_set *chosen = last_chosen(set);
    SN_TRY(detail == SEEN_DETAIL_CACHED ? SEEN_OK : choose(set, false, &chosen));
    return chosen->ops->describe(chosen, detail, info, each_layer, context);
}

static void close_set(sn_set *set) {
    unmigrated *self = unmigrated_of(set);
    sn_set_close(self->mirror);
    sn_set_close(self->old);
    free(self);
}

static uint64_t max_items(sn_set *set, const seen_info *info) {
    set = last_chosen(set);
    return set->ops->max_items(set, info);
}

static seen_status clear(sn_set *set) {
    SN_TRY(choose(set, true, &set));
    return set->ops->clear(set);
}

/* A repair first replaces the lost shards, since the migration writes to them. */
static seen_status doctor(sn_set *set, bool repair, const sn_reporter *reporter) {
    unmigrated *self = unmigrated_of(set);
    SN_TRY(choose(set, false, &set));
    SN_TRY(set->ops->doctor(set, repair, reporter));
    if (!repair || set != self->old) {
        return SEEN_OK;
    }
    uint64_t given_up = 0;
    SN_TRY(migrate(self, &given_up, &(sn_marks){0}));
    if (given_up > 0) {
        sn_report(reporter, SEEN_RISK, "repair",
                  "gave up %" PRIu64 " of the log's segments: the items that only they had were "
                  "forgotten, and are new again",
                  given_up);
    }
    sn_report(reporter, SEEN_FINE, "log", "it has been migrated from the format of seen 1.1");
    return SEEN_OK;
}

static seen_status copy_size(sn_set *set, uint64_t *bytes) {
    SN_TRY(choose(set, false, &set));
    return set->ops->copy_size(set, bytes);
}

/* A migration during the copy does no harm: the layers then have all that was added before it. */
static seen_status copy(sn_set *set, sn_stored *to, sn_progress progress) {
    SN_TRY(choose(set, false, &set));
    return set->ops->copy(set, to, progress);
}

static seen_status merge_into(sn_set *set, sn_set *into, bool force, sn_progress progress) {
    SN_TRY(choose(set, false, &set));
    return set->ops->merge_into(set, into, force, progress);
}

static seen_status merge_from_bloom(sn_set *set, struct sn_bloom *from, bool force,
                                    sn_progress progress) {
    SN_TRY(choose(set, true, &set));
    return set->ops->merge_from_bloom(set, from, force, progress);
}

static seen_status merge_from_fingerprints(sn_set *set, const struct sn_fingerprints *from,
                                           bool force, sn_progress progress) {
    SN_TRY(choose(set, true, &set));
    return set->ops->merge_from_fingerprints(set, from, force, progress);
}

static seen_status load(sn_set *set, sn_progress progress) {
    SN_TRY(choose(set, false, &set));
    return set->ops->load(set, progress);
}

static seen_status mirror_size(sn_set *set, uint64_t *bytes) {
    sn_set *mirror = unmigrated_of(set)->mirror;
    if (mirror == NULL) {
        return sn_fail(SEEN_ERR_NOT_FOUND,
                       "this handle keeps no mirror of %s, which seen 1.1 wrote",
                       set->location->display);
    }
    return mirror->ops->mirror_size(mirror, bytes);
}

static seen_status copy_mirror(sn_set *set, sn_stored *to, sn_progress progress) {
    SN_TRY(mirror_size(set, &(uint64_t){0}));
    set = last_chosen(set);
    return set->ops->copy_mirror(set, to, progress);
}

static const sn_set_ops operations = {.answer = answer,
                                      .describe = describe,
                                      .close = close_set,
                                      .max_items = max_items,
                                      .clear = clear,
                                      .doctor = doctor,
                                      .copy_size = copy_size,
                                      .copy = copy,
                                      .merge_into = merge_into,
                                      .merge_from_bloom = merge_from_bloom,
                                      .merge_from_fingerprints = merge_from_fingerprints,
                                      .load = load,
                                      .mirror_size = mirror_size,
                                      .copy_mirror = copy_mirror};

seen_status sn_unmigrated_open(sn_stored *stored, const seen_options *options, sn_set **set) {
    unmigrated *self = calloc(1, sizeof *self);
    if (self == NULL) {
        sn_stored_close(stored);
        return sn_out_of_memory();
    }
    self->set = (sn_set){&operations, stored->location, stored};
    self->options =
        (seen_options){.size = sizeof self->options, .flags = options->flags & SEEN_READ_ONLY};
    *set = &self->set;
    return sn_old_filter_open(stored, &self->old);
}
