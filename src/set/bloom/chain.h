/* The chain of a filter's layers: reading it, appending a layer, and retiring layers. chain.c
 * explains how workers do that together with no coordinator. */
#ifndef SEEN_SET_BLOOM_CHAIN_H
#define SEEN_SET_BLOOM_CHAIN_H

#include "set/bloom/state.h"

/* ---- Views ----
 *
 * Each call works on a private view. Whenever it reads the chain, the handle keeps the result. */

/* Copies the view that the handle has kept. It does no I/O. */
void sn_view_get(sn_bloom *filter, sn_view *view);

/* Brings the view up to date with the store. With `for_writing`, it also seals every layer but the
 * last, in case the worker that appended the last layer has not done so yet. */
seen_status sn_view_refresh(sn_bloom *filter, sn_view *view, bool for_writing);

/* Gives an up-to-date view that has only the live layers: those whose window has not passed. */
seen_status sn_view_get_live(sn_bloom *filter, sn_view *view);

/* Copies the view's live layers to `live`, which may be `view->layers`, and returns their count. */
size_t sn_live_layers(const sn_bloom *filter, const sn_view *view, uint64_t now, sn_layer *live);

/* The bytes that the view's live layers take. */
uint64_t sn_live_size(const sn_bloom *filter, const sn_view *view, uint64_t now);

/* For a layer that seems lost: asks the store whether it was retired, by a window or by a clear,
 * which is no loss. The last error stays as it was. */
bool sn_layer_was_retired(sn_bloom *filter, const sn_layer *layer);

/* Gives an array with the state of each of the layer's shards, which the caller frees. */
seen_status sn_survey_layer(sn_bloom *filter, const sn_layer *layer, bool count_bits,
                            sn_shard_state **states);

/* Prepares a private view for sn_next_layer, as "Fingerprint layers" in core/schedule.h describes.
 * Its first `closed` layers take no more items. A view with no fingerprint layer needs no I/O. */
seen_status sn_view_count_closed(sn_bloom *filter, sn_view *view, size_t closed);

/* ---- Windows ---- */

/* The generation that new items belong to. It is always 0 for a filter with no window. */
uint64_t sn_present_generation(const sn_bloom *filter, const sn_view *view, uint64_t now);

/* Fails if the layer's generation begins so far after `now` that some clock must be wrong. */
seen_status sn_check_skew(sn_bloom *filter, const sn_layer *layer, uint64_t now);

/* ---- Changing the chain ----
 *
 * Each of these leaves the view up to date. */

/* Appends a layer like `layer` after the view's last layer, under the next number. This also
 * succeeds if another worker has appended a layer first, or if a rollback has undone the append. So
 * the caller must look at the view, to see what the chain has now. */
seen_status sn_chain_append(sn_bloom *filter, sn_view *view, const sn_layer *layer);

/* Takes one step of growth: appends the layer that the schedule has next. */
seen_status sn_chain_grow(sn_bloom *filter, sn_view *view, uint64_t now);

/* Deletes the layers whose numbers are below `number`. It does nothing unless they are sealed. */
seen_status sn_chain_retire(sn_bloom *filter, sn_view *view, uint64_t number);

/* Deletes all the view's layers. Only the base of a mirrored filter may be left with none. */
seen_status sn_chain_retire_all(sn_bloom *filter, sn_view *view);

/* Deletes the layers at the start of the chain that have expired. */
seen_status sn_chain_retire_expired(sn_bloom *filter, sn_view *view, uint64_t now);

/* For a filter with a window: deletes expired layers, and starts a generation if one is due. */
seen_status sn_chain_advance_window(sn_bloom *filter, sn_view *view, uint64_t now);

/* Fails with SEEN_ERR_UNAVAILABLE, for work that gives up because others keep changing the
 * chain. */
seen_status sn_chain_keeps_changing(const sn_bloom *filter);

#endif
