/* These functions run one client's connection. */
#ifndef SEEN_SERVE_NETWORK_CONNECTION_H
#define SEEN_SERVE_NETWORK_CONNECTION_H

#include "network/client.h"

/* Sets up a zeroed client that came from calloc, adds it to `all`, and accepts the connection that
 * waits on `listener`. Returns false if accepting failed; the client must then be closed. */
bool connection_accept(client *self, clients *all, uv_stream_t *listener);

/* Does all that can be done for the client now: it runs requests, writes replies, and then reads
 * more or begins to close. Every event on a connection ends in this call. */
void connection_advance(client *self);

/* Fails the operation that the client waits for with a timeout error. A call that has begun goes
 * on, and its wins are kept. Call connection_advance afterwards. */
void connection_stop_waiting(client *self);

/* Closes the connection at once, and keeps or saves the wins that the client may not have read. The
 * client's memory is freed later, by the event loop. A second call does nothing. */
void connection_close(client *self);

#endif
