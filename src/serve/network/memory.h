/* These functions keep the clients' buffers within the server's memory budget. */
#ifndef SEEN_SERVE_NETWORK_MEMORY_H
#define SEEN_SERVE_NETWORK_MEMORY_H

#include "network/client.h"

/* Measures the client's memory again, and updates the total of all clients. */
void memory_update(client *self);

/* Returns whether the clients together hold more than half of the budget. */
bool memory_is_tight(const clients *all);

/* Frees the client's buffers that hold nothing. The client must have no operation. */
void memory_trim(client *self);

/* Makes the input buffer ready for more bytes, when the session needs input. Returns false if the
 * client's unfinished request is larger than the server can afford now. */
bool memory_prepare_input(client *self);

/* Returns the free end of the input buffer, which grows if it is full. The length is 0 if memory
 * ran out. */
uv_buf_t memory_input_room(client *self);

/* Returns how many bytes of replies may wait before the client's requests are held up. */
size_t memory_output_limit(const client *self);

/* Sets memory aside for the reply to a take, and returns how many tasks that reply has room for.
 * This is a waiter's reserve_take, whose context is the client. */
uint64_t memory_reserve_take(void *context);

#endif
