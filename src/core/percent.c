/* Decodes and encodes the %XX escapes of URLs. */
#include "core/percent.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

size_t sn_percent_decode(const char *text, size_t size, char *out, size_t room, bool *stray) {
    size_t decoded = 0;
    for (size_t i = 0; i < size && decoded < room; i++) {
        char c = text[i];
        if (c == '%' && size - i > 2 && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            c = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        } else if (c == '%' && stray != NULL) {
            *stray = true;
        }
        out[decoded++] = c;
    }
    return decoded;
}

static bool is_kept(unsigned char c, sn_percent_rule rule) {
    if (!isascii(c)) {
        return rule.keeps_high_bytes;
    }
    return isalnum(c) || (c != '\0' && strchr(rule.kept, c) != NULL);
}

char *sn_percent_encode(const char *text, size_t size, sn_percent_rule rule, char *out) {
    const char *digits = rule.upper_case ? "0123456789ABCDEF" : "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        if (is_kept(c, rule)) {
            *out++ = (char)c;
        } else {
            out = mempcpy(out, (char[]){'%', digits[c >> 4], digits[c & 15]}, 3);
        }
    }
    *out = '\0';
    return out;
}
