/* What every stored filter has, whatever form its items take: a store, a root with its id and its
 * parameters, a clock, and leases. Its queue and its stored fallback need nothing more than this
 * either. A kind of filter adds only a way to check and add hashes, and the work on whole filters
 * that set.h lists. Threads may share an sn_stored. */
#ifndef SEEN_SET_STORED_STORED_H
#define SEEN_SET_STORED_STORED_H

#include "set/set.h"
#include "store/store.h"
#include "util/memory.h"

struct sn_stored {
    const sn_location *location; /* outlives this struct */
    sn_store *store;             /* the file or the Redis that has the root */
    sn_root root;
    bool created;          /* by this handle, as it was opened */
    uint64_t lease_holder; /* a random number that names this handle in its leases */
    sn_scratch hash_space; /* where a batch's hashes go; it is kept from call to call */

    /* Unless it is NULL, a mirror calls this, perhaps on its own thread, before it puts back what a
     * rollback has lost. */
    void (*_Atomic before_healing)(void *context);
    void *healing_context;

    /* A test may set this, to replace the clock of a window, even while a mirror's thread runs. */
    uint64_t (*_Atomic test_clock)(void);
};

/* ---- Opening and dropping ---- */

/* Finds the filter's root, or creates one if the options allow that, and checks that the options
 * agree with it. `*stored` is set only on success. */
seen_status sn_stored_open(const sn_location *location, const seen_options *options,
                           sn_stored **stored);

/* Makes an sn_stored whose store is not bound to a filter yet. It is set only on success. */
seen_status sn_stored_new(const sn_location *location, bool writable, sn_stored **stored);

/* `stored` may be NULL. */
void sn_stored_close(sn_stored *stored);

/* Deletes the filter at `location`, even a damaged one, but nothing that is not a filter. */
seen_status sn_stored_drop(const sn_location *location);

/* ---- Copying ---- */

/* Starts a copy of `original`, whose items take `bytes`, by making an empty filter with a new id,
 * which is not visible at `location` yet. The options may give the copy another max size, and say
 * whether it is mirrored. `*copy` is set only on success, and must then be passed to
 * sn_stored_end_copy. */
seen_status sn_stored_begin_copy(const sn_stored *original, uint64_t bytes,
                                 const sn_location *location, const seen_options *options,
                                 bool overwrite, sn_stored **copy);

/* If `status`, the outcome of filling the copy, is SEEN_OK, this publishes the copy at its location
 * in one step. Otherwise it deletes the copy. It closes `copy`, and returns the final outcome. */
seen_status sn_stored_end_copy(sn_stored *copy, seen_status status, bool overwrite);

/* ---- The rest ---- */

/* Gives the Unix time in milliseconds, by which a window expires items. A filter with no window
 * needs no clock, and gets 0 with no I/O. */
seen_status sn_stored_now(const sn_stored *stored, uint64_t *now);

/* For doctor: reports on the filter's leases, and on settings of its place that could lose data. */
seen_status sn_stored_doctor(const sn_stored *stored, const sn_reporter *reporter);

#endif
