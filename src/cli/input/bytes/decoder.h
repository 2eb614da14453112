/* UTF-16 or UTF-32, turned into UTF-8. */
#ifndef SEEN_CLI_INPUT_BYTES_DECODER_H
#define SEEN_CLI_INPUT_BYTES_DECODER_H

#include <iconv.h>

#include "input/bytes/source.h"

enum {
    MAX_DECODED_SIZE = READ_SIZE / 2 * 3 /* of one read: UTF-8 may be that much longer */
};

/* Start it zeroed. */
typedef struct decoder {
    const char *encoding; /* NULL until it is started */
    iconv_t converter;
    char *raw; /* READ_SIZE bytes of room, which start with those not yet converted */
    size_t raw_size;
    uint64_t done; /* bytes of the file before those */
    bool broken;   /* they cannot be converted */
} decoder;

/* Says why it fails. */
bool decoder_start(decoder *self, const char *encoding, size_t mark_size);

/* Takes the `added` bytes that were put after the raw ones, and returns the size of the text. A
 * character that a read cut in two stays behind for the next. */
size_t decoder_convert(decoder *self, size_t added, char *text);

void decoder_say_broken(const decoder *self, const char *file);
void decoder_reset(decoder *self);

#endif
