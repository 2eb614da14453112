/* This file holds the commands that concern the connection and no filter. Client libraries send
 * them as they connect, and to check their connections. The replies are those of Redis. */
#include <ctype.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"

/* Clients choose their commands by the version that the server claims. This is the first version
 * with CLIENT SETINFO, by which a library names itself. */
#define REDIS_VERSION "7.2.0"

enum {
    MAX_CLIENT_NAME = 1024
};

/* ---- Logging in ---- */

/* Compares digests in constant time, so that the timing reveals nothing of the password, not even
 * its length. */
static bool is_password(const char *password, seen_item guess) {
    unsigned char wanted[SHA256_DIGEST_LENGTH];
    unsigned char given[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)password, strlen(password), wanted) != NULL &&
           SHA256(guess.data, guess.size, given) != NULL &&
           CRYPTO_memcmp(wanted, given, sizeof wanted) == 0;
}

/* Logs the client in, or replies with an error and returns false. `user` may be NULL. */
static bool authenticate(session *self, const seen_item *user, seen_item guess) {
    const char *password = self->config->password;
    if ((user != NULL && !word_equals(*user, (seen_item){"default", strlen("default")})) ||
        (password != NULL && !is_password(password, guess))) {
        reply_error(&self->out, "WRONGPASS invalid username-password pair or user is disabled.");
        return false;
    }
    self->is_authenticated = true;
    return true;
}

/* Sets the client's name, or replies with an error and returns false. */
static bool set_name(session *self, seen_item name) {
    bool is_valid = name.size <= MAX_CLIENT_NAME;
    for (size_t i = 0; is_valid && i < name.size; i++) {
        is_valid = isgraph(((const unsigned char *)name.data)[i]);
    }
    if (!is_valid) {
        reply_error(&self->out,
                    "ERR Client names cannot contain spaces, newlines or special characters.");
        return false;
    }
    self->name.size = 0;
    buffer_append(&self->name, name.data, name.size);
    return true;
}

/* AUTH [user] password */
void run_auth(session *self, const seen_item *words, size_t count) {
    if (count > 3) {
        reply_error(&self->out, "ERR syntax error");
    } else if (count == 2 && self->config->password == NULL) {
        reply_error(&self->out, "ERR AUTH <password> called without any password configured for "
                                "the default user. Are you sure your configuration is correct?");
    } else if (authenticate(self, count == 3 ? &words[1] : NULL, words[count - 1])) {
        reply_status(&self->out, "OK");
    }
}

static void reply_pair(replies *out, const char *name, const char *value) {
    reply_text(out, name);
    reply_text(out, value);
}

static void reply_to_hello(session *self) {
    replies *out = &self->out;
    reply_map(out, 7);
    reply_pair(out, "server", "redis");
    reply_pair(out, "version", REDIS_VERSION);
    reply_text(out, "proto");
    reply_integer(out, out->resp3 ? 3 : 2);
    reply_text(out, "id");
    reply_integer(out, (int64_t)self->id);
    reply_pair(out, "mode", "standalone");
    reply_pair(out, "role", "master");
    reply_text(out, "modules");
    reply_array(out, 0);
}

/* Applies HELLO's options. Replies with an error and returns false if an option is bad, or if the
 * client is still not authenticated afterwards. */
static bool apply_hello_options(session *self, const seen_item *words, size_t count) {
    const seen_item *name = NULL;
    for (size_t i = 2; i < count; i++) {
        if (word_is(words[i], "auth") && i + 2 < count) {
            if (!authenticate(self, &words[i + 1], words[i + 2])) {
                return false;
            }
            i += 2;
        } else if (word_is(words[i], "setname") && i + 1 < count) {
            name = &words[++i];
        } else {
            reply_error(&self->out, "ERR Syntax error in HELLO option '%.*s'",
                        WORD_QUOTED(words[i]));
            return false;
        }
    }
    if (!self->is_authenticated) {
        reply_error(&self->out, "NOAUTH authenticate first, or send HELLO 3 AUTH default PASSWORD");
        return false;
    }
    return name == NULL || set_name(self, *name);
}

/* HELLO [version [AUTH user password] [SETNAME name]] */
void run_hello(session *self, const seen_item *words, size_t count) {
    int64_t version = self->out.resp3 ? 3 : 2;
    if (count > 1 && !word_to_integer(words[1], &version)) {
        reply_error(&self->out, "ERR Protocol version is not an integer or out of range");
    } else if (version != 2 && version != 3) {
        reply_error(&self->out, "NOPROTO unsupported protocol version");
    } else if (apply_hello_options(self, words, count)) {
        self->out.resp3 = version == 3;
        reply_to_hello(self);
    }
}

/* ---- The other commands ---- */

