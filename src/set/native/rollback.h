/* Noticing that the store has gone back. Counts cannot prove that, since writers lower them too.
 * But bits only rise: so the handle keeps some items that it has met as witnesses, and after an
 * omen asks whether they are still there. */
#ifndef SEEN_SET_NATIVE_ROLLBACK_H
#define SEEN_SET_NATIVE_ROLLBACK_H

#include "set/native/state.h"

/* As sn_resolve, and it counts any rollback. */
seen_status sn_resolve_and_watch(sn_native *filter, const sn_hash *hashes, size_t count, bool add,
                                 seen_answer *answers);

/* Call before and after forgetting items on purpose, which is no rollback. */
seen_status sn_announce_clear(sn_native *filter, bool ended);

#endif
