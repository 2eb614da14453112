#include "pipeline/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "input/bytes/signature.h"
#include "input/lines.h"
#include "pipeline/write.h"

bool rescue_can_save(const settings *given) {
    if (given->save_dir != NULL &&
        access(message_of("%s/.", given->save_dir).text, W_OK | X_OK) != 0) {
        say("cannot save lines in %s: %s", shown(given->save_dir).text, strerror(errno));
        return false;
    }
    return true;
}

rescue rescue_for(const settings *given, const char *kind, const char *meaning) {
    return (rescue){.settings = given, .kind = kind, .meaning = meaning, .fd = -1};
}

bool rescue_folder(const settings *given, size_t index, char path[PATH_MAX]) {
    const char *names[RESCUE_FOLDERS] = {given->save_dir, ".", getenv("TMPDIR"), "/var/tmp",
                                         "/tmp"};
    return names[index] != NULL && realpath(names[index], path) != NULL;
}

static bool create_in_next_folder(rescue *self) {
    while (self->fd < 0 && self->next_folder < RESCUE_FOLDERS) {
        char folder[PATH_MAX];
        if (rescue_folder(self->settings, self->next_folder++, folder) &&
            snprintf(self->path, sizeof self->path, "%s/seen-%s-XXXXXX.txt", folder, self->kind) <
                (int)sizeof self->path) {
            self->fd = mkostemps(self->path, sizeof ".txt" - 1, O_CLOEXEC);
        }
    }
    return self->fd >= 0;
}

/* What must come before `text` for the same options to read it back as it is. */
static int write_preface(rescue *self, const char *text, size_t size) {
    char line_end = self->settings->line_end;
    self->edition = self->heading != NULL ? self->heading->edition : 0;
    if (self->edition > 0) {
        return write_lines(self->fd, self->heading->row.text, self->heading->row.size, line_end)
            .error;
    }
    bool misleads = line_end == '\n' && signature_of(text, size, line_end) != NULL;
    return misleads ? write_lines(self->fd, UTF8_BOM, strlen(UTF8_BOM), line_end).error : 0;
}

void rescue_save(void *context, const char *text, size_t size) {
    rescue *self = context;
    char line_end = self->settings->line_end;
    if (size > 0 && self->fd >= 0 && self->heading != NULL &&
        self->heading->edition != self->edition) {
        rescue_close(self); /* rows under another header need a file of their own */
        self->next_folder--;
    }
    for (bool fresh = self->fd<0; size> 0 && create_in_next_folder(self); fresh = true) {
        write_result result = {.error = fresh ? write_preface(self, text, size) : 0};
        if (result.error == 0) {
            result = write_lines(self->fd, text, size, line_end);
        }
        self->unreported += count_bytes(text, result.whole, line_end);
        text += result.whole;
        size -= result.whole;
        if (result.error != 0) {
            if (fresh && result.whole == 0) {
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
