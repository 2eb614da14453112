/* Writes commands in the Redis protocol, and tells which slot of a Cluster a key belongs to.
 *
 * A command is "*COUNT\r\n", and then "$SIZE\r\nBYTES\r\n" for each argument. Since every argument
 * carries its size, no text can be mistaken for syntax. */
#ifndef SEEN_CLIENT_COMMAND_H
#define SEEN_CLIENT_COMMAND_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A growing buffer of commands, which is empty when zeroed. If an allocation fails, the writer
 * stays `failed` and its contents are useless. So callers need not check each write. */
typedef struct sn_writer {
    char *bytes;
    size_t size;
    size_t capacity;
    bool failed;
    bool asking;       /* put the command ASKING before each command, as an ASK redirect demands */
    uint32_t commands; /* how many commands were written, not counting ASKING */
    uint32_t askings;  /* how many times ASKING was written */
} sn_writer;

void sn_writer_free(sn_writer *writer);

/* Makes room for `more` bytes. Returns false if the writer has failed. */
bool sn_writer_grow(sn_writer *writer, size_t more);

/* ---- Commands from a format ---- */

/* Writes a whole command, with one argument for each word of `format`. A word is literal text, or
 * one of %s (a C string), %b (a pointer and a size_t), %u (a uint64_t) and %d (an int64_t). */
void sn_write(sn_writer *writer, const char *format, ...);
void sn_write_list(sn_writer *writer, const char *format, va_list arguments);

/* Like sn_write, for a command to which the caller then adds `more` arguments. */
void sn_write_start(sn_writer *writer, size_t more, const char *format, ...);

/* ---- Commands piece by piece, for hot paths ---- */

/* Starts a command of `count` arguments, of which the first is the command's name. */
void sn_write_command(sn_writer *writer, size_t count);

/* Each of these writes one argument. */
void sn_write_bytes(sn_writer *writer, const void *bytes, size_t size);
void sn_write_number(sn_writer *writer, uint64_t number);
/* Returns the argument's bytes, which the caller fills before it writes again, or else NULL. */
uint8_t *sn_write_space(sn_writer *writer, size_t size);

/* Appends arguments that are in the protocol's form already. */
static inline void sn_write_encoded(sn_writer *writer, const char *bytes, size_t size) {
    if (writer->capacity - writer->size >= size || sn_writer_grow(writer, size)) {
        memcpy(writer->bytes + writer->size, bytes, size);
        writer->size += size;
    }
}

#define SN_WRITE_LITERAL(writer, literal) sn_write_encoded(writer, literal, sizeof(literal) - 1)

/* Writes the number's up to 20 digits at `at`, with no terminator, and returns their end. */
char *sn_decimal(char *at, uint64_t number);

/* ---- Slots ---- */

enum {
    SN_SLOTS = 16384
};

/* The key's slot. If the key has a hash tag, which is text between its first "{" and the next "}",
 * only the tag counts. */
uint16_t sn_key_slot(const char *key, size_t size);

/* The smallest number that, written in decimal as a hash tag, puts a key in this slot. */
uint32_t sn_slot_tag(uint16_t slot);

#endif
