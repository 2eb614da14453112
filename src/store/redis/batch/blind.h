/* One new item in one round trip. On the plain path an add reads first, so that a repeat costs no
 * write. While a handle's single items are often new, it writes *blind* instead: it sets all the
 * item's bits, and raises the count. If the item was a repeat after all, refund.h lowers the
 * count again. Only for a fixed filter, whose count bounds nothing. */
#ifndef SEEN_STORE_REDIS_BATCH_BLIND_H
#define SEEN_STORE_REDIS_BATCH_BLIND_H

#include "store/redis/state.h"

/* Whether to write this pass's item blind. */
bool sn_blind_choose(sn_redis *redis, const sn_pass *pass);

/* After any pass, with its status. */
void sn_blind_learn(sn_redis *redis, const sn_pass *pass, seen_status status);

#endif
