/* seen-module.so: runs the core's kernel inside Redis, on the same plain strings. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "core/format.h"
#include "module/call.h"
#include "module/server.h"

#define DECLARE(name, result, ...)                                                                 \
    result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
static struct { SERVER_FUNCTIONS(DECLARE) } server;

static bool replicate_verbatim;
static sn_module_call call; /* the server runs one command at a time */

enum {
    SETRANGE_FRAMING = 80
};

static void replicate_range(server_context *context, server_string *key, const uint8_t *shard,
                            size_t offset, size_t size) {
    server.Replicate(context, "SETRANGE", "slb", key, (long long)offset, shard + offset, size);
}

/* As plain commands, which a replica or an AOF understands without the module. They never come to
 * more than the shard. */
static void replicate_effect(server_context *context, server_string *key, const uint8_t *shard) {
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

/* Mapping a string may copy and re-encode it, so one that no shard could be is not touched. */
static bool may_be_shard(server_key *key) {
    if (key == NULL || server.KeyType(key) != SERVER_STRING_KEY) {
        return false;
    }
    size_t size = server.ValueLength(key);
    return size >= SN_HEADER_SIZE + SN_MIN_BLOCK && size <= SN_HEADER_SIZE + SN_MAX_SHARD;
}

/* One key of a command, and its request. */
typedef struct part {
    server_string *name;
    server_string *argument;
    server_key *key;
    uint8_t *shard;
    size_t size;
    const uint8_t *request;
    size_t request_size;
} part;

static part open_part(server_context *context, server_string **arguments, bool add) {
    int mode = add ? SERVER_READ | SERVER_WRITE : SERVER_READ;
    part self = {.name = arguments[0], .argument = arguments[1]};
    self.request = (const uint8_t *)server.StringPtrLen(self.argument, &self.request_size);
    self.key = server.OpenKey(context, self.name, mode);
    self.shard =
        may_be_shard(self.key) ? (uint8_t *)server.StringDMA(self.key, &self.size, mode) : NULL;
    self.size = self.shard != NULL ? self.size : 0;
    return self;
}

/* Verbatim too, a replica gets one shard in a command, as any version of the module takes it. */
static void apply_part(server_context *context, const part *self, bool add) {
    (void)sn_module_parse(&call, self->request, self->request_size);
    (void)sn_module_apply(&call, self->shard, self->size, add);
    if (call.changed > 0 && replicate_verbatim) {
        server.Replicate(context, "SEEN.ADD", "ss", self->name, self->argument);
    } else if (call.changed > 0) {
        replicate_effect(context, self->name, self->shard);
    }
}

/* It changes nothing unless every part is sound. */
static int run(server_context *context, server_string **arguments, int words, bool add) {
    static part parts[SN_WIRE_MAX_SHARDS];
    static uint8_t reply[SN_WIRE_MAX_SHARDS * (SN_WIRE_BITMAP_AT + 1) + SN_WIRE_MAX_HASHES / 8];
    size_t count = (size_t)words / 2;
    if (words % 2 == 0 || count == 0 || count > SN_WIRE_MAX_SHARDS) {
        return server.WrongArity(context);
    }
    const char *error = NULL;
    size_t opened = 0;
    for (size_t hashes = 0; opened < count && error == NULL; opened++) {
        part *each = &parts[opened];
        *each = open_part(context, arguments + 1 + 2 * opened, add);
        error =
            sn_module_foresee(each->request, each->request_size, each->shard, each->size, &hashes);
    }
    uint8_t *end = reply;
    for (const part *each = parts; each < parts + opened; each++) {
        if (error == NULL) {
            apply_part(context, each, add);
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
    return run(context, arguments, count, true);
}

static int check_command(server_context *context, server_string **arguments, int count) {
    return run(context, arguments, count, false);
}

static int version_command(server_context *context, server_string **arguments, int count) {
    (void)arguments;
    return count == 1 ? server.ReplyWithLongLong(context, SN_WIRE_VERSION)
                      : server.WrongArity(context);
}

/* The context starts with the function that looks up all the others. */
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
 * This one keeps nothing between calls. Redis may give Valkey's bit another meaning. */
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

/* A call with no arguments never runs, and its error tells whether the command exists. */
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
    /* An add needs no memory, so it is not refused when there is none. */
    return server.CreateCommand(context, "seen.add", add_command, "write", 1, -2, 2) |
           server.CreateCommand(context, "seen.check", check_command, "readonly", 1, -2, 2) |
           server.CreateCommand(context, "seen.version", version_command, "readonly fast", 0, 0, 0);
}

/* `list` has a line for each connection, which starts with "id=" and names its last command. */
static void close_users(server_context *context, const char *list, size_t size) {
    static const char field[] = " cmd=seen.";
    const char *end = list + size;
    for (const char *next; (next = memchr(list, '\n', (size_t)(end - list))); list = next + 1) {
        if (memmem(list, (size_t)(next - list), field, sizeof field - 1) != NULL) {
            long long id = strtoll(list + strlen("id="), NULL, 10);
            server.FreeCallReply(server.Call(context, "CLIENT", "ccl", "KILL", "ID", id));
        }
    }
}

/* Redis 8 keeps a pointer to each connection's last command, even once it is unloaded, and crashes
 * when the connection repeats that command. So those connections must not outlive the module. */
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
        close_users(context, list, size);
    }
    server.FreeCallReply(reply);
    return SERVER_OK;
}
