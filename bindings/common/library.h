/* The library's calls, as the Python and Java bindings make them. Each is safe on a thread that has
 * little stack left. Python and the JVM do not know how much stack the library needs, so without
 * this an overflow would crash the process. */
#ifndef SEEN_BINDINGS_LIBRARY_H
#define SEEN_BINDINGS_LIBRARY_H

#include <seen.h>
#include <stdbool.h>

/* Does what seen_open_r does. `*masters` becomes the number of Redis masters, and 0 for a file. */
seen_status library_open(const char *address, const seen_options *options, seen_filter **filter,
                         uint32_t *masters, seen_error *error);

/* Does what seen_inspect_r does. `*repeats` becomes the number of answers of SEEN_OLD that the
 * handle has given. */
seen_status library_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                            uint64_t *repeats, seen_error *error);

/* These do what seen_ask and seen_close do. */
seen_status library_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                        seen_error *error);
void library_close(seen_filter *filter);

/* ---- The queue ---- */

typedef struct taken_tasks {
    seen_task *tasks; /* to be freed with free() */
    size_t count;
    uint64_t lease_ms; /* their lease lasts at least this long */
} taken_tasks;

/* Does what seen_take does, but it succeeds if it got any task. The next take reports a failure
 * that lasts. */
seen_status library_take(seen_filter *filter, size_t most, const seen_terms *terms,
                         taken_tasks *taken, seen_error *error);

/* These do what the calls of the same names in seen.h do. */
seen_status library_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_error *error);
seen_status library_set_queue_policy(seen_filter *filter, const seen_terms *policy,
                                     seen_error *error);
seen_status library_get_queue_policy(seen_filter *filter, seen_terms *policy, seen_error *error);

/* Looks for a rollback of the queue, and offers again what that has lost. It then fills in
 * `counters`, even after a failure. */
seen_status library_check_offers(seen_filter *filter, seen_counters *counters, seen_error *error);

/* Chooses the entries that are in one of `states`. Unless `offsets` is NULL, it chooses only the
 * entries of some items, which are given as in seen_batch. */
typedef struct selection {
    uint32_t states;
    size_t count;
    const void *items;
    const uint64_t *offsets;
} selection;

typedef struct entry_list {
    seen_entry **entries;
    size_t count;
} entry_list;

/* Copies the first `limit` entries, which is 1 or more, into `list`. The caller must call
 * entry_list_free, even after a failure. The entries are copied because the library may run on a
 * thread that cannot call Python or Java. */
seen_status library_list_entries(seen_filter *filter, const selection *chosen, size_t limit,
                                 entry_list *list, seen_error *error);
void entry_list_free(entry_list *list);

/* Does what seen_remove_entries does if `remove` is set, and else what seen_retry_entries does. */
seen_status library_change_entries(seen_filter *filter, const selection *chosen, bool remove,
                                   uint64_t *changed, seen_error *error);

#endif
