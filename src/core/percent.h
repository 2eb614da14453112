/* Percent-encoding, as in URLs. Addresses, magnet links and the names of files all use it. */
#ifndef SEEN_CORE_PERCENT_H
#define SEEN_CORE_PERCENT_H

#include <stdbool.h>
#include <stddef.h>

/* Decodes `text` into `out`, stops when `room` bytes are written, and returns how many were. A '%'
 * that starts no escape is copied as it is, and sets `*stray` unless `stray` is NULL. */
size_t sn_percent_decode(const char *text, size_t size, char *out, size_t room, bool *stray);

/* Says how to encode. ASCII letters and digits are never escaped. */
typedef struct sn_percent_rule {
    const char *kept;      /* other ASCII characters that are not escaped */
    bool keeps_high_bytes; /* bytes from 0x80 up are not escaped */
    bool upper_case;       /* write %2F rather than %2f */
} sn_percent_rule;

/* Encodes `text` into `out`, which needs room for 3 * size + 1 bytes. Returns a pointer to the NUL
 * that ends the result. */
char *sn_percent_encode(const char *text, size_t size, sn_percent_rule rule, char *out);

#endif
