/* Writing whole lines to a descriptor. */
#ifndef SEEN_CLI_PIPELINE_WRITE_H
#define SEEN_CLI_PIPELINE_WRITE_H

#include <stddef.h>

typedef struct write_result {
    int error;    /* an errno, or 0; EINTR means a signal to stop */
    size_t whole; /* bytes written in whole lines */
    size_t torn;  /* bytes written after those, and not taken back */
} write_result;

/* A regular file that fills up is cut back to its last whole line. */
write_result write_lines(int fd, const char *text, size_t size, char line_end);

#endif
