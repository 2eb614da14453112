/* The known word that a mistyped one was likeliest meant for. */
#ifndef SEEN_CLI_ARGS_SUGGESTION_H
#define SEEN_CLI_ARGS_SUGGESTION_H

#include "base/message.h"

/* Set `typed`, and zero the rest. */
typedef struct suggestion {
    const char *typed;
    const char *best;
    size_t edits;
} suggestion;

void suggestion_consider(suggestion *self, const char *known);

/* "; did you mean ...?", or nothing if no word was near. */
message suggestion_text(const suggestion *self, const char *prefix);

#endif
