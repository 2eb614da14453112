/* The table of commands. To add one, write its handler and give it a row in commands.c. */
#ifndef SEEN_SERVE_COMMANDS_COMMANDS_H
#define SEEN_SERVE_COMMANDS_COMMANDS_H

#include "commands/session.h"

/* Replies, or sets up the session's task. `words` starts with the command's name. */
typedef void handler(session *self, const seen_item *words, size_t count);

enum {
    BEFORE_AUTH = 1 << 0,
    NEVER_QUEUED = 1 << 1,
    NOT_IN_MULTI = 1 << 2,
    READS = 1 << 3,
    WRITES = 1 << 4,
    ALL_KEYS = 1 << 5
};

typedef struct command {
    const char *name;
    int arity; /* words, with the name; negative for at least that many */
    unsigned flags;
    handler *run;
    /* For a command that may join the task of the requests before it: whether this one can. */
    bool (*joins)(const session *self, const seen_item *words, size_t count);
} command;

const command *find_command(seen_item name);
bool has_arity(const command *chosen, size_t count);

handler run_hello, run_auth, run_ping, run_echo, run_select, run_client, run_info, run_quit,
    run_reset;
handler run_multi, run_exec, run_discard;
handler run_add, run_madd, run_bf_exists, run_mexists, run_insert, run_claim, run_release;
handler run_offer, run_take, run_extend, run_done, run_fail, run_queue;
handler run_reserve, run_bf_info, run_card, run_exists, run_del, run_flush;

bool add_joins(const session *self, const seen_item *words, size_t count);
bool check_joins(const session *self, const seen_item *words, size_t count);

void transaction_queue(session *self, const seen_item *words, size_t count);
void transaction_close(session *self);

/* Call once the last command of an EXEC has replied. */
void transaction_finish(session *self);

/* Puts one error in the place of a held EXEC's replies, keeps their wins, and skips the rest. */
void transaction_fail(session *self, const char *error);

#endif
