/* The command's only writer of JSON, behind every --json that prints. */
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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

/* JSON spells a code beyond 16 bits as a pair of surrogates. */
static void put_escape(uint32_t code) {
    if (code > 0xFFFF) {
        printf("\\u%04" PRIx32, 0xD800 + ((code - 0x10000) >> 10));
        code = 0xDC00 + (code & 0x3FF);
    }
    printf("\\u%04" PRIx32, code);
}

bool json_text(json *out, const char *key, seen_item value) {
    bool is_exact = true;
    put(out, key, "\"");
    for (size_t done = 0; done < value.size;) {
        const char *at = (const char *)value.data + done;
        character next = first_character(at, value.size - done);
        if (*at == '"' || *at == '\\') {
            putchar('\\');
        }
        if (next.is_printable) {
            (void)fwrite(at, 1, next.size, stdout);
        } else {
            put_escape(next.is_utf8 ? next.code : 0xFFFD);
        }
        is_exact = is_exact && next.is_utf8;
        done += next.size;
    }
    putchar('"');
    return is_exact;
}

void json_hex(json *out, const char *key, seen_item value) {
    put(out, key, "\"");
    for (size_t i = 0; i < value.size; i++) {
        printf("%02x", ((const unsigned char *)value.data)[i]);
    }
    putchar('"');
}

void json_string(json *out, const char *key, const char *value) {
    message clean = printable(value);
    json_text(out, key, (seen_item){clean.text, strlen(clean.text)});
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
