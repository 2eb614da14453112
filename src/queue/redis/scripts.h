/* The Lua scripts that read and change one partition of a queue. Each script takes the partition's
 * five keys. */
#ifndef SEEN_QUEUE_REDIS_SCRIPTS_H
#define SEEN_QUEUE_REDIS_SCRIPTS_H

#include "queue/backend.h"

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
    /* The most entries for one run of a script, which blocks the server and has a small stack. */
    SN_SCRIPT_BATCH = 128
};

/* The last part of each key's name, in the order of KEYS. */
extern const char *const sn_script_keys[SN_SCRIPT_KEYS];

const char *sn_script_text(unsigned script);
/* The SHA-1 of the script's text in hexadecimal, for EVALSHA. */
const char *sn_script_digest(unsigned script);

#endif
