/* The command's only writer of JSON, behind every --json that prints. */
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/message.h"

/* Writes a member of an object, or an element of an array if `key` is NULL. Keys are constants of
 * this program, so they need no escapes. */
static void put(json *out, const char *key, const char *value) {
    printf("%s", out->needs_comma ? ", " : "");
    if (key != NULL) {
        printf("\"%s\": ", key);
    }
    printf("%s", value);
    out->needs_comma = true;
}

void json_open(json *out, const char *key, char bracket) {
    put(out, key, "");
    putchar(bracket);
    out->needs_comma = false;
    out->depth++;
}

void json_close(json *out, char bracket) {
    putchar(bracket);
    out->needs_comma = true;
    if (--out->depth == 0) {
        putchar('\n');
    }
}

/* printable() removes control characters, so only quotes and backslashes need an escape. */
void json_string(json *out, const char *key, const char *value) {
    message clean = printable(value);
    put(out, key, "\"");
    for (const char *at = clean.text; *at != '\0'; at++) {
        printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    }
    putchar('"');
}

void json_bool(json *out, const char *key, bool value) {
    put(out, key, value ? "true" : "false");
}

void json_integer(json *out, const char *key, uint64_t value) {
    put(out, key, message_of("%" PRIu64, value).text);
}

void json_integer_or_null(json *out, const char *key, uint64_t value) {
    if (value == 0) {
        put(out, key, "null");
    } else {
        json_integer(out, key, value);
    }
}

void json_real(json *out, const char *key, double value) {
    put(out, key, isfinite(value) ? message_of("%.15g", value).text : "null");
}
