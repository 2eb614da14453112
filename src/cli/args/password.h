/* --password-file, which keeps a password out of `ps`. */
#ifndef SEEN_CLI_ARGS_PASSWORD_H
#define SEEN_CLI_ARGS_PASSWORD_H

#include <stdbool.h>

typedef struct password {
    char text[16384]; /* cloud providers' tokens run to kilobytes */
} password;

/* Reads the file's first line into `room` and points `found` at it, or says why it cannot. With no
 * `path`, it does nothing. */
bool load_password(const char *path, password *room, const char **found);

#endif
