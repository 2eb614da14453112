/* The caller's structs, which may be of an older or a newer version than ours. */
#ifndef SEEN_API_STRUCTS_H
#define SEEN_API_STRUCTS_H

#include "seen.h"

/* Copies them, checks them and fills in the place's defaults. `given` may be NULL. */
seen_status sn_read_options(const seen_options *given, seen_options *options);

/* For a struct that starts with its size. `type` is its name. */
seen_status sn_check_struct(const void *given, const char *variable, const char *type);
/* Fills the caller's from ours, of `size` bytes, and leaves its size as it is. */
void sn_deliver_struct(void *given, const void *ours, size_t size);

/* Takes in a struct of any version, or NULL for zeros. */
seen_status sn_receive_struct(const void *given, void *ours, size_t size, const char *variable,
                              const char *type);

#endif
