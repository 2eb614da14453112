/* These functions hold all the rules on how long a client may wait for the store, and how long the
 * server waits for a client. They only decide; their callers act. */
#ifndef SEEN_SERVE_NETWORK_TIMEOUTS_H
#define SEEN_SERVE_NETWORK_TIMEOUTS_H

#include "network/client.h"

/* ---- A client that waits for the store ---- */

/* Sets the deadline of the operation that the client has submitted, counting from now. */
void set_operation_deadline(client *self);

bool has_operation_timed_out(const client *self);

/* Returns whether the client's next operation should fail at once, without being submitted. */
bool has_pipeline_timed_out(const client *self);

/* Returns whether a running EXEC has held its replies for as long as the client can wait. */
bool is_transaction_held_too_long(const client *self);

/* Returns whether a client that closes its sending half now, while it waits for an operation, has
 * given up on the reply. */
bool has_client_given_up(const client *self);

/* ---- A client that the server waits for ---- */

/* Returns whether the client has been connected for long without running any command. */
bool is_first_command_overdue(const client *self);

/* Returns whether a client that waits for no operation should now be closed. */
bool has_connection_timed_out(client *self);

#endif
