#include "set/native/rollback.h"

#include "client/client.h"
#include "core/bytes.h"
#include "set/native/chain.h"
#include "set/native/resolve.h"
#include "util/error.h"
#include "util/system.h"

enum {
    HALF = SN_WITNESSES / 2,
    REST_MS = 1000 /* busy writers make counts fall all the time */
};

seen_status sn_announce_clear(sn_native *filter, bool ended) {
    sn_store *store = filter->store;
    sn_marks marks;
    SN_TRY(store->ops->read_marks(store, &marks));
    /* By the time, so that a clear differs from one that a rollback has undone. */
    uint64_t begun = sn_max(marks.at[SN_CLEARED], ended ? 0 : 2 * sn_unix_ms()) | 1;
    return store->ops->raise_mark(store, SN_CLEARED, begun + ended);
}

/* By `place`, so that they are spread over the shards. */
static size_t seat_of(sn_hash hash) {
    return sn_scale(hash.place, HALF);
}

static void keep_last(sn_witness *seats, sn_witness model, const sn_hash *hashes,
                      const seen_answer *answers, size_t count, seen_answer wanted) {
    for (int kept = 0; kept < 2 * HALF; kept++) {
        const seen_answer *found = memrchr(answers, wanted, count);
        if (found == NULL) {
            return;
        }
        count = (size_t)(found - answers);
        model.hash = hashes[count];
        seats[seat_of(model.hash)] = model;
    }
}

static void dismiss_witnesses(sn_native *filter) {
    memset(filter->witnesses, 0, sizeof filter->witnesses);
    filter->counted = filter->rollbacks;
    filter->dismissals++;
}

/* A witness that is new again, among these answers. A call that began before it was met may be
 * the very one that added it. */
static bool any_is_new(const sn_witness *witnesses, uint64_t serial, uint64_t now,
                       const sn_hash *hashes, const seen_answer *answers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (size_t seat = seat_of(hashes[i]); answers[i] == SEEN_NEW && seat < SN_WITNESSES;
             seat += HALF) {
            const sn_witness *witness = &witnesses[seat];
            if (witness->serial != 0 && witness->serial <= serial && now < witness->until &&
                memcmp(&witness->hash, &hashes[i], sizeof *hashes) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* `serial` is the last that was given out when the call with these answers began. */
static void look_into_omens(sn_native *filter, uint64_t serial, const sn_hash *hashes,
                            const seen_answer *answers, size_t count) {
    sn_witness witnesses[SN_WITNESSES];
    pthread_mutex_lock(&filter->witness_mutex);
    memcpy(witnesses, filter->witnesses, sizeof witnesses);
    bool due = (filter->omens & 1U << SN_NEW_SERVER) != 0 || sn_steady_ms() >= filter->rest_until;
    filter->omens &= due ? 0 : ~0U;
    uint64_t dismissals = filter->dismissals;
    pthread_mutex_unlock(&filter->witness_mutex);

    sn_hash asked[SN_WITNESSES];
    seen_answer told[SN_WITNESSES] = {SEEN_SKIPPED};
    size_t asked_count = 0;
    for (size_t i = 0; due && i < SN_WITNESSES; i++) {
        asked[asked_count] = witnesses[i].hash;
        asked_count += witnesses[i].serial != 0;
    }
    uint64_t began = sn_steady_ms();
    /* The caller's own items must not wait for a master that is down. */
    sn_client_set_optional(true);
    seen_status status = sn_resolve(filter, asked, asked_count, false, told);
    sn_client_set_optional(false);
    uint64_t now;
    if (sn_native_now(filter, &now) != SEEN_OK) {
        return;
    }
    bool forgotten = any_is_new(witnesses, serial, now, hashes, answers, count) ||
                     any_is_new(witnesses, UINT64_MAX, now, asked, told, asked_count);
    sn_view view; /* the chain may have gone back too, which must not count as a second rollback */
    sn_view_load(filter, &view);
    if (forgotten && sn_view_refresh(filter, &view, false) != SEEN_OK) {
        return;
    }

    pthread_mutex_lock(&filter->witness_mutex);
    if (forgotten && filter->dismissals == dismissals) {
        uint64_t cleared = view.marks.at[SN_CLEARED];
        bool rolled_back = cleared % 2 == 0 && cleared <= filter->cleared;
        filter->rollbacks += rolled_back && filter->rollbacks == filter->counted;
        filter->cleared = cleared;
        dismiss_witnesses(filter);
    }
    if (due) {
        filter->omens |= status == SEEN_OK ? 0 : 1U << SN_COUNT_FELL;
        uint64_t after = sn_steady_ms();
        filter->rest_until =
            forgotten || asked_count == 0 ? 0 : after + sn_max(REST_MS, 4 * (after - began));
    }
    pthread_mutex_unlock(&filter->witness_mutex);
}

seen_status sn_resolve_and_watch(sn_native *filter, const sn_hash *hashes, size_t count, bool add,
                                 seen_answer *answers) {
    uint64_t serial = filter->serial;
    uint64_t dismissals = filter->dismissals;
    uint64_t now;
    SN_TRY(sn_native_now(filter, &now));
    seen_status status = sn_resolve(filter, hashes, count, add, answers);
    if (filter->omens != 0 && (status == SEEN_OK || memchr(answers, SEEN_NEW, count) != NULL)) {
        sn_failure failure = {0};
        sn_failure_keep(&failure, status);
        look_into_omens(filter, serial, hashes, answers, count);
        (void)sn_failure_restore(&failure);
    }
    uint64_t window_ms = filter->root.window_ms;
    pthread_mutex_lock(&filter->witness_mutex);
    /* The chain has gone back, or the filter has been cleared. */
    if (filter->counted != filter->rollbacks || filter->store->cleared_mark > filter->cleared) {
        filter->cleared = sn_max(filter->cleared, filter->store->cleared_mark);
        dismiss_witnesses(filter);
    }
    /* What dismissed the others may have come after these answers too. */
    count = filter->dismissals == dismissals ? count : 0;
    sn_witness model = {.serial = ++filter->serial,
                        .until = window_ms != 0 ? now + window_ms : UINT64_MAX};
    keep_last(filter->witnesses, model, hashes, answers, add ? count : 0, SEEN_NEW);
    /* There is no telling when a window ends for an item that was only found. */
    keep_last(filter->witnesses + HALF, model, hashes, answers, window_ms == 0 ? count : 0,
              SEEN_OLD);
    pthread_mutex_unlock(&filter->witness_mutex);
    return status;
}