/* PING [message] */
void run_ping(session *self, const seen_item *words, size_t count) {
    if (count == 1) {
        reply_status(&self->out, "PONG");
    } else if (count == 2) {
        reply_word(&self->out, words[1]);
    } else {
        reply_wrong_arity(&self->out, "ping");
    }
}

/* ECHO message */
void run_echo(session *self, const seen_item *words, size_t count) {
    reply_word(&self->out, words[count - 1]);
}

/* SELECT database. There is only database 0. */
void run_select(session *self, const seen_item *words, size_t count) {
    int64_t database = 0;
    if (!word_to_integer(words[count - 1], &database)) {
        reply_error(&self->out, "ERR value is not an integer or out of range");
    } else if (database != 0) {
        reply_error(&self->out, "ERR DB index is out of range");
    } else {
        reply_status(&self->out, "OK");
    }
}

/* Recognises a library by its name, which brackets may follow, as in "go-redis(,go1.22)". */
static client_library library_named(seen_item name) {
    const char *bracket = memchr(name.data, '(', name.size);
    if (bracket != NULL) {
        name.size = (size_t)(bracket - (const char *)name.data);
    }
    if (word_is(name, "go-redis")) {
        return LIBRARY_GO_REDIS;
    }
    if (word_is(name, "redis-py")) {
        return LIBRARY_REDIS_PY;
    }
    return word_is(name, "jedis") ? LIBRARY_JEDIS : LIBRARY_OTHER;
}

/* CLIENT ID | GETNAME | SETNAME name | SETINFO attribute value */
void run_client(session *self, const seen_item *words, size_t count) {
    replies *out = &self->out;
    if (count == 2 && word_is(words[1], "id")) {
        reply_integer(out, (int64_t)self->id);
    } else if (count == 2 && word_is(words[1], "getname")) {
        if (self->name.size > 0) {
            reply_word(out, (seen_item){self->name.data, self->name.size});
        } else {
            reply_null(out);
        }
    } else if (count == 3 && word_is(words[1], "setname")) {
        if (set_name(self, words[2])) {
            reply_status(out, "OK");
        }
    } else if (count == 4 && word_is(words[1], "setinfo")) {
        if (word_is(words[2], "lib-name")) {
            self->library = library_named(words[3]);
        }
        reply_status(out, "OK");
    } else {
        reply_error(out, "ERR unknown subcommand or wrong number of arguments for '%.*s'",
                    WORD_QUOTED(words[1]));
    }
}

/* INFO [section...] always gives every section. Besides the server's own counts, it has the fields
 * of Redis that client libraries and tools look for. */
void run_info(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    const statistics *counts = self->statistics;
    char text[1024];
    (void)snprintf(
        text, sizeof text,
        "# Server\r\nredis_version:" REDIS_VERSION "\r\nredis_mode:standalone\r\n"
        "seen_version:%s\r\narch_bits:%zu\r\nprocess_id:%d\r\n\r\n"
        "# Clients\r\nconnected_clients:%" PRIu64 "\r\nmaxclients:%" PRIu64 "\r\n\r\n"
        "# Persistence\r\nloading:0\r\n\r\n"
        "# Memory\r\nmaxmemory_policy:noeviction\r\n\r\n"
        "# Replication\r\nrole:master\r\nconnected_slaves:0\r\n\r\n"
        "# Cluster\r\ncluster_enabled:0\r\n\r\n"
        "# Stats\r\ntotal_connections_received:%" PRIu64 "\r\ntotal_commands_processed:%" PRIu64
        "\r\nopen_filters:%" PRIu64 "\r\nevicted_filters:%" PRIu64 "\r\nstore_calls:%" PRIu64
        "\r\nstore_items:%" PRIu64 "\r\nkept_wins:%zu\r\n",
        seen_version(), 8 * sizeof(void *), getpid(), counts->clients, self->config->max_clients,
        counts->connections, counts->commands, counts->open_filters, counts->evicted_filters,
        counts->calls, counts->items, self->kept->count);
    if (self->config->options.fallback != NULL || counts->fallback_repeats > 0) {
        size_t size = strlen(text);
        (void)snprintf(text + size, sizeof text - size,
                       "repeats:%" PRIu64 "\r\nfallback_repeats:%" PRIu64 "\r\n", counts->repeats,
                       counts->fallback_repeats);
    }
    reply_text(&self->out, text);
}

void run_quit(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    reply_status(&self->out, "OK");
    self->is_ending = true;
}

/* RESET ends any transaction, and returns the connection to RESP2 with no name and no login. */
void run_reset(session *self, const seen_item *words, size_t count) {
    (void)words;
    (void)count;
    transaction_discard(&self->transaction);
    self->name.size = 0;
    self->out.resp3 = false;
    self->is_authenticated = self->config->password == NULL;
    reply_status(&self->out, "RESET");
}
