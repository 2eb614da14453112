/* Counts, rates, durations and sizes, as people write and read them. */
#ifndef SEEN_CLI_BASE_UNITS_H
#define SEEN_CLI_BASE_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/message.h"

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

bool parse_count(const char *text, uint64_t *count); /* 100M, 1e8, 100_000_000 */
bool parse_size(const char *text, uint64_t *bytes);  /* 512M and 512MiB are binary, 512MB decimal */
bool parse_duration(const char *text, uint64_t *ms); /* 250ms, 1h30m, 30d; bare seconds */
bool parse_rate(const char *text, double *rate);     /* 0.0001, 1e-4, 0.01% */

message format_count(uint64_t count);                     /* 1,234,567 */
message format_counted(uint64_t count, const char *noun); /* 1 line, 2 lines */
message format_size(uint64_t bytes);
message format_duration(uint64_t ms);
message format_rate(double rate); /* 0.0001 (1 in 10,000) */

#endif
