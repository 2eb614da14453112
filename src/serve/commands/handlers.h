/* These are the handlers of the commands. To add a command, write its handler, declare it here, and
 * give it a row in the table in dispatch.c. */
#ifndef SEEN_SERVE_COMMANDS_HANDLERS_H
#define SEEN_SERVE_COMMANDS_HANDLERS_H

#include "commands/session.h"

/* A handler either replies at once, or sets up the session's operation. `words` starts with the
 * command's name, and `count` already agrees with the arity in the table. */
typedef void handler(session *self, const seen_item *words, size_t count);

/* In handshake.c. */
handler run_hello, run_auth, run_ping, run_echo, run_select, run_client, run_info, run_quit,
    run_reset;

/* In transaction.c. */
handler run_multi, run_exec, run_discard;

/* In items.c. */
handler run_bf_add, run_bf_madd, run_bf_exists, run_bf_mexists, run_bf_insert, run_claim,
    run_release;

/* In queue.c. */
handler run_offer, run_take, run_extend, run_done, run_fail, run_queue;

/* In whole_filters.c. */
handler run_bf_reserve, run_bf_info, run_bf_card, run_exists, run_del, run_flush;

#endif
