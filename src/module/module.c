/* seen-module.so: runs the core's kernel inside Redis, on the same plain strings. */
#include <strings.h>

#include "core/format.h"
#include "module/call.h"
#include "module/server.h"

#define DECLARE(name, result, ...)                                                                 \
    result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
static struct { SERVER_FUNCTIONS(DECLARE) } server;

static bool replicate_verbatim;
static sn_module_call call; /* the server runs one command at a time */

/* As plain commands, which a replica or an AOF understands without the module. */
static void replicate_effect(server_context *context, server_string *key, const uint8_t *shard) {
    const sn_geometry *geometry = &call.bitmap.geometry;
    for (size_t i = 0; i < call.added; i++) {
        if (call.absent[i]) {
            size_t offset = SN_HEADER_SIZE + sn_block_offset(geometry, call.hashes[i]);
            server.Replicate(context, "SETRANGE", "slb", key, (long long)offset, shard + offset,
                             (size_t)geometry->block_size);
        }
    }
    server.Replicate(context, "SETRANGE", "slb", key, (long long)SN_COUNT_AT, shard + SN_COUNT_AT,
                     (size_t)8);
}

static const char *apply_to_key(server_context *context, server_string *name, bool add) {
    int mode = add ? SERVER_READ | SERVER_WRITE : SERVER_READ;
    server_key *key = server.OpenKey(context, name, mode);
    size_t size = 0;
    uint8_t *shard = NULL;
    /* Mapping a string may copy it, so one too large for a shard is not touched. */
    if (key != NULL && server.KeyType(key) == SERVER_STRING_KEY &&
        server.ValueLength(key) <= SN_HEADER_SIZE + SN_MAX_SHARD) {
        shard = (uint8_t *)server.StringDMA(key, &size, mode);
    }
    const char *error = sn_module_apply(&call, shard, shard != NULL ? size : 0, add);
    if (error == NULL && call.changed > 0 && replicate_verbatim) {
        server.ReplicateVerbatim(context);
    } else if (error == NULL && call.changed > 0) {
        replicate_effect(context, name, shard);
    }
    if (key != NULL) {
        server.CloseKey(key);
    }
    return error;
}

static int run(server_context *context, server_string **arguments, int count, bool add) {
    if (count != 3) {
        return server.WrongArity(context);
    }
    size_t size;
    const char *request = server.StringPtrLen(arguments[2], &size);
    const char *error = sn_module_parse(&call, (const uint8_t *)request, size);
    if (error == NULL) {
        error = apply_to_key(context, arguments[1], add);
    }
    return error != NULL ? server.ReplyWithError(context, error)
                         : server.ReplyWithStringBuffer(context, (const char *)call.reply,
                                                        sn_wire_reply_size(call.count));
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
static bool find_functions(server_context *context) {
    int (*find)(const char *name, void *function);
    memcpy(&find, context, sizeof find);
    int failures = 0;
#define FIND(name, ...) failures |= find("RedisModule_" #name, &server.name);
    SERVER_FUNCTIONS(FIND)
    return failures == 0;
}

static bool is_word(const server_string *argument, const char *word) {
    size_t size;
    const char *text = server.StringPtrLen(argument, &size);
    return size == strlen(word) && strncasecmp(text, word, size) == 0;
}

int RedisModule_OnLoad(server_context *context, server_string **arguments, int count) {
    if (!find_functions(context) || server.IsModuleNameBusy("seen")) {
        return SERVER_FAILED;
    }
    server.SetModuleAttribs(context, "seen", SN_WIRE_VERSION, SERVER_INTERFACE_VERSION);
    bool has_option = count == 2 && is_word(arguments[0], "replicate");
    replicate_verbatim = has_option && is_word(arguments[1], "verbatim");
    if (count != 0 && !replicate_verbatim && !(has_option && is_word(arguments[1], "plain"))) {
        server.Log(context, "warning", "the only options are: replicate plain, replicate verbatim");
        return SERVER_FAILED;
    }
    /* An add needs no memory, so it is not refused when there is none. */
    return server.CreateCommand(context, "seen.add", add_command, "write", 1, 1, 1) |
           server.CreateCommand(context, "seen.check", check_command, "readonly", 1, 1, 1) |
           server.CreateCommand(context, "seen.version", version_command, "readonly fast", 0, 0, 0);
}
