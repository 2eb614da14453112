/* Filling in a seen_info, for a filter and for a plan alike. */
#ifndef SEEN_SET_NATIVE_FIGURES_H
#define SEEN_SET_NATIVE_FIGURES_H

#include "core/format.h"

seen_info sn_root_figures(const sn_root *root);
seen_info sn_layer_figures(const sn_root *root, const sn_layer *layer);
void sn_set_load(seen_info *info, const sn_layer *layer, double items);
void sn_add_figures(seen_info *total, const seen_info *layer);
/* Once `total` has all the live layers. */
void sn_set_next_step(seen_info *total, const sn_root *root, const sn_layer *layers, size_t count,
                      uint64_t items_in_last);

#endif
