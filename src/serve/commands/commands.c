#include "commands/commands.h"

static handler run_command;

static const command table[] = {
    {"bf.add", 3, WRITES, run_add, add_joins},
    {"bf.madd", -3, WRITES, run_madd, add_joins},
    {"bf.exists", 3, READS, run_bf_exists, check_joins},
    {"bf.mexists", -3, READS, run_mexists, check_joins},
    {"bf.insert", -4, WRITES, run_insert, NULL},
    {"bf.reserve", -4, WRITES, run_reserve, NULL},
    {"bf.info", -2, READS, run_bf_info, NULL},
    {"bf.card", 2, READS, run_card, NULL},
    {"seen.claim", -5, WRITES, run_claim, NULL},
    {"seen.release", -5, WRITES, run_release, NULL},
    {"seen.offer", -5, WRITES, run_offer, NULL},
    {"seen.take", 6, WRITES, run_take, NULL},
    {"seen.extend", -5, WRITES, run_extend, NULL},
    {"seen.done", -3, WRITES, run_done, NULL},
    {"seen.fail", -6, WRITES, run_fail, NULL},
    {"seen.queue", 2, READS, run_queue, NULL},
    {"exists", -2, READS | ALL_KEYS, run_exists, NULL},
    {"del", -2, WRITES | ALL_KEYS, run_del, NULL},
    {"flushdb", -1, 0, run_flush, NULL},
    {"flushall", -1, 0, run_flush, NULL},
    {"multi", 1, NEVER_QUEUED, run_multi, NULL},
    {"exec", 1, NEVER_QUEUED, run_exec, NULL},
    {"discard", 1, NEVER_QUEUED, run_discard, NULL},
    {"hello", -1, BEFORE_AUTH | NOT_IN_MULTI, run_hello, NULL},
    {"auth", -2, BEFORE_AUTH, run_auth, NULL},
    {"quit", -1, BEFORE_AUTH | NEVER_QUEUED, run_quit, NULL},
    {"reset", 1, BEFORE_AUTH | NEVER_QUEUED, run_reset, NULL},
    {"ping", -1, 0, run_ping, NULL},
    {"echo", 2, 0, run_echo, NULL},
    {"select", 2, 0, run_select, NULL},
    {"client", -2, 0, run_client, NULL},
    {"command", -1, 0, run_command, NULL},
    {"info", -1, 0, run_info, NULL},
};

enum {
    COMMAND_COUNT = sizeof table / sizeof *table
};

const command *find_command(seen_item name) {
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (word_is(name, table[i].name)) {
            return &table[i];
        }
    }
    return NULL;
}

bool has_arity(const command *chosen, size_t count) {
    return chosen->arity < 0 ? count >= (size_t)-chosen->arity : count == (size_t)chosen->arity;
}

/* Name, arity, flags, first key, last key, step, and four lists that are empty here. */
static void describe(replies *out, const command *chosen) {
    if (chosen == NULL) {
        reply_null(out);
        return;
    }
    bool keyed = (chosen->flags & (READS | WRITES)) != 0;
    reply_array(out, 10);
    reply_text(out, chosen->name);
    reply_integer(out, chosen->arity);
    reply_array(out, keyed);
    if (keyed) {
        reply_status(out, (chosen->flags & WRITES) != 0 ? "write" : "readonly");
    }
    reply_integer(out, keyed);
    reply_integer(out, (chosen->flags & ALL_KEYS) != 0 ? -1 : keyed);
    reply_integer(out, keyed);
    for (int i = 0; i < 4; i++) {
        reply_array(out, 0);
    }
}

static void run_command(session *self, const seen_item *words, size_t count) {
    replies *out = &self->out;
    if (count == 1 || word_is(words[1], "info")) {
        size_t described = count > 2 ? count - 2 : COMMAND_COUNT;
        reply_array(out, described);
        for (size_t i = 0; i < described; i++) {
            describe(out, count > 2 ? find_command(words[i + 2]) : &table[i]);
        }
    } else if (word_is(words[1], "count")) {
        reply_integer(out, COMMAND_COUNT);
    } else if (word_is(words[1], "docs")) {
        reply_map(out, 0);
    } else {
        reply_error(out, "ERR unknown subcommand '%.*s'", WORD_QUOTED(words[1]));
    }
}
