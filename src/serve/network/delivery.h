/* Which of its wins a client has received, as far as the kernel can tell.
 *
 * A reply that the client's host has not acknowledged when the connection ends was not delivered,
 * and its wins are kept for a retry. One that was acknowledged may still lie unread on that host.
 * To give its wins again could make two winners, so if the connection broke, they are saved. */
#ifndef SEEN_SERVE_NETWORK_DELIVERY_H
#define SEEN_SERVE_NETWORK_DELIVERY_H

#include "commands/session.h"

/* Positions count the bytes of a connection's replies from its start. */
typedef struct delivery {
    int socket;
    bool is_tcp;
    bool is_shut_down;      /* the kernel counts our FIN as one more byte */
    bool was_blocked;       /* the last write found the kernel's buffer full */
    uint64_t written;       /* the kernel has taken the replies up to here */
    uint64_t presumed_read; /* the client waited for the replies up to here before it sent more */
    uint64_t heard_at;      /* when it last sent anything */
    int error;              /* the first errno of the socket, or 0 */
} delivery;

/* Frees the session's copies of wins that the client must have read by now. */
void delivery_confirm(const delivery *self, session *talk, uint64_t now, bool short_of_memory);

/* Saves the wins of the pipeline under way, for a client that may throw its replies away. */
void delivery_save_pipeline(const delivery *self, session *talk);

/* Whether wins are still on their way, so that it is too early to close the socket. */
bool delivery_is_pending(delivery *self, const session *talk);

/* Keeps, saves or frees each of the session's wins. Call it just before closing the socket. */
void delivery_end(delivery *self, session *talk);

#endif
