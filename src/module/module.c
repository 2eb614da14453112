/* seen-module.so, the optional Redis module. It runs the kernel inside Redis, so that a client
 * sends only hashes. It works on the same plain strings as clients without the module do, and keeps
 * no data of its own, so it can be loaded or unloaded at any time.
 *
 * This file is the part that talks to Redis: the commands, their replication, loading and
 * unloading. call.c does the work on each shard. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "core/format.h"
#include "module/call.h"
#include "module/server.h"

#define DECLARE(name, result, ...)                                                                 \
    result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
static struct { SERVER_FUNCTIONS(DECLARE) } server;

static bool replicate_verbatim; /* replicas get SEEN.ADD itself, instead of SETRANGE */
static sn_module_call call;     /* one is enough, since the server runs one command at a time */

/* ---- Replication ---- */

enum {
    SETRANGE_FRAMING = 80 /* about how many bytes a SETRANGE takes beside its data */
};

static void replicate_range(server_context *context, server_string *key, const uint8_t *shard,
                            size_t offset, size_t size) {
    server.Replicate(context, "SETRANGE", "slb", key, (long long)offset, shard + offset, size);
}

/* Replicates the blocks that `call` has changed, and the shard's count, as SETRANGE commands. A
 * replica or an AOF understands those without the module. If it takes fewer bytes, it sends the
 * whole shard instead. */
static void replicate_changes(server_context *context, server_string *key, const uint8_t *shard) {
    const sn_geometry *geometry = &call.bitmap.geometry;
    if (call.changed * (geometry->block_size + SETRANGE_FRAMING) >= sn_shard_size(geometry)) {
        replicate_range(context, key, shard, 0, sn_shard_size(geometry));
        return;
    }
    for (size_t i = 0; i < call.added; i++) {
        if (call.absent[i]) {
            size_t offset = SN_HEADER_SIZE + sn_block_offset(geometry, call.hashes[i]);
            replicate_range(context, key, shard, offset, geometry->block_size);
        }
    }
    replicate_range(context, key, shard, SN_COUNT_AT, 8);
}

/* ---- The commands ---- */

/* Returns whether the key is a string whose size a shard could have. StringDMA may copy and
 * re-encode a string, so it must not be called on any other key. */
static bool may_be_shard(server_key *key) {
    if (key == NULL || server.KeyType(key) != SERVER_STRING_KEY) {
        return false;
    }
    size_t size = server.ValueLength(key);
    return size >= SN_HEADER_SIZE + SN_MIN_BLOCK && size <= SN_HEADER_SIZE + SN_MAX_SHARD;
}

/* One pair of a command's arguments: a shard's key and its request. */
typedef struct pair {
    server_string *name;
    server_string *argument; /* the request, as Redis holds it */
    server_key *key;
    uint8_t *shard; /* NULL if the key cannot be a shard */
    size_t size;
    const uint8_t *request;
    size_t request_size;
} pair;

static pair open_pair(server_context *context, server_string **arguments, bool add) {
    int mode = add ? SERVER_READ | SERVER_WRITE : SERVER_READ;
    pair self = {.name = arguments[0], .argument = arguments[1]};
    self.request = (const uint8_t *)server.StringPtrLen(self.argument, &self.request_size);
    self.key = server.OpenKey(context, self.name, mode);
    if (may_be_shard(self.key)) {
        self.shard = (uint8_t *)server.StringDMA(self.key, &self.size, mode);
    }
    self.size = self.shard != NULL ? self.size : 0;
    return self;
}

/* Applies a pair that sn_module_validate has accepted, and replicates what it changed. */
static void apply_pair(server_context *context, const pair *self, bool add) {
    (void)sn_module_parse(&call, self->request, self->request_size);
    (void)sn_module_apply(&call, self->shard, self->size, add);
    if (call.changed > 0 && replicate_verbatim) {
        server.Replicate(context, "SEEN.ADD", "ss", self->name, self->argument);
    } else if (call.changed > 0) {
        replicate_changes(context, self->name, self->shard);
    }
}

/* Runs SEEN.ADD or SEEN.CHECK. It validates every pair first, so an error changes no shard. */
static int run_command(server_context *context, server_string **arguments, int words, bool add) {
    static pair pairs[SN_WIRE_MAX_SHARDS];
    /* The 1 is for the last byte of each pair's bitmap, which may be partly used. */
    static uint8_t reply[SN_WIRE_MAX_SHARDS * (SN_WIRE_BITMAP_AT + 1) + SN_WIRE_MAX_HASHES / 8];
    size_t count = (size_t)words / 2;
    if (words % 2 == 0 || count == 0 || count > SN_WIRE_MAX_SHARDS) {
        return server.WrongArity(context);
    }
    const char *error = NULL;
    size_t opened = 0;
    for (size_t hashes = 0; opened < count && error == NULL; opened++) {
        pair *each = &pairs[opened];
        *each = open_pair(context, arguments + 1 + 2 * opened, add);
        error =
            sn_module_validate(each->request, each->request_size, each->shard, each->size, &hashes);
    }
    uint8_t *end = reply;
    for (const pair *each = pairs; each < pairs + opened; each++) {
        if (error == NULL) {
            apply_pair(context, each, add);
            end = mempcpy(end, call.reply, sn_wire_reply_size(call.count));
        }
        if (each->key != NULL) {
            server.CloseKey(each->key);
        }
    }
    return error != NULL
               ? server.ReplyWithError(context, error)
               : server.ReplyWithStringBuffer(context, (const char *)reply, (size_t)(end - reply));
}

