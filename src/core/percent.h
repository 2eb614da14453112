/* Percent-coding, as in URLs. */
#ifndef SEEN_CORE_PERCENT_H
#define SEEN_CORE_PERCENT_H

#include <stdbool.h>
#include <stddef.h>

/* Decodes at most `room` bytes, and returns how many. A '%' that starts no escape stays as it is,
 * and sets `stray`, which may be NULL. */
size_t sn_percent_decode(const char *text, size_t size, char *out, size_t room, bool *stray);

typedef struct sn_percent_rule {
    const char *kept; /* beside ASCII letters and digits */
    bool keeps_high_bytes;
    bool upper_case;
} sn_percent_rule;

/* `out` needs room for 3 * size + 1 bytes. Returns where its terminator is. */
char *sn_percent_encode(const char *text, size_t size, sn_percent_rule rule, char *out);

#endif
