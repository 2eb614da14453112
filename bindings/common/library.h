/* The library's calls as both bindings make them. Each is safe on a thread with little stack left:
 * the caller's language cannot see how much the library needs, so an overflow would crash it. */
#ifndef SEEN_BINDINGS_LIBRARY_H
#define SEEN_BINDINGS_LIBRARY_H

#include <seen.h>

/* As seen_open_r. `*masters` is the number of Redis masters, and 0 for a file. */
seen_status library_open(const char *address, const seen_options *options, seen_filter **filter,
                         uint32_t *masters, seen_error *error);

/* As seen_inspect_r. `*repeats` is the number of answers of SEEN_OLD that the handle has given. */
seen_status library_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                            uint64_t *repeats, seen_error *error);

/* As seen_ask, seen_take_r, seen_inspect_queue_r and seen_close. */
seen_status library_ask(seen_filter *filter, const seen_batch *batch, seen_answer *answers,
                        seen_error *error);
seen_status library_take(seen_filter *filter, size_t most, const seen_terms *terms,
                         seen_task **tasks, size_t *count, seen_error *error);
seen_status library_inspect_queue(seen_filter *filter, seen_queue_info *info, seen_error *error);
void library_close(seen_filter *filter);

#endif
