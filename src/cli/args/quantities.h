/* Numbers with units, as a user types them. Each function returns false for any other text. */
#ifndef SEEN_CLI_ARGS_QUANTITIES_H
#define SEEN_CLI_ARGS_QUANTITIES_H

#include <stdbool.h>
#include <stdint.h>

/* Accepts a whole number, such as 100M, 1e8 or 100_000_000. */
bool parse_count(const char *text, uint64_t *count);

/* Accepts 512M, 2GiB, 2GB, or a bare number of bytes. */
bool parse_size(const char *text, uint64_t *bytes);

/* Accepts 250ms, 30d, a sum such as 1h30m, or a bare number of seconds. */
bool parse_duration(const char *text, uint64_t *ms);

/* Accepts 0.0001, 1e-4 or 0.01%. */
bool parse_rate(const char *text, double *rate);

#endif
