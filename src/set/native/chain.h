/* The chain of layers: reading it, appending to it and retiring from it. */
#ifndef SEEN_SET_NATIVE_CHAIN_H
#define SEEN_SET_NATIVE_CHAIN_H

#include "set/native/state.h"

seen_status sn_native_now(sn_native *filter, uint64_t *now);
/* Fails if the layer's generation is further ahead of the filter's clock than skew explains. */
seen_status sn_check_skew(sn_native *filter, const sn_layer *layer, uint64_t now);
void sn_view_load(sn_native *filter, sn_view *view);
/* Reads the chain again. With `settle`, also finishes sealing that another worker began, as a
 * writer must before it reads any block. */
seen_status sn_view_refresh(sn_native *filter, sn_view *view, bool settle);
/* Reads the chain again, and keeps only the live layers in the view. */
seen_status sn_view_live(sn_native *filter, sn_view *view);
/* The unexpired layers. `live` may be view->layers. */
size_t sn_live_layers(const sn_native *filter, const sn_view *view, uint64_t now, sn_layer *live);
uint64_t sn_live_size(const sn_native *filter, const sn_view *view, uint64_t now);
/* Tells a layer that went because it expired, or was cleared away, from one that is lost. */
bool sn_layer_retired(sn_native *filter, const sn_layer *layer);

/* Puts `layer` after the view's last, unless another worker's got there first, and refreshes. */
seen_status sn_chain_append(sn_native *filter, sn_view *view, const sn_layer *layer);
uint64_t sn_present_generation(const sn_native *filter, const sn_view *view, uint64_t now);
/* Appends the next layer of the present generation. */
seen_status sn_chain_extend(sn_native *filter, sn_view *view, uint64_t now);
/* Deletes the layers below `number`, which must be sealed. */
seen_status sn_chain_retire(sn_native *filter, sn_view *view, uint64_t number);
/* Deletes expired layers, and starts a new generation if one is due. */
seen_status sn_chain_keep_time(sn_native *filter, sn_view *view, uint64_t now);

#endif
