#include "pipeline/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "pipeline/write.h"

bool rescue_can_save(const settings *given) {
    if (given->save_dir != NULL &&
        access(phrase_of("%s/.", given->save_dir).text, W_OK | X_OK) != 0) {
        say("cannot save lines in %s: %s", shown(given->save_dir).text, strerror(errno));
        return false;
    }
    return true;
}

rescue rescue_for(const settings *given, const char *kind, const char *meaning) {
    return (rescue){.settings = given, .kind = kind, .meaning = meaning, .fd = -1};
}

static bool create_in_next_folder(rescue *self) {
    const char *folders[] = {self->settings->save_dir, ".", getenv("TMPDIR"), "/var/tmp", "/tmp"};
    while (self->fd < 0 && self->next_folder < sizeof folders / sizeof *folders) {
        const char *name = folders[self->next_folder++];
        char folder[PATH_MAX];
        if (name != NULL && realpath(name, folder) != NULL &&
            snprintf(self->path, sizeof self->path, "%s/seen-%s-XXXXXX.txt", folder, self->kind) <
                (int)sizeof self->path) {
            self->fd = mkostemps(self->path, sizeof ".txt" - 1, O_CLOEXEC);
        }
    }
    return self->fd >= 0;
}

static uint64_t count_lines(const char *text, size_t size, char line_end) {
    uint64_t count = 0;
    for (size_t i = 0; i < size; i++) {
        count += text[i] == line_end;
    }
    return count;
}

void rescue_save(void *context, const char *text, size_t size) {
    rescue *self = context;
    char line_end = self->settings->line_end;
    while (size > 0 && create_in_next_folder(self)) {
        write_result result = write_lines(self->fd, text, size, line_end);
        self->unreported += count_lines(text, result.whole, line_end);
        text += result.whole;
        size -= result.whole;
        if (result.error != 0) {
            if (lseek(self->fd, 0, SEEK_CUR) == 0) {
                unlink(self->path);
            }
            rescue_close(self);
        }
    }
    if (size > 0) {
        if (self->next_folder != SIZE_MAX) {
            say("no folder has room for the lines %s, so they follow here", self->meaning);
            self->next_folder = SIZE_MAX;
        }
        write_lines(STDERR_FILENO, text, size, line_end);
    }
}

void rescue_report(rescue *self) {
    if (self->unreported > 0) {
        fdatasync(self->fd);
        say("saved %s %s to %s", format_counted(self->unreported, "line").text, self->meaning,
            self->path);
        self->unreported = 0;
    }
}

void rescue_close(rescue *self) {
    if (self->fd >= 0) {
        rescue_report(self);
        close(self->fd);
        self->fd = -1;
    }
}
