/* Turns one file's bytes into text whose lines end with LF or CRLF: no byte-order mark, no UTF-16
 * and no CR line ends. Plain input is read in place, and only its start is looked at. */
#ifndef SEEN_CLI_INPUT_DECODER_H
#define SEEN_CLI_INPUT_DECODER_H

#include <iconv.h>

#include "input/signature.h"
#include "input/source.h"

typedef enum line_style {
    LINES_UNKNOWN,
    LINES_LF, /* a CR with no LF after it is part of its line */
    LINES_CR  /* it ends its line */
} line_style;

/* Start it zeroed. */
typedef struct decoder {
    bool past_start;
    char start[SIGNATURE_SAMPLE]; /* the first bytes, while they could become a signature */
    size_t start_size;

    const char *encoding; /* NULL unless it converts */
    iconv_t converter;
    char *raw; /* bytes not yet converted */
    size_t raw_size;
    bool broken; /* those cannot be */

    line_style style;
    bool after_cr; /* the last read ended with a CR that was taken for a line end */
} decoder;

/* Reads once at most, and gives up to MAX_DECODED_SIZE bytes, perhaps none. Returns -1 as
 * source_read does. The file has ended when `input` has closed it. */
ssize_t decoder_read(decoder *self, source *input, char *text);

/* Frees it, and makes it ready for another file. */
void decoder_reset(decoder *self);

#endif
