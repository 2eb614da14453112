/* The mirrored filter as a set: its table, and how it is opened and closed. mirror.h explains the
 * filter. */
#include "set/mirror/mirror.h"

#include <stdlib.h>

#include "set/mirror/checkpoint.h"
#include "set/mirror/doctor.h"
#include "set/mirror/heal.h"
#include "set/mirror/inspect.h"
#include "set/mirror/items.h"
#include "set/mirror/load.h"
#include "set/mirror/log.h"
#include "set/mirror/sync.h"
#include "set/mirror/upkeep.h"
#include "set/mirror/whole.h"
#include "util/system.h"

/* ---- A mirror that has no position yet ---- */

static void free_mirror(sn_mirror *mirror) {
    sn_free_formers(mirror);
    sn_free_turn_buffers(mirror);
    sn_scratch_free(&mirror->load_space);
    sn_contents_free(mirror->contents);
    sn_base_free(mirror->base);
    sn_log_page_free(&mirror->page);
    free(mirror->batch);
    free(mirror);
}

/* It borrows `stored`. `*made` is set only on success. */
static seen_status new_mirror(sn_stored *stored, const sn_set_ops *ops, bool is_writable,
                              sn_mirror **made) {
    uint64_t first_tag;
    SN_TRY(sn_random(&first_tag));
    sn_mirror *mirror = calloc(1, sizeof *mirror);
    if (mirror == NULL) {
        return sn_out_of_memory();
    }
    mirror->set = (sn_set){ops, stored->location, stored};
    mirror->root = &stored->root;
    mirror->store = stored->store;
    mirror->log = stored->store->ops->log;
    mirror->is_writable = is_writable;
    mirror->process = sn_process_id();
    mirror->changes = 1;
    mirror->last_tag = first_tag;
    pthread_mutex_init(&mirror->mutex, NULL);
    pthread_cond_init(&mirror->released, NULL);
    pthread_rwlock_init(&mirror->lock, NULL);
    pthread_mutex_init(&mirror->change_mutex, NULL);
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&mirror->upkeep.woken, &steady);
    pthread_condattr_destroy(&steady);
    *made = mirror;
    return SEEN_OK;
}

/* ---- The table ---- */

/* In the child of a fork there is no background thread, and the mirror may be in the middle of a
 * change. Its pages are the parent's, so they are left alone. */
static void close_mirror(sn_set *set) {
    sn_mirror *mirror = sn_mirror_of(set);
    sn_stored *stored = set->stored;
    bool is_inherited = mirror->process != sn_process_id();
    if (!is_inherited) {
        sn_upkeep_finish(mirror);
    }
    if (!is_inherited || !mirror->is_held) {
        free_mirror(mirror);
    }
    sn_stored_close(stored);
}

static seen_status doctor(sn_set *set, bool repair, const sn_reporter *reporter) {
    sn_mirror *examiner;
    SN_TRY(new_mirror(set->stored, set->ops, repair, &examiner));
    seen_status status = sn_examine_mirror(examiner, repair, reporter);
    free_mirror(examiner);
    return status;
}

static const sn_set_ops operations = {.answer = sn_mirror_answer,
                                      .describe = sn_mirror_describe,
                                      .close = close_mirror,
                                      .max_items = sn_mirror_max_items,
                                      .clear = sn_mirror_clear,
                                      .doctor = doctor,
                                      .copy_size = sn_mirror_copy_size,
                                      .copy = sn_mirror_copy,
                                      .merge_into = sn_mirror_merge_into,
                                      .merge_from_bloom = sn_mirror_merge_from_bloom,
                                      .merge_from_fingerprints = sn_mirror_merge_from_fingerprints,
                                      .load = sn_mirror_load,
                                      .mirror_size = sn_mirror_mirror_size,
                                      .copy_mirror = sn_mirror_copy_mirror};

/* ---- Opening ---- */

/* Workers that race to do this write the same bytes, since the first tag is the filter's id. */
seen_status sn_mirror_begin(sn_stored *stored) {
    return sn_log_begin(stored, &(sn_log_state){.at.entry = 1, .tag = stored->root.id}, false);
}

/* Gives a new root its log. Any writer does this, since the root's creator may have died. If the
 * store can never hold a log, the root is deleted again. */
static seen_status finish_creating(sn_mirror *mirror) {
    if (!mirror->is_writable) {
        return sn_fail(SEEN_ERR_UNAVAILABLE,
                       "%s is still being created; if its creator died, any writer finishes it",
                       sn_mirror_name(mirror));
    }
    sn_failure failure = {0};
    sn_failure_keep(&failure, sn_mirror_begin(mirror->set.stored));
    bool is_hopeless = failure.status != SEEN_OK && failure.status != SEEN_ERR_UNAVAILABLE;
    sn_store *store = mirror->store;
    if (is_hopeless && mirror->set.stored->created &&
        store->ops->read_marks(store, &mirror->marks) == SEEN_OK &&
        mirror->marks.at[SN_LOG_BEGUN] == 0) {
        (void)store->ops->destroy(store);
    }
    return sn_failure_restore(&failure);
}

/* Fails if the log, a sector or a shard of the base is lost. */
static seen_status check_parts(sn_mirror *mirror) {
    SN_TRY(sn_log_seek(mirror, SN_SEEK_NEWEST));
    sn_audit audit;
    SN_TRY(sn_audit_sectors(mirror, &mirror->state, SN_GROUPS, &audit));
    for (unsigned sector = 0; sector < SN_SECTORS; sector++) {
        SN_TRY(audit.is_lost[sector] ? sn_lost_sector(mirror, sector) : SEEN_OK);
    }
    seen_info base;
    return sn_has_base(&mirror->marks)
               ? sn_base_describe(mirror->set.stored, SEEN_DETAIL_COUNTS, &base, NULL, NULL)
               : SEEN_OK;
}

seen_status sn_mirror_open(sn_stored *stored, const seen_options *options, sn_set **set) {
    sn_mirror *mirror;
    seen_status status =
        new_mirror(stored, &operations, !(options->flags & SEEN_READ_ONLY), &mirror);
    if (status != SEEN_OK) {
        sn_stored_close(stored);
        return status;
    }
    *set = &mirror->set;
    SN_TRY(mirror->store->ops->read_marks(mirror->store, &mirror->marks));
    if (mirror->marks.at[SN_LOG_BEGUN] == 0) {
        return finish_creating(mirror);
    }
    /* Whoever asks to create a filter must not hear that one with lost parts is ready. */
    if (options->flags & SEEN_CREATE) {
        return check_parts(mirror);
    }
    /* This state only serves SEEN_DETAIL_CACHED. A filter that lacks it must open, for doctor. */
    sn_log_state recent;
    status = sn_log_read_state(mirror, true, &recent);
    if (status == SEEN_OK) {
        mirror->state = recent;
    }
    return status == SEEN_ERR_LOST || status == SEEN_ERR_FORMAT ? SEEN_OK : status;
}
