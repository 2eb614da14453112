/* The structs that cross the public interface. Each starts with its size, so that a program and a
 * library of different releases can work together: fields that one side lacks count as zero. */
#ifndef SEEN_API_STRUCTS_H
#define SEEN_API_STRUCTS_H

#include "seen.h"

/* Fails unless `given` starts with a plausible size. The message names its `variable` and
 * `type`. */
seen_status sn_check_struct(const void *given, const char *variable, const char *type);

/* Copies the caller's struct into `ours`, of `size` bytes; NULL gives all zeros. It fails if the
 * caller has set a field that this release does not know. */
seen_status sn_receive_struct(const void *given, void *ours, size_t size, const char *variable,
                              const char *type);

/* Copies `ours`, of `size` bytes, into the caller's struct, whose size field stays as it is. */
void sn_deliver_struct(void *given, const void *ours, size_t size);

/* Receives the caller's options, which may be NULL, checks them, and fills in the time-out. */
seen_status sn_read_options(const seen_options *given, seen_options *options);

#endif
