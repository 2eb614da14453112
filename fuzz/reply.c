/* A server's bytes parse the same however they are cut up, and what parses is safe to read.
 * The input's first byte chooses the pieces and the number of replies. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "client/reply.h"

typedef struct parse {
    sn_parser parser;
    seen_status status;
    char *bytes;
} parse;

/* Each piece moves the bytes to memory of their exact size, where ASan sees any stale pointer. */
static parse parse_in_pieces(const uint8_t *data, size_t size, size_t replies, size_t piece) {
    parse self = {0};
    sn_parser_start(&self.parser, replies);
    for (size_t fed = 0; fed < size && self.status == SEEN_OK && self.parser.awaited > 0;) {
        size_t wanted = self.parser.wanted;
        size_t count = self.parser.count;
        fed += size - fed < piece ? size - fed : piece;
        free(self.bytes);
        self.bytes = malloc(fed);
        assert(self.bytes != NULL);
        memcpy(self.bytes, data, fed);
        self.status = sn_parser_feed(&self.parser, self.bytes, fed);
        assert(self.parser.consumed <= fed);
        assert(fed >= wanted || self.parser.count == count);
    }
    return self;
}

static void check_same(const sn_reply *one, const sn_reply *other, size_t count) {
    for (; count > 0; count--, one++, other++) {
        assert(one->type == other->type && one->size == other->size);
        if (one->type == SN_INTEGER) {
            assert(one->integer == other->integer);
        } else if (one->type != SN_NIL && one->type != SN_ARRAY) {
            assert(memcmp(one->text, other->text, one->size + 1) == 0);
            assert(one->text[one->size] == '\0');
        }
    }
}

/* Returns the reply after it. */
static const sn_reply *read_reply(const sn_reply *reply) {
    const sn_reply *next = sn_reply_next(reply);
    sn_reply *copy = sn_reply_copy(reply);
    assert(copy != NULL);
    check_same(reply, copy, (size_t)(next - reply));
    assert(!sn_reply_is_transient(copy) || !sn_reply_may_have_run(copy));
    assert((sn_reply_expect(copy, SN_STRING) == SEEN_OK) == (copy->type == SN_STRING));
    if (sn_reply_expect_integers(copy, copy->size) == SEEN_OK) {
        assert(next == reply + 1 + reply->size);
    }
    uint64_t cursor = 0;
    const sn_reply *strings = NULL;
    size_t count = 0;
    if (sn_reply_expect_page(copy, &cursor, &strings, &count) == SEEN_OK) {
        assert(strings + count == sn_reply_next(copy));
    }
    free(copy);
    return next;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return 0;
    }
    size_t replies = (data[0] >> 6) + 1U;
    parse whole = parse_in_pieces(data + 1, size - 1, replies, size);
    parse pieced = parse_in_pieces(data + 1, size - 1, replies, (data[0] & 0x1f) + 1U);
    assert(whole.status == pieced.status && whole.parser.count == pieced.parser.count);
    assert(whole.parser.consumed == pieced.parser.consumed);
    if (whole.status == SEEN_OK && whole.parser.awaited == 0) {
        assert(pieced.parser.awaited == 0);
        check_same(whole.parser.replies, pieced.parser.replies, whole.parser.count);
        const sn_reply *reply = whole.parser.replies;
        for (size_t i = 0; i < replies; i++) {
            reply = read_reply(reply);
        }
        assert(reply == whole.parser.replies + whole.parser.count);
    }
    free(whole.parser.replies);
    free(whole.bytes);
    free(pieced.parser.replies);
    free(pieced.bytes);
    return 0;
}
