/* The library's calls, as the Python and Java bindings make them. Each is safe on a thread that has
 * little stack left. Python and the JVM do not know how much stack the library needs, so without
 * this an overflow would crash the process. */
#ifndef SEEN_BINDINGS_LIBRARY_H
#define SEEN_BINDINGS_LIBRARY_H

#include <seen.h>

/* Does what seen_open_r does. `*masters` becomes the number of Redis masters, and 0 for a file. */
seen_status library_open(const char *address, const seen_options *options, seen_filter **filter,
                         uint32_t *masters, seen_error *error);

/* Does what seen_inspect_r does. `*repeats` becomes the number of answers of SEEN_OLD that the
 * handle has given. */
seen_status library_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                            uint64_t *repeats, seen_error *error);

/* These do what seen_ask, seen_take_r, seen_inspect_queue_r and seen_close do. */
seen_status library_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                        seen_error *error);
seen_status library_take(seen_filter *filter, size_t most, const seen_terms *terms,
                         seen_task **tasks, size_t *count, seen_error *error);
seen_status library_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_error *error);
void library_close(seen_filter *filter);

#endif
