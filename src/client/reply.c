/* Reads replies, sorts errors into kinds, and parses RESP2. reply.h shows what the parser makes.
 *
 * The first byte of a reply gives its type: "+text" is a status, "-text" an error and ":number" an
 * integer, each on one line. "$size" is followed by that many bytes and a line end, and "*count" by
 * that many replies. A size or a count of -1 means nil. */
#include "client/reply.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"

/* These bound the memory that a broken server can make us take. */
enum {
    MAX_LINE = 64 << 10,
    MAX_STRING = 512 << 20,
    MAX_REPLIES = 4 << 20,
    MAX_DIGITS = 19
};

static bool has_text(const sn_reply *reply) {
    return reply->type == SN_STATUS || reply->type == SN_ERROR || reply->type == SN_STRING;
}

/* `left` counts the values still to step over, and each array adds its elements to those. */
const sn_reply *sn_reply_next(const sn_reply *reply) {
    for (size_t left = 1; left > 0; left--, reply++) {
        left += reply->type == SN_ARRAY ? reply->size : 0;
    }
    return reply;
}

sn_reply *sn_reply_copy(const sn_reply *reply) {
    size_t count = (size_t)(sn_reply_next(reply) - reply);
    size_t size = count * sizeof *reply;
    for (size_t i = 0; i < count; i++) {
        size += has_text(&reply[i]) ? reply[i].size + 1 : 0;
    }
    sn_reply *copy = malloc(size + 1);
    if (copy == NULL) {
        return NULL;
    }
    char *text = (char *)(copy + count);
    for (size_t i = 0; i < count; i++) {
        copy[i] = reply[i];
        if (has_text(&reply[i])) {
            copy[i].text = memcpy(text, reply[i].text, reply[i].size + 1);
            text += reply[i].size + 1;
        }
    }
    return copy;
}

/* ---- Kinds of error ---- */

bool sn_reply_is_error(const sn_reply *reply, const char *word) {
    size_t length = strlen(word);
    return reply->type == SN_ERROR && strncmp(reply->text, word, length) == 0 &&
           (reply->text[length] == ' ' || reply->text[length] == '\0');
}

/* Whether the reply is an error that begins with one of `starts`, a list that ends in NULL. For a
 * refused EXEC it looks at the cause, which follows EXEC's own words. */
static bool is_error_among(const sn_reply *reply, const char *const *starts) {
    static const char because[] = "EXECABORT Transaction discarded because of: ";
    sn_reply cause = *reply;
    if (reply->type == SN_ERROR && strncmp(reply->text, because, sizeof because - 1) == 0) {
        cause.text += sizeof because - 1;
    }
    while (*starts != NULL && !sn_reply_is_error(&cause, *starts)) {
        starts++;
    }
    return *starts != NULL;
}

bool sn_reply_is_transient(const sn_reply *reply) {
    static const char *const starts[] = {"LOADING",    "BUSY",     "MASTERDOWN",
                                         "NOREPLICAS", "TRYAGAIN", "CLUSTERDOWN",
                                         "READONLY",   "MISCONF",  "ERR max number of clients",
                                         NULL};
    return is_error_among(reply, starts);
}

bool sn_reply_may_have_run(const sn_reply *reply) {
    static const char *const before_execution[] = {"MOVED",
                                                   "ASK",
                                                   "OOM",
                                                   "NOPERM",
                                                   "NOAUTH",
                                                   "DENIED",
                                                   "WRONGTYPE",
                                                   "CROSSSLOT",
                                                   "NOSHARD",
                                                   "NOSCRIPT",
                                                   "ERR unknown command",
                                                   "ERR wrong number",
                                                   "ERR bit offset",
                                                   "ERR string exceeds",
                                                   NULL};
    return reply->type == SN_ERROR && !sn_reply_is_error(reply, "EXECABORT") &&
           !sn_reply_is_transient(reply) && !is_error_among(reply, before_execution);
}

/* ---- Checking a reply ---- */

seen_status sn_reply_malformed(void) {
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the server sent a malformed reply");
}

seen_status sn_reply_expect(const sn_reply *reply, sn_reply_type type) {
    if (reply->type == type) {
        return SEEN_OK;
    }
    if (reply->type != SN_ERROR) {
        return sn_reply_malformed();
    }
    if (sn_reply_is_transient(reply)) {
        return sn_fail(SEEN_ERR_UNAVAILABLE, "%.200s", reply->text);
    }
    if (sn_reply_is_error(reply, "NOAUTH")) {
        return sn_fail(SEEN_ERR_DENIED,
                       "Redis needs a password: put it in the address, or in SEEN_PASSWORD");
    }
    if (is_error_among(reply, (const char *[]){"OOM", NULL})) {
        return sn_fail(SEEN_ERR_FULL, "Redis is out of memory: %.200s", reply->text);
    }
    bool denied = sn_reply_is_error(reply, "NOPERM") || sn_reply_is_error(reply, "DENIED");
    return sn_fail(denied ? SEEN_ERR_DENIED : SEEN_ERR_IO, "Redis refused: %.200s", reply->text);
}

seen_status sn_reply_expect_integers(const sn_reply *reply, size_t count) {
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    bool fits = reply->size == count;
    for (size_t i = 1; fits && i <= count; i++) {
        fits = reply[i].type == SN_INTEGER;
    }
    return fits ? SEEN_OK : sn_reply_malformed();
}

