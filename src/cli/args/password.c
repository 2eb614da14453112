#include "args/password.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/message.h"

bool load_password(settings *given) {
    static char password[16384]; /* cloud providers' tokens run to kilobytes */
    if (given->password_file == NULL) {
        return true;
    }
    FILE *file = fopen(given->password_file, "re");
    bool readable = file != NULL && (fgets(password, sizeof password, file) != NULL || feof(file));
    int error = errno;
    if (file != NULL) {
        (void)fclose(file);
    }
    size_t size = strcspn(password, "\r\n");
    if (!readable) {
        say("cannot read the password file %s: %s", given->password_file, strerror(error));
    } else if (size == 0 || size == sizeof password - 1) {
        say("the first line of the password file %s is %s", given->password_file,
            size == 0 ? "empty" : "too long");
    } else {
        password[size] = '\0';
        given->filter.password = password;
    }
    return given->filter.password != NULL;
}
