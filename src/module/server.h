/* Declares the few parts of Redis's module interface that the module uses, so that it builds
 * without Redis's headers. Valkey has the same interface. */
#ifndef SEEN_MODULE_SERVER_H
#define SEEN_MODULE_SERVER_H

#include <stddef.h>

typedef struct server_context server_context;
typedef struct server_string server_string;
typedef struct server_key server_key;
typedef struct server_reply server_reply;

enum {
    SERVER_OK = 0,
    SERVER_FAILED = 1,
    SERVER_INTERFACE_VERSION = 1,
    SERVER_VERSION_8 = 0x080000,
    SERVER_READ = 1,
    SERVER_WRITE = 2,
    SERVER_STRING_KEY = 1,
    SERVER_OPTION_ASYNC_LOAD = 1 << 2,
    VALKEY_OPTION_SLOT_MIGRATION = 1 << 5
};

typedef int server_command(server_context *context, server_string **arguments, int count);

/* The server's functions. Each row has the name without "RedisModule_", the result's type, and the
 * types of the parameters. module.c expands the list twice: to declare pointers, and to look them
 * up. */
#define SERVER_FUNCTIONS(X)                                                                        \
    X(SetModuleAttribs, void, server_context *, const char *, int, int)                            \
    X(SetModuleOptions, void, server_context *, int)                                               \
    X(IsModuleNameBusy, int, const char *)                                                         \
    X(CreateCommand, int, server_context *, const char *, server_command *, const char *, int,     \
      int, int)                                                                                    \
    X(Log, void, server_context *, const char *, const char *, ...)                                \
    X(WrongArity, int, server_context *)                                                           \
    X(StringPtrLen, const char *, const server_string *, size_t *)                                 \
    X(OpenKey, server_key *, server_context *, server_string *, int)                               \
    X(CloseKey, void, server_key *)                                                                \
    X(KeyType, int, server_key *)                                                                  \
    X(ValueLength, size_t, server_key *)                                                           \
    X(StringDMA, char *, server_key *, size_t *, int)                                              \
    X(GetServerVersion, int, void)                                                                 \
    X(CallReplyStringPtr, const char *, server_reply *, size_t *)                                  \
    X(FreeCallReply, void, server_reply *)                                                         \
    X(Call, server_reply *, server_context *, const char *, const char *, ...)                     \
    X(Replicate, int, server_context *, const char *, const char *, ...)                           \
    X(ReplyWithError, int, server_context *, const char *)                                         \
    X(ReplyWithLongLong, int, server_context *, long long)                                         \
    X(ReplyWithStringBuffer, int, server_context *, const char *, size_t)

__attribute__((visibility("default"))) int RedisModule_OnLoad(server_context *context,
                                                              server_string **arguments, int count);
__attribute__((visibility("default"))) int RedisModule_OnUnload(server_context *context);

#endif
