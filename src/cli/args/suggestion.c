#include "args/suggestion.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_EDITS = 2,
    SHORTEST_START = 3 /* of an abbreviation */
};

/* An edit adds, drops or changes a letter, or swaps two. It recurses no deeper than `edits`. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool is_within(const char *typed, const char *known, size_t edits) {
    for (; *typed != '\0' && tolower((unsigned char)*typed) == *known; typed++) {
        known++;
    }
    if (*typed == '\0' || *known == '\0' || edits == 0) {
        return strlen(typed) + strlen(known) <= edits;
    }
    bool swapped = typed[0] == known[1] && typed[1] == known[0];
    return is_within(typed + 1, known, edits - 1) || is_within(typed, known + 1, edits - 1) ||
           is_within(typed + 1 + swapped, known + 1 + swapped, edits - 1);
}

void suggestion_consider(suggestion *self, const char *known) {
    size_t size = strlen(self->typed);
    size_t edits = 0;
    while (edits <= MOST_EDITS && !is_within(self->typed, known, edits)) {
        edits++;
    }
    bool is_near = edits <= MOST_EDITS && 2 * edits < size;
    bool is_start = size >= SHORTEST_START && (strncasecmp(self->typed, known, size) == 0 ||
                                               strncasecmp(self->typed, known, strlen(known)) == 0);
    if ((is_near || is_start) && (self->best == NULL || edits < self->edits)) {
        self->best = known;
        self->edits = edits;
    }
}

message suggestion_text(const suggestion *self, const char *prefix) {
    return self->best != NULL ? message_of("; did you mean %s%s?", prefix, self->best)
                              : (message){{0}};
}
