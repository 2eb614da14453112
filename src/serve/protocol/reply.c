/* This file encodes replies in RESP. A reply starts with a character that gives its type. */
#include "protocol/reply.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void put(replies *out, const char *text) {
    buffer_append(&out->bytes, text, strlen(text));
}

static void put_line(replies *out, const char *type, const char *text) {
    put(out, type);
    put(out, text);
    put(out, "\r\n");
}

static void put_number(replies *out, const char *type, int64_t number) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, number);
    put_line(out, type, digits);
}

void reply_status(replies *out, const char *text) {
    put_line(out, "+", text);
}

void reply_integer(replies *out, int64_t number) {
    put_number(out, ":", number);
}

void reply_count(replies *out, uint64_t count) {
    reply_integer(out, count < INT64_MAX ? (int64_t)count : INT64_MAX);
}

void reply_null(replies *out) {
    put(out, out->resp3 ? "_\r\n" : "$-1\r\n");
}

void reply_word(replies *out, seen_item word) {
    put_number(out, "$", (int64_t)word.size);
    buffer_append(&out->bytes, word.data, word.size);
    put(out, "\r\n");
}

void reply_text(replies *out, const char *text) {
    reply_word(out, (seen_item){text, strlen(text)});
}

void reply_error(replies *out, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *at = message; *at != '\0'; at++) {
        if (iscntrl((unsigned char)*at)) {
            *at = ' ';
        }
    }
    put_line(out, "-", message);
    out->error_count++;
}

void reply_wrong_arity(replies *out, const char *command) {
    reply_error(out, "ERR wrong number of arguments for '%s' command", command);
}

void reply_array(replies *out, size_t count) {
    put_number(out, "*", (int64_t)count);
}

/* RESP2 has no maps, so there the names and values make one flat array. */
void reply_map(replies *out, size_t pairs) {
    if (out->resp3) {
        put_number(out, "%", (int64_t)pairs);
    } else {
        reply_array(out, 2 * pairs);
    }
}
