/* A filter's parameters: their defaults, and whether options agree with them. */
#ifndef SEEN_SET_NATIVE_PARAMETERS_H
#define SEEN_SET_NATIVE_PARAMETERS_H

#include "set/native/state.h"

/* The root that these options create, but for its id. */
seen_status sn_root_from_options(const seen_options *options, sn_root *root);
/* Fails if the place cannot hold such a filter. */
seen_status sn_check_place(const sn_root *root, const sn_location *location);
seen_status sn_check_max_size(const sn_root *root);
/* SEEN_ERR_MISMATCH, naming the parameter, unless each one set in `options` is the filter's. */
seen_status sn_match_options(const sn_native *filter, const seen_options *options);

#endif
