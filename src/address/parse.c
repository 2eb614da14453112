#include "address/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "address/url.h"
#include "util/error.h"

enum {
    MAX_ADDRESS = 65536
};

/* Leaves `field` alone if it is set already, or if `text` is NULL or empty. */
static seen_status fill(char **field, const char *text) {
    if (*field != NULL || text == NULL || text[0] == '\0') {
        return SEEN_OK;
    }
    *field = strdup(text);
    return *field != NULL ? SEEN_OK : sn_out_of_memory();
}

static seen_status fill_passwords(const char *password, sn_address *address) {
    SN_TRY(fill(&address->credentials.password, password));
    SN_TRY(fill(&address->credentials.password, getenv("SEEN_PASSWORD")));
    SN_TRY(fill(&address->credentials.password, getenv("REDISCLI_AUTH")));
    if (address->sentinel_master == NULL) {
        return SEEN_OK;
    }
    return fill(&address->sentinel_credentials.password, getenv("SEEN_SENTINEL_PASSWORD"));
}

/* A mistyped URL that became a file would leave each worker with a filter of its own. */
static bool resembles_url(const char *text) {
    sn_span first = {text, strcspn(text, ":;/")};
    const char *rest = text + first.size;
    if (text[0] == '/' || text[0] == '.') {
        return false;
    }
    if (rest[0] != ':') { /* redis//host, redis;//host */
        return sn_url_is_scheme(first) &&
               (strncmp(rest, "//", 2) == 0 || strncmp(rest, ";//", 3) == 0);
    }
    size_t digits = strspn(rest + 1, "0123456789");
    bool has_port = digits > 0 && strchr("/?#,", rest[1 + digits]) != NULL;
    return sn_url_is_scheme(first) || first.size == 0 || has_port || rest[1] == '/' ||
           strpbrk(rest, "@#") != NULL || strstr(rest, "]:") != NULL;
}

static seen_status parse(const char *text, const char *password, sn_address *address) {
    if (text == NULL || text[0] == '\0') {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address is empty: give a path or a Redis URL");
    }
    if (strlen(text) > MAX_ADDRESS) {
        return sn_fail(SEEN_ERR_ARGUMENT, "the address is longer than %d bytes", MAX_ADDRESS);
    }
    const char *mark = strstr(text, "://");
    if (mark != NULL) {
        SN_TRY(sn_url_parse((sn_span){text, (size_t)(mark - text)}, sn_span_of(mark + 3), address));
        return fill_passwords(password, address);
    }
    if (strcmp(text, ":memory:") == 0) {
        address->kind = SN_ADDRESS_MEMORY;
    } else if (resembles_url(text)) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "the address looks mistyped: write redis://host:port#name or :memory:, or "
                       "put ./ before a file's name");
    } else {
        address->kind = SN_ADDRESS_FILE;
    }
    return fill(&address->display, text);
}

seen_status sn_address_parse(const char *text, const char *password, sn_address *address) {
    memset(address, 0, sizeof *address);
    seen_status status = parse(text, password, address);
    if (status != SEEN_OK) {
        sn_address_free(address);
    }
    return status;
}

void seen_show_address(const char *text, char *shown, size_t size) {
    text = text != NULL ? text : "";
    const char *slashes = strstr(text, ":/");
    if (slashes == NULL) {
        (void)snprintf(shown, size, "%s", text);
        return;
    }
    const char *host = slashes + 1 + strspn(slashes + 1, "/");
    int scheme_size = (int)(host - text);
    const char *at = strrchr(host, '@');
    const char *secret = strstr(host, "password=");
    if (at != NULL) { /* there is no telling where a password that has an '@' ends */
        host = secret != NULL && secret < at ? "..." : at + 1;
    }
    const char *name = secret == NULL ? strrchr(host, '#') : NULL;
    (void)snprintf(shown, size, "%.*s%.*s%s", scheme_size, text, (int)strcspn(host, "?#"), host,
                   name != NULL ? name : "");
}

static void free_credentials(sn_credentials *credentials) {
    if (credentials->password != NULL) {
        explicit_bzero(credentials->password, strlen(credentials->password));
    }
    free(credentials->password);
    free(credentials->user);
}

void sn_address_free(sn_address *address) {
    free(address->display);
    free(address->name);
    free_credentials(&address->credentials);
    free(address->sentinel_master);
    free_credentials(&address->sentinel_credentials);
    free(address->cacert);
    free(address->cert);
    free(address->key);
    free(address->server_name);
    memset(address, 0, sizeof *address);
}
