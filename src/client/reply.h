/* Parses the server's replies (RESP2), and says what its errors mean.
 *
 * Replies are parsed where they lie in the receive buffer, with no copy and no tree. They become a
 * flat array of sn_reply, in which the elements of an array follow the array itself. So the reply
 * [1, ["a", "b"], 2] is six values, and sn_reply_next steps over the nested ones:
 *
 *   ARRAY of 3 | INTEGER 1 | ARRAY of 2 | STRING "a" | STRING "b" | INTEGER 2 */
#ifndef SEEN_CLIENT_REPLY_H
#define SEEN_CLIENT_REPLY_H

#include <stdbool.h>

#include "seen.h"

typedef enum sn_reply_type {
    SN_STATUS,
    SN_ERROR,
    SN_INTEGER,
    SN_STRING,
    SN_NIL,
    SN_ARRAY
} sn_reply_type;

typedef struct sn_reply {
    sn_reply_type type;
    uint32_t size; /* the bytes of the text, or the elements of the array */
    union {
        int64_t integer;
        char *text;    /* it is followed by a NUL, and the reader may change it */
        size_t offset; /* of the text in the buffer; only the parser sees this */
    };
} sn_reply;

/* Returns the reply that follows this reply and all its elements. */
const sn_reply *sn_reply_next(const sn_reply *reply);

/* Copies the reply, its elements and their text into one block, which the caller frees. Returns
 * NULL if memory runs out. */
sn_reply *sn_reply_copy(const sn_reply *reply);

/* ---- Kinds of error ---- */

/* Whether the reply is an error that starts with `word`. The rest differs between servers. */
bool sn_reply_is_error(const sn_reply *reply, const char *word);

/* Whether the reply is a transient error: the command did not run, and may succeed after a wait. */
bool sn_reply_is_transient(const sn_reply *reply);

/* Whether the reply is an error that may have come after the command ran. That holds for every
 * error that is not known to come before execution. */
bool sn_reply_may_have_run(const sn_reply *reply);

/* ---- Checking a reply ---- */

/* Fails for a reply of the wrong shape. The status is SEEN_ERR_UNAVAILABLE, because a new
 * connection may do better. */
seen_status sn_reply_malformed(void);

/* Succeeds if the reply has this type. Otherwise it fails with the server's error and the status
 * that fits it, or as sn_reply_malformed does. */
seen_status sn_reply_expect(const sn_reply *reply, sn_reply_type type);

/* Expects an array of exactly `count` integers. */
seen_status sn_reply_expect_integers(const sn_reply *reply, size_t count);

/* Expects a page from SCAN, HSCAN or the like, and gives its cursor and its `count` strings. */
seen_status sn_reply_expect_page(const sn_reply *reply, uint64_t *cursor, const sn_reply **strings,
                                 size_t *count);

/* Fails if a reply to GETRANGE is nil. Only Kvrocks answers so, and its GETRANGE cannot read a key
 * that BITFIELD made either, so it cannot hold a filter. */
seen_status sn_reply_check_range(const sn_reply *reply);

/* ---- The parser ---- */

/* A zeroed parser is ready for sn_parser_start. Its owner frees `replies`. */
typedef struct sn_parser {
    sn_reply *replies;
    size_t count; /* the values in `replies`, with the elements of arrays */
    size_t capacity;
    size_t awaited;  /* the replies and elements that are still to come */
    size_t consumed; /* the bytes that have been parsed */
    size_t wanted;   /* where the latest string ends, so that the buffer can be made large enough */
} sn_parser;

/* Starts to parse this many replies. */
void sn_parser_start(sn_parser *parser, size_t replies);

/* Parses as far as `bytes` go. Each call gets all the bytes since sn_parser_start, which may have
 * moved in memory. The replies are complete, and may be read, when `awaited` is 0. */
seen_status sn_parser_feed(sn_parser *parser, char *bytes, size_t size);

#endif
