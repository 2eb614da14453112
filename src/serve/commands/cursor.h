/* A cursor reads the words of a request from left to right. At the first bad word it replies with
 * an error and sets `failed`. Later reads then do nothing, so a command can read all its words, and
 * check for failure once at the end. */
#ifndef SEEN_SERVE_COMMANDS_CURSOR_H
#define SEEN_SERVE_COMMANDS_CURSOR_H

#include "protocol/reply.h"

typedef struct cursor {
    replies *out;
    const seen_item *next;
    size_t left; /* the words from `next` on; 0 after a failure */
    bool failed;
} cursor;

/* Returns a cursor at the word that follows a request's name and key. */
cursor cursor_after_key(replies *out, const seen_item *words, size_t count);

/* If the next word is `keyword`, in any case, moves past it and returns true. */
bool cursor_accept(cursor *self, const char *keyword);

/* These read the next word, which an error calls `name`. After a failure they return an empty word,
 * or 0. */
seen_item cursor_word(cursor *self, const char *name);
int64_t cursor_integer(cursor *self, const char *name, int64_t least, int64_t most);

/* Reads a whole number of `least` or more, where `least` is not negative. */
uint64_t cursor_at_least(cursor *self, const char *name, int64_t least);

/* Fails because `word` is not what was `expected`, unless the cursor has failed already. */
void cursor_refuse(cursor *self, const char *name, seen_item word, const char *expected);

/* Fails if a word is left. Returns whether all the words were good. */
bool cursor_finish(cursor *self);

#endif
