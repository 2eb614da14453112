/* Parses RESP2 replies where they lie in the receive buffer, with no copy and no tree. */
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

/* Replies lie one after another, and an array's elements follow it. */
typedef struct sn_reply {
    sn_reply_type type;
    uint32_t size; /* bytes of text, or elements */
    union {
        int64_t integer;
        char *text;    /* followed by a NUL, and the reader may change it */
        size_t offset; /* of the text, until parsing ends */
    };
} sn_reply;

/* The reply after this one and all its elements. */
const sn_reply *sn_reply_next(const sn_reply *reply);

/* Whether it is an error that starts with this word. The rest differs between servers. */
bool sn_reply_is_error(const sn_reply *reply, const char *word);

/* Whether it is an error that comes before the command runs, and may pass by waiting. */
bool sn_reply_is_passing(const sn_reply *reply);

/* Whether it is an error that may have come after the command ran, as any unknown one may. */
bool sn_reply_leaves_doubt(const sn_reply *reply);

/* SEEN_OK if it has this type. Otherwise the server's error, or sn_reply_malformed. */
seen_status sn_reply_expect(const sn_reply *reply, sn_reply_type type);
/* An array of exactly `count` integers. */
seen_status sn_reply_expect_integers(const sn_reply *reply, size_t count);
/* A page from SCAN or its kin: the next cursor, and `count` strings. */
seen_status sn_reply_expect_page(const sn_reply *reply, uint64_t *cursor, const sn_reply **strings,
                                 size_t *count);
/* SEEN_ERR_UNAVAILABLE: a new connection may do better. */
seen_status sn_reply_malformed(void);

/* For GETRANGE, to which only Kvrocks says nil. Nor can it so read a key that BITFIELD made. */
seen_status sn_reply_check_range(const sn_reply *reply);

/* A copy in one block, for the caller to free. NULL if out of memory. */
sn_reply *sn_reply_copy(const sn_reply *reply);

/* Zeroed, it is ready for sn_parser_start. */
typedef struct sn_parser {
    sn_reply *replies;
    size_t count;
    size_t capacity;
    size_t awaited;  /* replies and elements still to come */
    size_t consumed; /* bytes */
    size_t wanted;   /* the bytes that it needs before it can go on, if it knows */
} sn_parser;

void sn_parser_start(sn_parser *parser, size_t replies);
/* Goes on in `bytes`, which start where they did before, but may have moved and grown. The replies
 * are whole when `awaited` is 0. */
seen_status sn_parser_feed(sn_parser *parser, char *bytes, size_t size);

#endif
