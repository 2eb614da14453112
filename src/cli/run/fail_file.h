/* A job can say why it failed, and what should become of its line, by writing to the file that the
 * variable SEEN_FAIL names. The file holds one of these:
 *
 *   REASON
 *   retry-after DURATION REASON
 *   give-up REASON
 *
 * The reason comes last and may be empty. It runs to the end of the file, so that text which the
 * job quotes, such as a server's reply, cannot add an order.
 *
 * Only a name is made for each job. The file exists once the job writes to it, so a job that does
 * not costs one failed lstat(). The name is random, so that no other user can get there first. */
#ifndef SEEN_CLI_RUN_FAIL_FILE_H
#define SEEN_CLI_RUN_FAIL_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "seen.h"

enum {
    FAIL_TEXT_SIZE = 256 /* only the start of the file is read */
};

/* Returns a new path, for the caller to free, or returns NULL and sets errno. */
char *fail_file_make_path(void);

/* Reads the start of the file into `text`, as a string, and deletes the file. The string is empty
 * if the job wrote nothing. Whatever the job has put at `path`, this does not wait for it. */
void fail_file_collect(const char *path, char text[FAIL_TEXT_SIZE]);

typedef struct fail_request {
    bool gives_up;
    uint64_t delay_ms;     /* 0 if the job asked for none */
    bool has_bad_duration; /* if so, the whole text is the reason */
    seen_item reason;      /* points into the text */
} fail_request;

fail_request fail_file_parse(const char *text);

#endif
