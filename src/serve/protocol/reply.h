/* These functions append replies to a buffer, in version 2 or 3 of Redis's protocol, RESP. */
#ifndef SEEN_SERVE_PROTOCOL_REPLY_H
#define SEEN_SERVE_PROTOCOL_REPLY_H

#include <string.h>

#include "protocol/buffer.h"
#include "seen.h"

typedef struct replies {
    buffer bytes;
    bool resp3;
    uint64_t error_count; /* of the error replies that have been written */
} replies;

void reply_status(replies *out, const char *text);
void reply_integer(replies *out, int64_t number);
void reply_null(replies *out);

/* Writes an integer. RESP's integers are signed, so a larger count is cut to the largest. */
void reply_count(replies *out, uint64_t count);

/* Each writes a bulk string. */
void reply_word(replies *out, seen_item word);
void reply_text(replies *out, const char *text);

/* The message must start with its code, such as "ERR". Control characters become spaces, so the
 * message may quote a client's bytes. */
void reply_error(replies *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
void reply_wrong_arity(replies *out, const char *command);

/* Each writes only a header. The caller must then write the elements, or the names and values. */
void reply_array(replies *out, size_t count);
void reply_map(replies *out, size_t pairs);

/* Writes a boolean in RESP3, and 1 or 0 in RESP2. It runs for every item, so it is inline. */
static inline void reply_boolean(replies *out, bool value) {
    static const char forms[2][2][5] = {{":0\r\n", ":1\r\n"}, {"#f\r\n", "#t\r\n"}};
    enum {
        SIZE = 4
    };
    const char *form = forms[out->resp3][value];
    void *room = buffer_extend(&out->bytes, SIZE);
    if (room != NULL) {
        memcpy(room, form, SIZE);
    }
}

#endif
