#include "args/password.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/message.h"

bool load_password(const char *path, password *room, const char **found) {
    if (path == NULL) {
        return true;
    }
    room->text[0] = '\0';
    FILE *file = fopen(path, "re");
    bool readable =
        file != NULL && (fgets(room->text, sizeof room->text, file) != NULL || feof(file));
    int error = errno;
    if (file != NULL) {
        (void)fclose(file);
    }
    if (!readable) {
        say("cannot read the password file %s: %s", path, strerror(error));
        return false;
    }
    size_t size = strcspn(room->text, "\r\n");
    if (size == 0 || size == sizeof room->text - 1) {
        say("the first line of the password file %s is %s", path, size == 0 ? "empty" : "too long");
        return false;
    }
    room->text[size] = '\0';
    *found = room->text;
    return true;
}
