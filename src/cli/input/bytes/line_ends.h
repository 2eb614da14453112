/* Whether a CR with no LF after it ends its line, as in an old Mac's file, or is part of it.
 *
 * A sample at the start of the file decides, so that it does not matter how reads are cut. Text
 * before the first such CR reads the same either way, and only what follows waits for the sample.
 */
#ifndef SEEN_CLI_INPUT_BYTES_LINE_ENDS_H
#define SEEN_CLI_INPUT_BYTES_LINE_ENDS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    MAX_HELD_SIZE = 256 << 10
};

typedef enum line_style {
    LINES_UNKNOWN,
    LINES_LF, /* a lone CR is part of its line */
    LINES_CR  /* it ends its line */
} line_style;

/* Start it zeroed. */
typedef struct line_ends {
    line_style style;
    bool settled; /* otherwise, a style is only what a pause made us assume */
    size_t sampled;
    size_t lone_crs;
    size_t lfs;
    char last; /* of the sample */

    char *held;
    size_t held_size;
    bool after_cr; /* the last byte given was a CR, turned into an LF */
} line_ends;

typedef enum text_flow {
    TEXT_GOES_ON,
    TEXT_PAUSED, /* a live input must be answered on what has come */
    TEXT_ENDED
} text_flow;

/* `text` has room for `held_size` bytes, and then `size` new ones. Returns the size of the text
 * that it leaves there, or -1 after an error that it has told. */
ssize_t line_ends_pass(line_ends *self, const char *file, char *text, size_t size, text_flow flow);

void line_ends_reset(line_ends *self);

#endif
