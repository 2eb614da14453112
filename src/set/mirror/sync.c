/* Holds and syncs a mirror; see sync.h. */
#include "set/mirror/sync.h"

#include "set/mirror/heal.h"
#include "set/mirror/log.h"
#include "util/system.h"

enum {
    MAX_GAPS = 8 /* in one call */
};

void sn_mirror_hold(sn_mirror *mirror) {
    pthread_mutex_lock(&mirror->mutex);
    mirror->waiting_to_hold++;
    while (mirror->is_held) {
        pthread_cond_wait(&mirror->released, &mirror->mutex);
    }
    mirror->waiting_to_hold--;
    mirror->is_held = true;
    pthread_mutex_unlock(&mirror->mutex);
}

seen_status sn_mirror_release(sn_mirror *mirror, seen_status status) {
    pthread_mutex_lock(&mirror->mutex);
    mirror->is_held = false;
    pthread_cond_broadcast(&mirror->released);
    pthread_mutex_unlock(&mirror->mutex);
    return status;
}

seen_status sn_restore_base(sn_mirror *mirror) {
    bool restored = false;
    seen_status status = sn_base_audit(mirror->base, &restored);
    SN_TRY(restored ? sn_log_announce(mirror, (sn_log_record){.kind = SN_RECORD_BASE}) : SEEN_OK);
    return status == SEEN_ERR_LOST ? SEEN_OK : status;
}

/* Opens the base again. Its shards are then loaded as they are needed. The change may have been a
 * repair or a rollback, so the mirror first puts back the bits that it has. */
static seen_status refresh_base(sn_mirror *mirror) {
    SN_TRY(mirror->base != NULL && mirror->is_writable ? sn_restore_base(mirror) : SEEN_OK);
    sn_marks marks;
    SN_TRY(mirror->store->ops->read_marks(mirror->store, &marks));
    sn_base *fresh = NULL;
    SN_TRY(sn_has_base(&marks) ? sn_base_open(mirror->set.stored, &fresh) : SEEN_OK);
    sn_base *old = mirror->base;
    sn_begin_change(mirror);
    mirror->marks = marks;
    mirror->base = fresh;
    mirror->base_changes = mirror->state.base_changes;
    mirror->changes++;
    sn_end_change(mirror);
    sn_base_free(old);
    return SEEN_OK;
}

/* A filter with no tables has nothing to load, so a mirror that is watching it need not go back. */
static seen_status start_empty(sn_mirror *mirror) {
    sn_contents *contents;
    SN_TRY(sn_contents_new(&mirror->state, &contents));
    sn_begin_change(mirror);
    mirror->contents = contents;
    mirror->stage = SN_MIRRORING;
    sn_end_change(mirror);
    return SEEN_OK;
}

/* Gives the mirror a position, and contents if it needs them, and reads to the log's end. */
static seen_status catch_up(sn_mirror *mirror, bool needs_contents) {
    bool lacks_contents = needs_contents && mirror->stage == SN_WATCHING;
    if (sn_is_placed(mirror) && !lacks_contents) {
        return sn_log_read(mirror);
    }
    if (lacks_contents && mirror->state.tables.count == 0) {
        SN_TRY(start_empty(mirror));
    } else {
        SN_TRY(sn_log_seek(mirror, needs_contents ? SN_SEEK_CONTENTS : SN_SEEK_NEWEST));
    }
    SN_TRY(sn_log_read(mirror));
    /* No sector has been loaded yet, so the repairs so far do not concern these contents. */
    mirror->repairs = mirror->state.repairs;
    return SEEN_OK;
}

seen_status sn_mirror_sync(sn_mirror *mirror, bool needs_contents) {
    needs_contents |= mirror->contents != NULL || mirror->formers != NULL;
    SN_TRY(catch_up(mirror, needs_contents));
    for (int round = 0; needs_contents && !sn_is_current(mirror); round++) {
        SN_TRY(sn_log_limit_rounds(mirror, round));
        if (mirror->repairs != mirror->state.repairs) {
            return sn_log_leave(mirror, SN_SUSPECT);
        }
        SN_TRY(sn_base_is_current(mirror) ? sn_heal(mirror) : refresh_base(mirror));
    }
    if (needs_contents && mirror->fresh_until == 0) {
        sn_begin_change(mirror);
        sn_end_change(mirror);
    }
    return SEEN_OK;
}

seen_status sn_retry_at_gaps(sn_mirror *mirror, sn_work_fn *work, void *context) {
    for (int attempt = 1;; attempt++) {
        uint64_t gaps = mirror->gaps;
        seen_status status = work(mirror, context);
        if (status != SEEN_ERR_UNAVAILABLE || mirror->gaps == gaps || attempt == MAX_GAPS) {
            return status;
        }
    }
}

typedef struct synced_work {
    bool needs_contents;
    sn_work_fn *work;
    void *context;
} synced_work;

static seen_status sync_and_work(sn_mirror *mirror, void *context) {
    const synced_work *self = context;
    SN_TRY(sn_mirror_sync(mirror, self->needs_contents));
    return self->work != NULL ? self->work(mirror, self->context) : SEEN_OK;
}

seen_status sn_mirror_run(sn_mirror *mirror, bool needs_contents, sn_work_fn *work, void *context) {
    synced_work self = {needs_contents, work, context};
    sn_mirror_hold(mirror);
    return sn_mirror_release(mirror, sn_retry_at_gaps(mirror, sync_and_work, &self));
}

void sn_outlast_staleness(void) {
    /* The extra 2 ms are a margin, because clocks count only whole milliseconds. */
    sn_sleep_us(((uint64_t)SN_STALENESS_MS + 2) * 1000);
}
