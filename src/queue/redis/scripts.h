/* The Lua scripts that read and change one partition of a queue. Each is a file in lua/, which says
 * what it takes and answers, and the build embeds them. */
#ifndef SEEN_QUEUE_REDIS_SCRIPTS_H
#define SEEN_QUEUE_REDIS_SCRIPTS_H

typedef enum sn_script {
    /* These go through partition.write, and so are counted and safe to send twice. */
    SN_SCRIPT_OFFER,
    SN_SCRIPT_TAKE,
    SN_SCRIPT_CHANGE,
    SN_SCRIPT_PUT,
    SN_SCRIPT_CONFIRM,
    SN_SCRIPT_FINISH, /* this writes too, but takes no request and gives no header */
    /* These only read. */
    SN_SCRIPT_COUNT,
    SN_SCRIPT_LIST,
    SN_SCRIPT_READ_OLD, /* in migration/lua, as is SN_SCRIPT_MIGRATE */
    /* These work on a partition that is not whole. */
    SN_SCRIPT_REBUILD,
    SN_SCRIPT_CREATE,
    SN_SCRIPT_MIGRATE,
    SN_SCRIPTS
} sn_script;

const char *sn_script_text(sn_script script);
/* The SHA-1 of the script's text in hexadecimal, for EVALSHA. */
const char *sn_script_digest(sn_script script);

#endif
