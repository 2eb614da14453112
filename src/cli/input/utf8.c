#include "input/utf8.h"

/* How many bytes follow the first one in the shortest form of a character. */
static int tail_size(int32_t code) {
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

int32_t utf8_next(const char **at, const char *end) {
    const unsigned char *bytes = (const unsigned char *)(*at)++;
    if (bytes[0] < 0x80) {
        return bytes[0];
    }
    int tail = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || end - *at < tail) {
        return NOT_A_CHARACTER;
    }
    int32_t code = bytes[0] & (0x3f >> tail);
    for (int i = 1; i <= tail; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return NOT_A_CHARACTER;
        }
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (tail != tail_size(code) || is_surrogate(code) || code > 0x10ffff) {
        return NOT_A_CHARACTER;
    }
    *at += tail;
    return code;
}

bool is_utf8(seen_item text) {
    const char *at = text.data;
    const char *end = at + text.size;
    while (at < end) {
        if (utf8_next(&at, end) == NOT_A_CHARACTER) {
            return false;
        }
    }
    return true;
}

char *utf8_put(char *out, int32_t code) {
    static const unsigned char first_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    int tail = tail_size(code);
    *out++ = (char)(first_bits[tail] | code >> (6 * tail));
    while (tail-- > 0) {
        *out++ = (char)(0x80 | (code >> (6 * tail) & 0x3f));
    }
    return out;
}
