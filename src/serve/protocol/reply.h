/* Writes replies in RESP2 or RESP3. */
#ifndef SEEN_SERVE_PROTOCOL_REPLY_H
#define SEEN_SERVE_PROTOCOL_REPLY_H

#include "protocol/buffer.h"
#include "seen.h"

typedef struct replies {
    buffer bytes;
    bool resp3;
    uint64_t error_count;
} replies;

void reply_status(replies *out, const char *text);
void reply_integer(replies *out, int64_t number);
void reply_boolean(replies *out, bool value);
void reply_null(replies *out);
void reply_word(replies *out, seen_item word);
void reply_text(replies *out, const char *text);

/* The message starts with its code. Control characters in it become spaces. */
void reply_error(replies *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
void reply_wrong_arity(replies *out, const char *command);

/* Headers, which their elements must follow. */
void reply_array(replies *out, size_t count);
void reply_map(replies *out, size_t pairs);

#endif
