/* Writes commands into a buffer, and maps keys to slots. command.h describes both. */
#include "client/command.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/bytes.h"

enum {
    MAX_FRAMING = 32 /* room for an argument's type, its size and its two line ends */
};

bool sn_writer_grow(sn_writer *writer, size_t more) {
    size_t capacity = sn_max(sn_max(writer->capacity * 2, 256), writer->size + more);
    char *bytes = writer->failed ? NULL : realloc(writer->bytes, capacity);
    if (bytes == NULL) {
        writer->failed = true;
        return false;
    }
    writer->bytes = bytes;
    writer->capacity = capacity;
    return true;
}

void sn_writer_free(sn_writer *writer) {
    free(writer->bytes);
    *writer = (sn_writer){0};
}

/* ---- Numbers ---- */

static size_t count_digits(uint64_t number) {
    size_t digits = 1;
    for (uint64_t limit = 10; digits < 20 && number >= limit; limit *= 10) {
        digits++;
    }
    return digits;
}

/* Fills the bytes from `first` to `end` with the number's digits. It takes two digits at a time,
 * because bit offsets are most of what the plain path sends. */
static inline void put_digits(const char *first, char *end, uint64_t number) {
    for (; end - first >= 2; number /= 100) {
        uint32_t pair = (uint32_t)(number % 100);
        *--end = (char)('0' + pair % 10);
        *--end = (char)('0' + pair / 10);
    }
    if (end > first) {
        *--end = (char)('0' + number);
    }
}

char *sn_decimal(char *at, uint64_t number) {
    char *end = at + count_digits(number);
    put_digits(at, end, number);
    return end;
}

/* ---- Commands piece by piece ---- */

static char *end_line(char *at) {
    at[0] = '\r';
    at[1] = '\n';
    return at + 2;
}

/* Writes a line such as "$5\r\n", and makes room after it for `body` bytes and a line end. Returns
 * the start of that room, or NULL if memory ran out. */
static char *write_prefix(sn_writer *writer, char type, size_t length, size_t body) {
    if (writer->capacity - writer->size < body + MAX_FRAMING &&
        !sn_writer_grow(writer, body + MAX_FRAMING)) {
        return NULL;
    }
    char *at = writer->bytes + writer->size;
    *at = type;
    at = end_line(sn_decimal(at + 1, length));
    writer->size = (size_t)(at - writer->bytes);
    return at;
}

void sn_write_command(sn_writer *writer, size_t count) {
    if (writer->asking) {
        SN_WRITE_LITERAL(writer, "*1\r\n$6\r\nASKING\r\n");
        writer->askings++;
    }
    writer->commands++;
    write_prefix(writer, '*', count, 0);
}

uint8_t *sn_write_space(sn_writer *writer, size_t size) {
    char *body = write_prefix(writer, '$', size, size);
    if (body != NULL) {
        end_line(body + size);
        writer->size += size + 2;
    }
    return (uint8_t *)body;
}

void sn_write_bytes(sn_writer *writer, const void *bytes, size_t size) {
    uint8_t *body = sn_write_space(writer, size);
    if (body != NULL) {
        memcpy(body, bytes, size);
    }
}

void sn_write_number(sn_writer *writer, uint64_t number) {
    size_t digits = count_digits(number);
    char *body = (char *)sn_write_space(writer, digits);
    if (body != NULL) {
        put_digits(body, body + digits, number);
    }
}

static void write_signed(sn_writer *writer, int64_t number) {
    if (number >= 0) {
        sn_write_number(writer, (uint64_t)number);
        return;
    }
    char text[21] = "-";
    char *end = sn_decimal(text + 1, -(uint64_t)number);
    sn_write_bytes(writer, text, (size_t)(end - text));
}

/* ---- Commands from a format ---- */

/* Starts a command with the words of `format`, and announces `more` arguments after those. */
static void write_words(sn_writer *writer, size_t more, const char *format, va_list arguments) {
    size_t words = 1;
    for (const char *c = format; *c != '\0'; c++) {
        words += *c == ' ';
    }
    sn_write_command(writer, words + more);
    for (const char *word = format; words-- > 0; word += strcspn(word, " ") + 1) {
        if (word[0] != '%') {
            sn_write_bytes(writer, word, strcspn(word, " "));
        } else if (word[1] == 'u') {
            sn_write_number(writer, va_arg(arguments, uint64_t));
        } else if (word[1] == 'd') {
            write_signed(writer, va_arg(arguments, int64_t));
        } else {
            const char *bytes = va_arg(arguments, const char *);
            sn_write_bytes(writer, bytes,
                           word[1] == 's' ? strlen(bytes) : va_arg(arguments, size_t));
        }
    }
}

void sn_write_list(sn_writer *writer, const char *format, va_list arguments) {
    write_words(writer, 0, format, arguments);
}

void sn_write(sn_writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_words(writer, 0, format, arguments);
    va_end(arguments);
}

void sn_write_start(sn_writer *writer, size_t more, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_words(writer, more, format, arguments);
    va_end(arguments);
}

/* ---- Slots ---- */

/* Redis Cluster's hash is CRC-16/XMODEM. This computes it a byte at a time, with no table. */
static uint16_t slot_of_text(const char *text, size_t size) {
    uint32_t crc = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t top = ((crc >> 8) ^ (uint8_t)text[i]) & 0xff;
        top ^= top >> 4;
        crc = (crc << 8) ^ (top << 12) ^ (top << 5) ^ top;
    }
    return crc % SN_SLOTS;
}

uint16_t sn_key_slot(const char *key, size_t size) {
    const char *open = memchr(key, '{', size);
    const char *close = open != NULL ? memchr(open, '}', size - (size_t)(open - key)) : NULL;
    if (close != NULL && close > open + 1) {
        return slot_of_text(open + 1, (size_t)(close - open - 1));
    }
    return slot_of_text(key, size);
}

static uint32_t tags[SN_SLOTS];

/* Fills `tags`, by trying the numbers from 0 upwards until each slot has been hit. */
static void find_tags(void) {
    static bool has_tag[SN_SLOTS]; /* static, since the caller may have a small stack */
    for (uint32_t tag = 0, found = 0; found < SN_SLOTS; tag++) {
        char text[20];
        uint16_t slot = slot_of_text(text, (size_t)(sn_decimal(text, tag) - text));
        if (!has_tag[slot]) {
            has_tag[slot] = true;
            tags[slot] = tag;
            found++;
        }
    }
}

uint32_t sn_slot_tag(uint16_t slot) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tags);
    return tags[slot];
}
