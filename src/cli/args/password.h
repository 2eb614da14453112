/* --password-file, which keeps a password out of `ps`. */
#ifndef SEEN_CLI_ARGS_PASSWORD_H
#define SEEN_CLI_ARGS_PASSWORD_H

#include "base/settings.h"

/* Takes the file's first line as the password, or says why it cannot. */
bool load_password(settings *given);

#endif
