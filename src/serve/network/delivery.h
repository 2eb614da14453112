/* These functions work out which of its wins a client has received, as far as the kernel can tell.
 *
 * A reply is first *written* to the kernel, then *transmitted*, then *acknowledged* by the client's
 * host, and at last *read* by the client. Each stage has a position (see wins/list.h) up to which
 * the replies have reached it. The kernel tells the first three, and the last can only be inferred.
 *
 * When a connection ends, each win that the session still holds has one of three fates:
 *
 *   surely read                 It is freed.
 *   surely not received         It is kept, and a retry gets it.
 *   received, but maybe unread  It is saved, since giving it again could make two winners. */
#ifndef SEEN_SERVE_NETWORK_DELIVERY_H
#define SEEN_SERVE_NETWORK_DELIVERY_H

#include "commands/session.h"

typedef struct delivery {
    int socket;
    bool is_tcp;
    bool is_shut_down;      /* the server has shut its sending half */
    bool was_blocked;       /* a write found the kernel's buffer full, and replies still wait */
    uint64_t written;       /* the position up to which the kernel has taken the replies */
    uint64_t presumed_read; /* the client waited for the replies up to here before it sent more */
    uint64_t heard_at;      /* when the client last sent anything */
    int error;              /* the socket's first errno, or 0 */
} delivery;

/* On a connection that is still open, frees the wins that the client must have read by now. If
 * memory is tight, it frees them without the usual wait. */
void delivery_free_read_wins(const delivery *self, session *conversation, uint64_t now,
                             bool is_memory_tight);

/* Saves the wins of the present pipeline, for a client that will throw those replies away. */
void delivery_save_pipeline(const delivery *self, session *conversation);

/* Returns whether wins are still on their way, so that it is too early to close the socket. */
bool delivery_is_pending(delivery *self, const session *conversation);

/* Frees, keeps or saves each of the session's wins. Call it just before closing the socket. */
void delivery_end(delivery *self, session *conversation);

#endif
