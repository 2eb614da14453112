/* Makes a pass over a chain that may have fingerprint layers.
 *
 * A store looks the same hashes up in all the layers of a pass, and a fingerprint layer needs
 * hashes of its own. So the fingerprint layers of each width are checked in a pass of their own,
 * and the items that none of them has then go through the ordinary layers. */
#ifndef SEEN_SET_BLOOM_FINGERPRINT_LAYERS_H
#define SEEN_SET_BLOOM_FINGERPRINT_LAYERS_H

#include "store/store.h"

/* Does what the store's `pass` does. A fingerprint layer that comes last counts as full. */
seen_status sn_pass_over_layers(sn_store *store, sn_pass *pass);

#endif
