/* Encodes commands. Every argument carries its length, so no text can become syntax. */
#ifndef SEEN_CLIENT_WRITER_H
#define SEEN_CLIENT_WRITER_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Zeroed, it is empty. After a failed allocation it drops all writes, and stays `failed`. */
typedef struct sn_writer {
    char *bytes;
    size_t size;
    size_t capacity;
    bool failed;
    bool asking;       /* put ASKING before each command */
    uint32_t commands; /* not counting those */
    uint32_t askings;
} sn_writer;

/* A whole command. Words are split at spaces; a word may be %s, %b (pointer, size_t), %u (uint64_t)
 * or %d (int64_t). */
void sn_write(sn_writer *writer, const char *format, ...);
void sn_write_list(sn_writer *writer, const char *format, va_list arguments);
/* The start of a command that has `more` arguments to come. */
void sn_write_start(sn_writer *writer, size_t more, const char *format, ...);

/* For hot paths: a command of `count` arguments, its name among them, and then each of those. */
void sn_write_command(sn_writer *writer, size_t count);
void sn_write_bytes(sn_writer *writer, const void *bytes, size_t size);
void sn_write_number(sn_writer *writer, uint64_t number);
/* An argument for the caller to fill before it writes again. NULL on failure. */
uint8_t *sn_write_space(sn_writer *writer, size_t size);

bool sn_writer_grow(sn_writer *writer, size_t more);

/* Arguments that are encoded already. */
static inline void sn_write_encoded(sn_writer *writer, const char *bytes, size_t size) {
    if (writer->capacity - writer->size >= size || sn_writer_grow(writer, size)) {
        memcpy(writer->bytes + writer->size, bytes, size);
        writer->size += size;
    }
}

#define SN_WRITE_LITERAL(writer, literal) sn_write_encoded(writer, literal, sizeof(literal) - 1)

void sn_writer_free(sn_writer *writer);

/* Writes up to 20 digits, with no terminator, and returns their end. */
char *sn_decimal(char *at, uint64_t number);

#endif
