/* An address's display names the same filter, and no password reaches a message, host or name. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "address/address.h"

/* No message has this letter, so wherever it shows, it came from the password. */
enum {
    MARK = 'Z'
};

static void check_same_place(const sn_address *address, const char *text) {
    sn_address other;
    seen_status status = sn_address_parse(text, NULL, &other);
    assert(status == SEEN_OK && other.kind == address->kind && other.tls == address->tls);
    assert(other.endpoint_count == address->endpoint_count);
    for (size_t i = 0; i < other.endpoint_count; i++) {
        assert(strcmp(other.endpoints[i].host, address->endpoints[i].host) == 0);
        assert(other.endpoints[i].port == address->endpoints[i].port);
    }
    assert(other.kind != SN_ADDRESS_REDIS || strcmp(other.name, address->name) == 0);
    sn_address_free(&other);
}

static void check_any_text(const char *text) {
    sn_address address;
    if (sn_address_parse(text, NULL, &address) != SEEN_OK) {
        return;
    }
    check_same_place(&address, address.display);
    if (address.kind == SN_ADDRESS_REDIS) {
        assert(strpbrk(address.display, "@?") == NULL);
        assert(address.endpoint_count > 0 && address.endpoints[0].host[0] != '\0');
        assert(address.name[0] != '\0' && strlen(address.name) <= SN_MAX_NAME);
        assert((address.layout == SN_LAYOUT_JAVA) ==
               (address.java_bits > 0 && address.java_seed_count > 0));
    }
    sn_address_free(&address);
}

/* `bare` is the URL without its password. */
static void check_password(const char *before, const char *password, const char *after,
                           const char *bare) {
    char *text = NULL;
    int size = asprintf(&text, "%s%s%s", before, password, after);
    assert(size >= 0);
    sn_address address;
    if (sn_address_parse(text, NULL, &address) == SEEN_OK) {
        assert(strchr(address.display, MARK) == NULL);
        check_same_place(&address, bare);
        sn_address_free(&address);
    } else {
        assert(strchr(seen_last_error(), MARK) == NULL);
    }
    free(text);
}

/* Takes `text` as password@rest, and tries that password under each scheme. */
static void check_passwords(char *text) {
    static const char *const schemes[] = {"redis://", "rediss+sentinel://", "unix://", "bad://"};
    check_password("redis+sentinel://h/m?sentinel_password=", text, "#n", "redis+sentinel://h/m#n");
    char *rest = strrchr(text, '@');
    if (rest == NULL || strchr(rest, MARK) != NULL) {
        return;
    }
    char *password = strndup(text, (size_t)(rest - text));
    assert(password != NULL);
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++) {
        char before[32];
        char *bare = NULL;
        (void)snprintf(before, sizeof before, "%suser:", schemes[i]);
        int size = asprintf(&bare, "%s%s", schemes[i], rest + 1);
        assert(size >= 0);
        check_password(before, password, rest, bare);
        free(bare);
    }
    free(password);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    assert(text != NULL);
    check_any_text(text);
    check_passwords(text);
    free(text);
    return 0;
}
