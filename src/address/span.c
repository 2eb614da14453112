/* Comparing, cutting and decoding the spans of an address's text. */
#include "address/span.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/percent.h"
#include "util/error.h"

sn_span sn_span_of(const char *text) {
    return (sn_span){text, strlen(text)};
}

bool sn_span_is(sn_span span, const char *text) {
    return span.at != NULL && span.size == strlen(text) && memcmp(span.at, text, span.size) == 0;
}

bool sn_span_has(sn_span span, char c) {
    return span.at != NULL && memchr(span.at, c, span.size) != NULL;
}

sn_span sn_span_cut(sn_span *rest, char separator) {
    sn_span head = *rest;
    const char *found = head.at != NULL ? memchr(head.at, separator, head.size) : NULL;
    *rest = (sn_span){NULL, 0};
    if (found != NULL) {
        size_t before = (size_t)(found - head.at);
        *rest = (sn_span){found + 1, head.size - before - 1};
        head.size = before;
    }
    return head;
}

bool sn_span_is_word(sn_span span, const char *others) {
    for (size_t i = 0; i < span.size; i++) {
        unsigned char c = (unsigned char)span.at[i];
        if (!(isascii(c) && isalnum(c)) && strchr(others, c) == NULL) {
            return false;
        }
    }
    return span.size > 0;
}

bool sn_span_number(sn_span span, uint32_t max, uint32_t *number) {
    uint64_t value = 0;
    for (size_t i = 0; i < span.size; i++) {
        unsigned digit = (unsigned char)span.at[i] - (unsigned)'0';
        value = value * 10 + digit;
        if (digit > 9 || value > max) {
            return false;
        }
    }
    *number = (uint32_t)value;
    return span.size > 0;
}

seen_status sn_span_decode(sn_span span, const char *what, char **decoded) {
    char *text = calloc(span.size + 1, 1);
    if (text == NULL) {
        return sn_out_of_memory();
    }
    bool has_bare_percent = false;
    size_t size = sn_percent_decode(span.at, span.size, text, span.size, &has_bare_percent);
    if (has_bare_percent || strlen(text) < size) {
        free(text);
        return sn_fail(SEEN_ERR_ARGUMENT, "%s in the address has %s", what,
                       has_bare_percent ? "a '%' that is no escape: write it as %25"
                                        : "a NUL byte");
    }
    *decoded = text;
    return SEEN_OK;
}

seen_status sn_span_decode_public(sn_span span, const char *what, char **decoded) {
    if (memmem(span.at, span.size, "password=", strlen("password=")) != NULL) {
        return sn_fail(SEEN_ERR_ARGUMENT,
                       "%s in the address runs into an option: write ?first=1&second=2#name", what);
    }
    return sn_span_decode(span, what, decoded);
}
