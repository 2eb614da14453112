/* The bytes of the input files, one file after another. */
#ifndef SEEN_CLI_INPUT_BYTES_SOURCE_H
#define SEEN_CLI_INPUT_BYTES_SOURCE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/message.h"

enum {
    READ_SIZE = 256 << 10 /* text stays in the L2 cache from read() to write() */
};

typedef struct source {
    char *const *paths; /* those not yet opened; "-" is standard input */
    size_t path_count;
    const char *name; /* of the current file, for messages */
    int fd;           /* -1 between files */
    bool regular;     /* every input is a regular file: it can be read again, and `size` is known */
    uint64_t size;
    uint64_t done;
    char line_end;

    /* If set, does the waiting before each read, for a command that has other work meanwhile.
     * Returns true once `fd` is readable, or false to end the input as failed. */
    bool (*await)(void *context, int fd);
    void *await_context;
} source;

/* Set `line_end` first. Checks that every file can be read. With no paths, the input is standard
 * input. */
exit_status source_init(source *self, char *const *paths, size_t path_count, bool prints);
void source_close(source *self);

/* Opens the next file, or says why not. */
bool source_open_next(source *self);

/* Whether the next open or read would return at once, or comes to within `wait_us`. */
bool source_is_ready(const source *self, uint64_t wait_us);

/* Returns 0, and closes the file, at its end; -1 after a signal, or an error that it has told. */
ssize_t source_read(source *self, char *buffer, size_t size);

/* The bytes still to come, or 0 if that is not known. */
uint64_t source_unread(const source *self);

#endif
