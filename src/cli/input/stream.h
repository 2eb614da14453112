/* Reads the input files one after another, and gives the text of each, unpacked and in UTF-8. */
#ifndef SEEN_CLI_INPUT_STREAM_H
#define SEEN_CLI_INPUT_STREAM_H

#include <iconv.h>

#include "base/message.h"
#include "input/formats.h"

enum {
    READ_SIZE = 256 << 10, /* So much text stays in the L2 cache from read() to write(). */
    MAX_TEXT_SIZE = READ_SIZE / 2 * 3 /* One read gives at most this: UTF-16 may grow by half. */
};

/* The list of input files, and how far they have been read. */
typedef struct source {
    char *const *paths; /* The files that are not yet opened. "-" is standard input. */
    size_t path_count;
    const char *name; /* of the current file, for messages */
    int fd;           /* -1 between files */
    bool regular;     /* All are regular files, so they can be read again and `size` is known. */
    uint64_t size;    /* of all the files together */
    uint64_t done;    /* How many bytes have been read from them. */
    char line_end;

    /* A command that has other work to do while it waits for input sets this function. It is called
     * before each read, and returns true once `fd` is readable, or false to fail the input. */
    bool (*await)(void *context, int fd);
    void *await_context;
} source;

/* Checks that every file can be read, or says why not. With no paths, the input is standard input.
 * If the command `prints` lines, its output may not be an input. Set `line_end` first. */
exit_status source_init(source *self, char *const *paths, size_t path_count, bool prints);

/* Returns how many bytes are still to come, or 0 if that is not known. */
uint64_t source_unread(const source *self);

/* Converts UTF-16 or UTF-32 to UTF-8. */
typedef struct decoder {
    const char *encoding; /* NULL if the file needs no conversion */
    iconv_t converter;
    char *raw; /* READ_SIZE bytes of room. The first `raw_size` are not yet converted. */
    size_t raw_size;
    uint64_t offset; /* of raw[0] in the file */
    bool is_invalid; /* The bytes at raw[0] are not valid in the encoding. */
} decoder;

typedef enum stream_state {
    STREAM_AT_START, /* The file's format is not known yet. */
    STREAM_READING,
    STREAM_FAILED
} stream_state;

typedef struct stream {
    source files;
    stream_state state;
    char start[SIGNATURE_SAMPLE]; /* The first bytes, kept until they show the format. */
    size_t start_size;
    char *packed; /* READ_SIZE bytes of room for compressed data; NULL for other files */
    unpacker unpacker;
    decoder decoder;
} stream;

/* Opens the next file, or says why it cannot. */
bool stream_open_next(stream *self);

/* Whether a file is being read. It is false once a file has been read to its end without error. */
static inline bool stream_is_open(const stream *self) {
    return self->files.fd >= 0 || self->state == STREAM_FAILED;
}

/* Calls read() at most once, and gives up to MAX_TEXT_SIZE bytes, perhaps none. After a signal, or
 * an error that it has reported, this call and all later ones return -1. */
ssize_t stream_read(stream *self, char *text);

/* Whether the next open or read would return at once. It waits up to `wait_us` for that. */
bool stream_is_ready(const stream *self, uint64_t wait_us);

/* Whether more text is known to follow. */
bool stream_has_more(const stream *self);

/* Closes any current file, frees its unpacker and decoder, and readies the stream for the next. */
void stream_close(stream *self);

#endif