seen_status sn_reply_expect_page(const sn_reply *reply, uint64_t *cursor, const sn_reply **strings,
                                 size_t *count) {
    SN_TRY(sn_reply_expect(reply, SN_ARRAY));
    if (reply->size != 2 || reply[1].type != SN_STRING || reply[2].type != SN_ARRAY) {
        return sn_reply_malformed();
    }
    *cursor = strtoull(reply[1].text, NULL, 10);
    *strings = reply + 3;
    *count = reply[2].size;
    for (size_t i = 0; i < *count; i++) {
        SN_TRY(sn_reply_expect(*strings + i, SN_STRING));
    }
    return SEEN_OK;
}

seen_status sn_reply_check_range(const sn_reply *reply) {
    return reply->type != SN_NIL
               ? SEEN_OK
               : sn_fail(SEEN_ERR_UNSUPPORTED, "the server cannot hold a filter: its GETRANGE "
                                               "differs from Redis's, as Kvrocks's does");
}

/* ---- The parser ---- */

/* Each parse_ function reads from `bytes[*at]` on, and moves `at` past what it read. After
 * INCOMPLETE, the whole value is parsed again when more bytes have come. */
typedef enum parse_result {
    PARSED,
    INCOMPLETE,
    MALFORMED
} parse_result;

static parse_result parse_line_end(const char *bytes, size_t size, size_t *at) {
    if (*at + 2 > size) {
        return INCOMPLETE;
    }
    *at += 2;
    return bytes[*at - 2] == '\r' && bytes[*at - 1] == '\n' ? PARSED : MALFORMED;
}

/* Parses a decimal number that fits an int64_t, and the line end after it. */
static parse_result parse_number(const char *bytes, size_t size, size_t *at, int64_t *number) {
    bool negative = *at < size && bytes[*at] == '-';
    size_t first = *at + negative;
    uint64_t value = 0;
    for (*at = first; *at < size && bytes[*at] >= '0' && bytes[*at] <= '9'; ++*at) {
        value = value * 10 + (uint64_t)(bytes[*at] - '0');
    }
    if (*at - first > MAX_DIGITS || value > (uint64_t)INT64_MAX + negative ||
        (*at == first && *at < size)) {
        return MALFORMED;
    }
    *number = (int64_t)(negative ? -value : value);
    return parse_line_end(bytes, size, at);
}

/* Parses the text of a status or an error. */
static parse_result parse_line(const char *bytes, size_t size, size_t *at, sn_reply *reply) {
    const char *end = memchr(bytes + *at, '\r', size - *at);
    size_t length = end != NULL ? (size_t)(end - bytes) - *at : size - *at;
    reply->offset = *at;
    reply->size = (uint32_t)length;
    *at += length;
    return length > MAX_LINE ? MALFORMED : parse_line_end(bytes, size, at);
}

/* Parses one value. Of an array it parses only the count, and the elements then become awaited. */
static parse_result parse_one(sn_parser *parser, const char *bytes, size_t size, size_t *at,
                              sn_reply *reply) {
    char type = bytes[(*at)++];
    if (type == '+' || type == '-') {
        reply->type = type == '+' ? SN_STATUS : SN_ERROR;
        return parse_line(bytes, size, at, reply);
    }
    if (type != ':' && type != '$' && type != '*') {
        return MALFORMED;
    }
    int64_t number = 0;
    parse_result result = parse_number(bytes, size, at, &number);
    if (result != PARSED) {
        return result;
    }
    if (type == ':') {
        *reply = (sn_reply){.type = SN_INTEGER, .integer = number};
        return PARSED;
    }
    if (number == -1) {
        *reply = (sn_reply){.type = SN_NIL, .integer = number};
        return PARSED;
    }
    if (number < 0 || number > (type == '$' ? MAX_STRING : MAX_REPLIES)) {
        return MALFORMED;
    }
    if (type == '*') {
        *reply = (sn_reply){.type = SN_ARRAY, .size = (uint32_t)number};
        parser->awaited += reply->size;
        return PARSED;
    }
    *reply = (sn_reply){.type = SN_STRING, .size = (uint32_t)number, .offset = *at};
    *at += reply->size;
    parser->wanted = *at + 2;
    return parse_line_end(bytes, size, at);
}

static seen_status grow_replies(sn_parser *parser) {
    if (parser->capacity >= MAX_REPLIES) {
        return sn_reply_malformed();
    }
    size_t capacity = parser->capacity != 0 ? parser->capacity * 2 : 64;
    sn_reply *replies = realloc(parser->replies, capacity * sizeof *replies);
    if (replies == NULL) {
        return sn_out_of_memory();
    }
    parser->replies = replies;
    parser->capacity = capacity;
    return SEEN_OK;
}

void sn_parser_start(sn_parser *parser, size_t replies) {
    parser->awaited = replies;
    parser->count = parser->consumed = parser->wanted = 0;
}

seen_status sn_parser_feed(sn_parser *parser, char *bytes, size_t size) {
    while (parser->awaited > 0) {
        size_t at = parser->consumed;
        if (at >= size) {
            return SEEN_OK;
        }
        if (parser->count == parser->capacity) {
            SN_TRY(grow_replies(parser));
        }
        parse_result result = parse_one(parser, bytes, size, &at, &parser->replies[parser->count]);
        if (result != PARSED) {
            return result == INCOMPLETE ? SEEN_OK : sn_reply_malformed();
        }
        parser->consumed = at;
        parser->count++;
        parser->awaited--;
    }
    /* The buffer cannot move any more, so offsets become pointers. Each NUL replaces a "\r". */
    for (size_t i = 0; i < parser->count; i++) {
        sn_reply *reply = &parser->replies[i];
        if (has_text(reply)) {
            reply->text = bytes + reply->offset;
            reply->text[reply->size] = '\0';
        }
    }
    return SEEN_OK;
}
