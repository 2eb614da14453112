/* Writes one JSON value to standard output, on one line. `key` is NULL outside an object. */
#ifndef SEEN_CLI_BASE_JSON_H
#define SEEN_CLI_BASE_JSON_H

#include <stdbool.h>
#include <stdint.h>

typedef struct json {
    unsigned depth;
    bool needs_comma;
} json;

void json_open(json *out, const char *key, char bracket);
void json_close(json *out, char bracket);

void json_string(json *out, const char *key, const char *value);
void json_bool(json *out, const char *key, bool value);
void json_integer(json *out, const char *key, uint64_t value);
void json_integer_or_null(json *out, const char *key, uint64_t value); /* 0 is null */
void json_real(json *out, const char *key, double value);

#endif