static int add_command(server_context *context, server_string **arguments, int count) {
    return run_command(context, arguments, count, true);
}

static int check_command(server_context *context, server_string **arguments, int count) {
    return run_command(context, arguments, count, false);
}

static int version_command(server_context *context, server_string **arguments, int count) {
    (void)arguments;
    return count == 1 ? server.ReplyWithLongLong(context, SN_WIRE_VERSION)
                      : server.WrongArity(context);
}

/* ---- Loading ---- */

/* Stores the address of the server's function `name` in `*function`. The first word of a context
 * points to the function that does such look-ups. */
static bool find_function(server_context *context, const char *name, void *function) {
    int (*find)(const char *name, void *function);
    memcpy(&find, context, sizeof find);
    return find(name, function) == SERVER_OK;
}

static bool find_functions(server_context *context) {
    int failures = 0;
#define FIND(name, ...) failures |= !find_function(context, "RedisModule_" #name, &server.name);
    SERVER_FUNCTIONS(FIND)
    return failures == 0;
}

/* The server turns off diskless loading and atomic slot migration unless every module allows them.
 * This module can allow both, because it keeps nothing between commands. The bit for slot migration
 * is set only on Valkey, since Redis may give that bit another meaning. */
static void set_options(server_context *context) {
    void *unused;
    bool is_valkey = find_function(context, "ValkeyModule_SetModuleOptions", &unused);
    server.SetModuleOptions(context, SERVER_OPTION_ASYNC_LOAD |
                                         (is_valkey ? VALKEY_OPTION_SLOT_MIGRATION : 0));
}

static bool is_word(const server_string *argument, const char *word) {
    size_t size;
    const char *text = server.StringPtrLen(argument, &size);
    return size == strlen(word) && strncasecmp(text, word, size) == 0;
}

/* Returns whether SETRANGE exists under that name. Called with no arguments it never runs, and
 * errno tells an unknown command from a wrong number of arguments. */
static bool has_setrange(server_context *context) {
    errno = 0;
    (void)server.Call(context, "SETRANGE", "");
    return errno != ENOENT;
}

int RedisModule_OnLoad(server_context *context, server_string **arguments, int count) {
    if (!find_functions(context) || server.IsModuleNameBusy("seen")) {
        return SERVER_FAILED;
    }
    server.SetModuleAttribs(context, "seen", SN_WIRE_VERSION, SERVER_INTERFACE_VERSION);
    set_options(context);
    bool has_option = count == 2 && is_word(arguments[0], "replicate");
    replicate_verbatim = has_option && is_word(arguments[1], "verbatim");
    if (count != 0 && !replicate_verbatim && !(has_option && is_word(arguments[1], "plain"))) {
        server.Log(context, "warning", "the only options are: replicate plain, replicate verbatim");
        return SERVER_FAILED;
    }
    if (!replicate_verbatim && !has_setrange(context)) {
        server.Log(context, "warning",
                   "SETRANGE is renamed, so adds would reach no replica or AOF: restore its name, "
                   "or load with: replicate verbatim");
        return SERVER_FAILED;
    }
    /* SEEN.ADD allocates nothing, so it lacks the flag "deny-oom" and works at maxmemory too. The
     * three numbers say that every second argument is a key. */
    return server.CreateCommand(context, "seen.add", add_command, "write", 1, -2, 2) |
           server.CreateCommand(context, "seen.check", check_command, "readonly", 1, -2, 2) |
           server.CreateCommand(context, "seen.version", version_command, "readonly fast", 0, 0, 0);
}

/* ---- Unloading ---- */

/* Closes each connection whose last command was one of the module's. `list` is the reply of CLIENT
 * LIST, in which each line starts with "id=". */
static void close_module_clients(server_context *context, const char *list, size_t size) {
    static const char field[] = " cmd=seen.";
    const char *end = list + size;
    for (const char *next; (next = memchr(list, '\n', (size_t)(end - list))); list = next + 1) {
        if (memmem(list, (size_t)(next - list), field, sizeof field - 1) != NULL) {
            long long id = strtoll(list + strlen("id="), NULL, 10);
            server.FreeCallReply(server.Call(context, "CLIENT", "ccl", "KILL", "ID", id));
        }
    }
}

/* Redis 8 keeps a pointer to each connection's last command, even after the command's module is
 * unloaded, and crashes when the connection repeats that command. So such connections are closed
 * here. */
int RedisModule_OnUnload(server_context *context) {
    if (server.GetServerVersion() < SERVER_VERSION_8) {
        return SERVER_OK;
    }
    server_reply *reply = server.Call(context, "CLIENT", "c", "LIST");
    if (reply == NULL) {
        server.Log(context, "warning",
                   "CLIENT is renamed, so unloading is not safe: restart instead");
        return SERVER_FAILED;
    }
    size_t size;
    const char *list = server.CallReplyStringPtr(reply, &size);
    if (list != NULL) {
        close_module_clients(context, list, size);
    }
    server.FreeCallReply(reply);
    return SERVER_OK;
}
