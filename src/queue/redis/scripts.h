/* The Lua that changes one partition of a queue. Each script takes the same five keys. */
#ifndef SEEN_QUEUE_REDIS_SCRIPTS_H
#define SEEN_QUEUE_REDIS_SCRIPTS_H

#include "queue/shelf.h"

typedef enum sn_script {
    SN_SCRIPT_OFFER,
    SN_SCRIPT_EXTEND,
    SN_SCRIPT_FAIL,
    SN_SCRIPT_PUT_BACK,
    SN_SCRIPT_REMOVE,
    SN_SCRIPT_PARK,
    SN_SCRIPT_TAKE,
    SN_SCRIPT_COUNT,
    SN_SCRIPT_LIST,
    SN_SCRIPT_PUT,
    SN_SCRIPT_EMPTY,
    SN_SCRIPTS
} sn_script;

enum {
    SN_SCRIPT_KEYS = 5,
    SN_SCRIPT_BATCH = 128 /* entries; a script holds the server, and Lua's stack is small */
};

extern const char *const sn_script_keys[SN_SCRIPT_KEYS];

const char *sn_script_text(unsigned script);
const char *sn_script_digest(unsigned script);

#endif
