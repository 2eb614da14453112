/* Checks that the command's reader gives whole rows, that the rows and keys do not depend on the
 * size of a batch or of a read, and that plain text comes out as it went in. The first and third
 * bytes of the data choose the options, and the second byte chooses the sizes. */
#include "fuzz.h"

#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "input/reader.h"

enum {
    MANY_LINES = 512
};

typedef struct trial {
    settings given;
    seen_info filter;
    const uint8_t *data;
    size_t size;
    size_t piece; /* A pipe gets so many bytes before each read. 0 means a regular file. */
    int fd;       /* The end of the pipe or file that is written. */
} trial;

typedef struct outcome {
    char *rows;
    size_t rows_size;
    char *keys; /* Each key follows the number of its line. */
    size_t keys_size;
    uint64_t rejected;
    bool failed;
} outcome;

/* Writes the next piece before each read. The pipe is in packet mode, so a read takes one piece. */
static bool feed(void *context, int unused) {
    (void)unused;
    trial *self = context;
    size_t size = self->piece > 0 ? MIN(self->piece, self->size) : self->size;
    if (size > 0) {
        assert(write(self->fd, self->data, size) == (ssize_t)size);
    } else if (self->piece > 0 && self->fd >= 0) {
        close(self->fd);
        self->fd = -1;
    }
    self->data += size;
    self->size -= size;
    return true;
}

static void keep_rows(const batch *lines, FILE *rows, FILE *keys) {
    assert(lines->count <= lines->policy.max_lines);
    size_t end = 0;
    for (size_t i = 0; i < lines->count; i++) {
        row line = lines->rows[i];
        seen_item key = lines->keys[i];
        assert(line.offset >= end);
        end = line.offset + line.size;
        assert(lines->text[end - 1] == lines->line_end);
        assert(fwrite(lines->text + line.offset, line.size, 1, rows) == 1);
        assert(fprintf(keys, "%zu %zu:", (size_t)batch_position(lines, i).line, key.size) > 0);
        assert(key.size == 0 || fwrite(key.data, key.size, 1, keys) == 1);
    }
}

static outcome read_all(trial self, size_t max_lines, size_t piece) {
    int ends[2];
    self.piece = piece;
    if (piece > 0) {
        assert(pipe2(ends, O_DIRECT) == 0);
    } else {
        ends[0] = memfd_create("input", 0);
        ends[1] = dup(ends[0]);
    }
    self.fd = ends[1];
    feed(&self, 0);
    message name = message_of("/proc/self/fd/%d", ends[0]);
    char *paths[] = {name.text};

    outcome result = {.failed = true};
    FILE *rows = open_memstream(&result.rows, &result.rows_size);
    FILE *keys = open_memstream(&result.keys, &result.keys_size);
    rejects bad_lines = {0};
    reader input = reader_for(&self.given, &self.filter, &bad_lines);
    batch lines;
    assert(rows != NULL && keys != NULL && batch_init(&lines, (batch_policy){max_lines, 0}));
    if (source_init(&input.input.files, paths, 1, false) == EXIT_DONE) {
        input.input.files.await = feed;
        input.input.files.await_context = &self;
        while (reader_next(&input, &lines)) {
            keep_rows(&lines, rows, keys);
        }
        result.failed = input.failed;
    }
    result.rejected = bad_lines.count;
    reader_close(&input);
    batch_free(&lines);
    close(ends[0]);
    assert((self.fd < 0 || close(self.fd) == 0) && fclose(rows) == 0 && fclose(keys) == 0);
    return result;
}

static void check_same(const outcome *one, const outcome *other) {
    assert(one->failed == other->failed && one->rejected == other->rejected);
    assert(one->rows_size == other->rows_size && one->keys_size == other->keys_size);
    assert(memcmp(one->rows, other->rows, one->rows_size) == 0);
    assert(memcmp(one->keys, other->keys, one->keys_size) == 0);
}

static void free_outcome(outcome *self) {
    free(self->rows);
    free(self->keys);
}

/* A pipe's first line is answered once it is whole, even if more bytes would show a format. */
static bool has_line_before_signature(const trial *self) {
    const char *text = (const char *)self->data;
    char line_end = self->given.line_end;
    size_t size = 1;
    while (size < self->size && signature_needs_more(text, size, line_end)) {
        size++;
    }
    return (memchr(text, line_end, size) != NULL || memchr(text, '\r', size) != NULL) &&
           signature_of(text, size, line_end) != signature_of(text, self->size, line_end);
}

/* Drops the messages about bad lines, and keeps the locale that they use loaded, for speed. */
__attribute__((constructor)) static void silence_messages(void) {
    stderr = fopen("/dev/null", "we");
    assert(stderr != NULL && setlocale(LC_CTYPE, "C.UTF-8") != NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const field_list fields[] = {
        {{0}, 0}, {{"1"}, 1}, {{"2"}, 1}, {{"hash"}, 1}, {{"a.b", "hash"}, 2}};
    if (size < 4) {
        return 0;
    }
    trial self = {.given = {.fields = fields[(data[2] & 7) % 5],
                            .json = (data[2] & 8) != 0,
                            .trim = (data[2] & 0x10) != 0,
                            .quote = data[0] & 3,
                            .delimiter = "\0, \t"[data[0] >> 2 & 3],
                            .line_end = (data[0] & 0x80) != 0 ? '\0' : '\n'},
                  .filter = {.type = (data[0] & 0x10) != 0 ? SEEN_TYPE_INFOHASH : SEEN_TYPE_TEXT},
                  .data = data + 3,
                  .size = size - 3};
    outcome whole = read_all(self, MANY_LINES, 0);
    outcome small = read_all(self, (data[1] >> 6) + 1U, 0);
    outcome piped = read_all(self, MANY_LINES, (data[1] & 0x3f) + 1U);
    check_same(&whole, &small);

    bool is_ascii = true;
    for (size_t i = 0; i < self.size; i++) {
        is_ascii = is_ascii && self.data[i] < 0x80 && self.data[i] != '\r';
    }
    if (!has_line_before_signature(&self) && !(whole.failed && piped.failed)) {
        check_same(&whole, &piped);
    }
    if (is_ascii && self.given.fields.count == 0 && self.filter.type == SEEN_TYPE_TEXT &&
        !whole.failed &&
        signature_of((const char *)self.data, self.size, self.given.line_end) == NULL) {
        assert(whole.rows_size == self.size + ((char)data[size - 1] != self.given.line_end));
        assert(memcmp(whole.rows, self.data, self.size) == 0);
    }
    free_outcome(&whole);
    free_outcome(&small);
    free_outcome(&piped);
    return 0;
}
