/* Gives the text and the digest of each Lua script. cmake/lua.cmake writes the texts. */
#include "queue/redis/scripts.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "lua_scripts.h"
#include "migration_scripts.h"

static const char *const texts[SN_SCRIPTS] = {
    [SN_SCRIPT_OFFER] = offer_lua,       [SN_SCRIPT_FINISH] = finish_lua,
    [SN_SCRIPT_TAKE] = take_lua,         [SN_SCRIPT_CHANGE] = change_lua,
    [SN_SCRIPT_PUT] = put_lua,           [SN_SCRIPT_CONFIRM] = confirm_lua,
    [SN_SCRIPT_COUNT] = count_lua,       [SN_SCRIPT_LIST] = list_lua,
    [SN_SCRIPT_REBUILD] = rebuild_lua,   [SN_SCRIPT_CREATE] = create_lua,
    [SN_SCRIPT_READ_OLD] = read_old_lua, [SN_SCRIPT_MIGRATE] = migrate_lua};

static char digests[SN_SCRIPTS][41];

/* Computes the SHA-1 of every script, by which Redis knows a script that it has cached. */
static void digest_all(void) {
    for (sn_script script = 0; script < SN_SCRIPTS; script++) {
        uint8_t sha1[EVP_MAX_MD_SIZE] = {0};
        (void)EVP_Digest(texts[script], strlen(texts[script]), sha1, NULL, EVP_sha1(), NULL);
        for (size_t i = 0; i < 20; i++) {
            (void)snprintf(digests[script] + 2 * i, 3, "%02x", sha1[i]);
        }
    }
}

const char *sn_script_text(sn_script script) {
    return texts[script];
}

const char *sn_script_digest(sn_script script) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, digest_all);
    return digests[script];
}
